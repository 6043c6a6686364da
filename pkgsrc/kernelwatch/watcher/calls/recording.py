"""Noting each call that computes something, and each optimizer's step, as a row of a table."""

from __future__ import annotations

import collections
import dataclasses
import inspect
import re
from typing import Any, Callable, Hashable, Mapping

import torch

from kernelwatch.measure.calls import describing, notation
from kernelwatch.measure.calls.records import (
    IntegerValues,
    LiteralArgument,
    NormalValues,
    RecordedCall,
    SequenceArgument,
    TensorArgument,
    changes_first_argument,
)
from kernelwatch.measure.calls.sources import CannotBeMadeUp
from kernelwatch.watcher.calls import interception
from kernelwatch.watcher.calls.every_call import EveryCall, SeenCall
from kernelwatch.watcher.calls.interception import InterceptedCall
from kernelwatch.watcher.calls.sites import Sites

_MOST_LOOKS = 300  # at one function, whose shapes may be new in each step
_COMPUTES_NOTHING = re.compile(r"(new_)?empty\w*|resize\w*|requires_grad|detach|set|from_numpy")
# What their first argument holds does not matter, and is often uninitialised.
_OVERWRITES = re.compile(
    r"\w*(uniform|normal)|zeros?|ones|constant|fill|copy|bernoulli|orthogonal|__setitem__"
)
_PARAMETER_VALUES = NormalValues(0, 0.02)  # small, so that rounding does not hide a step's change


class CallRecorder:
    def __init__(self, sites: Sites, wanted: EveryCall) -> None:
        self._sites, self._wanted = sites, wanted
        self._signatures: dict[str, set[Hashable]] = collections.defaultdict(set)
        self._is_in_a_step = False

    def listen(self) -> None:
        """An optimizer of torch's is one row. Of any other, the calls that it makes are noted."""
        interception.listen(self._hear)
        from torch.optim.optimizer import (
            register_optimizer_step_post_hook,
            register_optimizer_step_pre_hook,
        )

        register_optimizer_step_pre_hook(self._before_step)
        register_optimizer_step_post_hook(self._after_step)

    def _hear(self, call: InterceptedCall) -> Any:
        # Within a step, only the calls of a closure have gradients on.
        if self._is_in_a_step and not torch.is_grad_enabled():
            return call.run()
        site = self._sites.callers_site(call.name)
        if site is None or not self._is_new(call.name, [*call.arguments, *call.options.values()]):
            return call.run()
        options = _without_defaults(call.function, call.options)
        options.pop("out", None)  # a row makes its own result
        recorded = call._replace(options=options).recorded(site.line)
        result = call.run()
        is_in_place = changes_first_argument(call.name) or call.options.get("inplace") is True
        outputs = _tensors_in(call.arguments[:1] if is_in_place else result)
        if not is_in_place:
            outputs = [one for one in outputs if not _is_an_alias(one, call)]
        has_work = any(one.numel() > 1 for one in outputs) or (outputs and recorded.elements > 1)
        if has_work and not _COMPUTES_NOTHING.fullmatch(recorded.bare_name):
            self._note(_as_a_row(recorded, outputs, call.arguments))
        return result

    def _is_new(self, function: str, arguments: list[Any]) -> bool:
        seen, signature = self._signatures[function], _signature(arguments)
        if signature in seen or len(seen) >= _MOST_LOOKS:
            return False
        seen.add(signature)
        return True

    def _before_step(self, optimizer: Any, *_: object) -> None:
        kind = type(optimizer)
        if getattr(torch.optim, kind.__name__, None) is not kind:
            return
        self._is_in_a_step = True
        name = f"torch.optim.{kind.__name__}.step"
        with torch.no_grad():
            parameters = [one for group in optimizer.param_groups for one in group["params"]]
            largest = sorted(parameters, key=torch.numel, reverse=True)[: describing.MOST_ITEMS]
            if self._is_new(name, [largest, *optimizer.defaults.values()]):
                self._note(_step_as_a_row(name, optimizer, largest))

    def _after_step(self, *_: object) -> None:
        self._is_in_a_step = False

    def _note(self, call: RecordedCall) -> None:
        row = obstacle = ""
        try:
            row = notation.row_text(call)
        except CannotBeMadeUp as unknown:
            obstacle = f"nothing like its argument ({unknown}) can be made up"
        self._wanted.note(SeenCall(call.function, call.line, call.device, row, obstacle))


def _signature(value: Any) -> Hashable:
    """Calls with an equal one need no second look."""
    if isinstance(value, (list, tuple)):
        return tuple(map(_signature, value[: describing.MOST_ITEMS]))
    if describing.has_values(value):
        strides = value.stride() if value.layout == torch.strided else value.layout
        return value.shape, strides, value.dtype, value.requires_grad and torch.is_grad_enabled()
    return value if isinstance(value, (int, str, torch.dtype)) else type(value).__name__


def _without_defaults(function: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """torch's Python functions pass on every option, also those that their caller has not given."""
    defaults = {}
    if inspect.isfunction(function):
        defaults = {key: one.default for key, one in inspect.signature(function).parameters.items()}
    given = {}
    for key, value in options.items():
        default = defaults.get(key)
        if isinstance(value, torch.Tensor) or type(value) is not type(default) or value != default:
            given[key] = value
    return given


def _tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, (list, tuple)):
        return [one for item in value[: describing.MOST_ITEMS] for one in _tensors_in(item)]
    return [value] if describing.has_values(value) else []


def _is_an_alias(output: torch.Tensor, call: InterceptedCall) -> bool:
    """It is an argument itself, or a view of one."""
    for argument in _tensors_in(call.arguments):
        base = argument if argument._base is None else argument._base
        if output is argument or output._base is base:
            return True
    return False


def _as_a_row(call: RecordedCall, outputs: list[torch.Tensor], arguments: Any) -> RecordedCall:
    """Without what its result does not depend on, and with the device if no tensor tells it."""
    if not any(one.requires_grad for one in outputs):
        call = call.without_gradients()
    dtypes = {one.dtype for one in (*outputs, *_tensors_in(arguments)) if one.is_floating_point()}
    if len(dtypes) < 2:  # autocast has cast nothing
        call = dataclasses.replace(call, autocast="")
    first = call.arguments[0] if call.arguments else None
    is_overwritten = changes_first_argument(call.function) and _OVERWRITES.fullmatch(call.bare_name)
    if is_overwritten and isinstance(first, TensorArgument) and first.dtype != "bool":
        values = IntegerValues(0, 0) if "int" in first.dtype else NormalValues(0, 1)
        plain = dataclasses.replace(first, values=values)
        call = dataclasses.replace(call, arguments=(plain, *call.arguments[1:]))
    if not call.tensors():
        device = LiteralArgument(repr(outputs[0].device.type))
        call = dataclasses.replace(call, options={**call.options, "device": device})
    return call


def _step_as_a_row(name: str, optimizer: Any, parameters: list[torch.Tensor]) -> RecordedCall:
    constructor = inspect.unwrap(type(optimizer).__init__)
    taken = inspect.signature(constructor).parameters
    settings = {key: value for key, value in optimizer.defaults.items() if key in taken}
    options = _without_defaults(constructor, settings)
    call = describing.recorded(name, constructor, "", [parameters], options)
    (listed,) = call.arguments
    assert isinstance(listed, SequenceArgument)
    items = [
        dataclasses.replace(one, values=_PARAMETER_VALUES)
        if isinstance(one, TensorArgument)
        else one
        for one in listed.items
    ]
    return dataclasses.replace(
        call, arguments=(SequenceArgument(tuple(items), False),), autocast=""
    )
