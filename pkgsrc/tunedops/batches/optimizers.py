"""An optimizer's step inside a CUDA graph, with the optimizer left as its user made it.

A plain Adam counts its steps on the host, and takes its learning rate from Python. For the length
of a recorded `step` it is fused and has both on the device. Before a replay, those copies are
brought up to date, so a scheduler and a checkpoint work as ever.
"""

from __future__ import annotations

import contextlib
import ctypes
from typing import Any, Iterator

import torch
from torch import Tensor

from tunedops.batches.refusal import NotCapturable

_SERVED = (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)


class Optimizers:
    def __init__(self, optimizers: list[torch.optim.Optimizer], device: torch.device) -> None:
        self._optimizers = optimizers
        self._groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        self._rates = torch.zeros(len(self._groups), dtype=torch.float32, device=device)
        self._loaded_rates: list[float | None] = [None] * len(self._groups)
        self._host_counts: list[Tensor] = []
        for optimizer in filter(lambda one: type(one) in _SERVED, optimizers):
            for group in optimizer.param_groups:
                if not group.get("fused") and not group.get("capturable"):
                    states = [optimizer.state.get(one, {}) for one in group["params"]]
                    counts = [state.get("step") for state in states]
                    self._host_counts += [count for count in counts if isinstance(count, Tensor)]
        self._counts = torch.zeros(len(self._host_counts), dtype=torch.float32, device=device)
        self._count_on_device = dict(zip(map(id, self._host_counts), self._counts))
        self._numbers = {id(count): _number_in(count) for count in self._host_counts}
        self._loaded_counts: list[float] | None = None
        self._advanced: list[Any] = []  # the host's counts that the latest run would advance
        self._replaced: list[tuple[dict[str, Any], str, Any]] = []
        self._is_frozen = False
        self.gradients: list[tuple[Tensor, Tensor]] = []  # parameters' own, in a frozen run

    def load(self) -> None:
        for position, group in enumerate(self._groups):
            rate = group.get("lr", 0.0)
            if isinstance(rate, Tensor) and rate.device == self._rates.device:
                continue
            if float(rate) != self._loaded_rates[position]:
                self._loaded_rates[position] = float(rate)
                self._rates[position].fill_(float(rate))
        if self._host_counts and self._counts_on_host() != self._loaded_counts:
            self._counts.copy_(torch.stack(self._host_counts))

    def advance(self) -> None:
        """After a replay."""
        for number in self._advanced:
            number.value += 1
        self._loaded_counts = self._counts_on_host()

    def forget_counts(self) -> None:
        """After a replay that was undone, which has advanced those on the device."""
        self._loaded_counts = None

    def _counts_on_host(self) -> list[float]:
        return [number.value for number in self._numbers.values()]

    @contextlib.contextmanager
    def on_device(self, *, is_frozen: bool) -> Iterator[None]:
        """A frozen optimizer has a rate of 0, since Adam would magnify the errors of rounding."""
        self._is_frozen, self._advanced, self.gradients = is_frozen, [], []
        with contextlib.ExitStack() as stack:
            stack.callback(self._put_back)
            for optimizer in self._optimizers:
                stack.enter_context(optimizer.register_step_pre_hook(self._before_step))
                stack.enter_context(optimizer.register_step_post_hook(self._after_step))
            yield

    def _before_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if type(optimizer) not in _SERVED:
            raise NotCapturable(
                f"its optimizer is {type(optimizer).__name__}, and not Adam, AdamW or SGD"
            )
        for group in optimizer.param_groups:
            rate = group["lr"]
            if not isinstance(rate, Tensor) or rate.device != self._rates.device:
                rate = self._rates[[id(known) for known in self._groups].index(id(group))]
            self._replace(group, "lr", torch.zeros_like(rate) if self._is_frozen else rate)
            for key, value in (("fused", True), ("foreach", False), ("capturable", True)):
                if key in group:
                    self._replace(group, key, value)
        for state in optimizer.state.values():
            if id(state.get("step")) in self._count_on_device:
                self._replace(state, "step", self._count_on_device[id(state["step"])])

    def _after_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        self._put_back()
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                count = optimizer.state.get(parameter, {}).get("step")
                if id(count) in self._count_on_device:
                    self._advanced.append(self._numbers[id(count)])
                if self._is_frozen:
                    self.gradients.append((parameter, parameter.grad.clone()))

    def _replace(self, table: dict[str, Any], key: str, value: Any) -> None:
        self._replaced.append((table, key, table[key]))
        table[key] = value

    def _put_back(self) -> None:
        while self._replaced:
            table, key, value = self._replaced.pop()
            table[key] = value


def _number_in(count: Tensor) -> Any:
    """Its memory, which is far quicker to use. A replay checks first that it has not moved."""
    kinds: Any = {torch.float32: ctypes.c_float, torch.float64: ctypes.c_double}
    if count.dtype not in kinds or not count.is_cpu or count.dim():
        raise NotCapturable("its optimizer counts its steps in an unusual tensor")
    return kinds[count.dtype].from_address(count.data_ptr())
