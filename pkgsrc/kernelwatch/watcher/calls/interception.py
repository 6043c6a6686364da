"""Having each outermost call of one of torch's public functions go through a listener."""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from typing import Any, Callable, Mapping, NamedTuple, Sequence

import torch

from kernelwatch.measure import compat
from kernelwatch.measure.calls import describing
from kernelwatch.measure.calls.records import RecordedCall

_NAMESPACES = (
    *("torch", "torch.nn.functional", "torch.Tensor", "torch.nn.init"),
    *("torch.linalg", "torch.fft", "torch.special", "torch.sparse"),
)
# Attributes, and what runs a whole backward pass.
_UNSEEN = {"__get__", "__set__", "backward", "grad", "_set_grad_enabled"}


class InterceptedCall(NamedTuple):
    name: str
    function: Callable[..., Any]
    arguments: Sequence[Any]
    options: Mapping[str, Any]

    def run(self) -> Any:
        return self.function(*self.arguments, **self.options)

    def recorded(self, line: str) -> RecordedCall:
        return describing.recorded(self.name, self.function, line, self.arguments, self.options)


Listener = Callable[[InterceptedCall], Any]  # it runs the call, and returns its result


class _State(threading.local):
    listener: Listener | None = None
    has_mode = False


_state = _State()


def listen(listener: Listener | None) -> None:
    """In this thread. It hears nothing before torch 1.13, nor beside compiled code, which would
    be compiled anew.

    The mode is never left: a turn can end within `Tensor.backward`, where torch has set it aside.
    """
    _state.listener = listener
    if listener and not _state.has_mode and compat.version() >= (1, 13) and not has_compiled():
        _state.has_mode = True
        _new_mode().__enter__()


def has_compiled() -> bool:
    return bool(getattr(sys.modules.get("torch._dynamo.utils"), "counters", {}).get("stats"))


def is_capturing() -> bool:
    """Into a CUDA graph, which runs nothing yet, and which a look at a value would break."""
    ask = getattr(torch.cuda, "is_current_stream_capturing", None)
    return torch.cuda.is_initialized() and ask is not None and ask()


def _new_mode() -> Any:
    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self, function: Any, types: Any, arguments: Any = (), options: Any = None
        ) -> Any:
            listener = _state.listener
            name = _public_name(function) if listener else ""
            if listener is None or not name or is_capturing():
                return function(*arguments, **(options or {}))
            return listener(InterceptedCall(name, function, arguments, options or {}))

    return Mode()


def _public_name(function: Any) -> str:
    """Empty for one that no listener should hear of."""
    if getattr(function, "__name__", "") in _UNSEEN:
        return ""
    if type(function).__module__ == "torch._ops":
        name = f"torch.ops.{function}"
        return "" if name.startswith("torch.ops.profiler.") else name
    if id(function) in _names_by_id():
        return _names_by_id()[id(function)]
    # Any library's function can take part, through `torch.overrides`.
    return f"{function.__module__}.{function.__name__}" if inspect.isfunction(function) else ""


@functools.lru_cache(maxsize=None)
def _names_by_id() -> dict[int, str]:
    """torch's own table takes aliases for one function, and so calls `torch.mm` `torch.spmm`."""
    names: dict[int, str] = {}
    for path in _NAMESPACES:
        namespace = functools.reduce(getattr, path.split(".")[1:], torch)
        owners = getattr(namespace, "__mro__", [namespace])
        for name, value in (item for owner in owners for item in list(vars(owner).items())):
            if callable(value) and (id(value) not in names or name == _own_name(value, path)):
                names[id(value)] = f"{path}.{name}"
    return names


def _own_name(function: Any, namespace: str) -> str:
    """A function that `torch` shares with `F`, such as `conv2d`, is known by the latter."""
    is_known_there = namespace in ("torch", "torch.nn.functional", "torch.Tensor")
    return getattr(function, "__name__", "") if is_known_there else ""
