"""Knowing a layer by what its `message` computes, before it has run and without its source.

`message` is called on stand-ins for its arguments, its layer and its globals. They compute nothing,
so no weight is made, no random number is drawn and no hook fires. What shows is whether one
gathered argument reaches the result by no other way than products, sums and a ReLU.
"""

from __future__ import annotations

import builtins
import inspect
import itertools
import types
from typing import Any, Callable, NamedTuple

import torch
from torch.nn import functional

_DATA = (type(None), bool, int, float, str)
_FUNCTIONS = (torch.mul, torch.multiply, torch.add, torch.relu, functional.relu)
_MOST_OPTIONAL = 6  # arguments; each doubles the rehearsals
_ALWAYS_GIVEN = ("index", "edge_index_i", "edge_index_j", "size_i", "size_j", "dim_size")


class Recognised(NamedTuple):
    gathered: str  # such as "x_j"
    optional: tuple[str, ...]  # the other arguments of `message` that may be None
    served: tuple[tuple[bool, ...], ...]  # which of the optional ones may be None together


def recognise(layer: Any) -> Recognised | None:
    names = list(inspect.signature(layer.message).parameters)
    for gathered in names:
        if not gathered.endswith("_j"):
            continue
        others = tuple(name for name in names if name != gathered)
        optional = tuple(name for name in others if name not in _ALWAYS_GIVEN)[:_MOST_OPTIONAL]
        served = []
        for absent in itertools.product((False, True), repeat=len(optional)):
            if _is_served(layer, gathered, others, set(itertools.compress(optional, absent))):
                served.append(absent)
        if served:
            return Recognised(gathered, optional, tuple(served))
    return None


def with_globals(function: Any, names: dict[str, Any], closure: Any = None) -> Any:
    made = types.FunctionType(
        function.__code__, names, None, function.__defaults__, closure or function.__closure__
    )
    made.__kwdefaults__ = function.__kwdefaults__
    return made


def _is_served(layer: Any, gathered: str, others: tuple[str, ...], absent: set[str]) -> bool:
    """Conditions that are not known yet are taken as all true, and then as all false."""
    results = []
    for truth in (True, False):
        rehearsal = _Rehearsal(layer, truth)
        arguments = {name: None if name in absent else _StandIn(rehearsal) for name in others}
        try:
            result = rehearsal.call(layer.message, **arguments, **{gathered: _Message(rehearsal)})
        except _Escape:
            return False
        except Exception:  # its own checks, which such arguments need not pass
            continue
        results.append(isinstance(result, _Message))
    return bool(results) and all(results)


class _Escape(BaseException):
    """The gathered argument has gone where a real tensor is needed."""


def _escape(*_: object, **__: object) -> Any:
    raise _Escape


class _Rehearsal(NamedTuple):
    """One call of `message` on stand-ins, in which every unknown condition has this `truth`."""

    layer: Any
    truth: bool

    def stand_in(self, value: Any) -> Any:
        return value if isinstance(value, _DATA) else _StandIn(self, value)

    def call(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        """One of the layer's own methods."""
        function = getattr(method, "__func__", None)
        if not isinstance(function, types.FunctionType):
            raise _Escape
        names = {**vars(builtins), **function.__globals__}
        used = {
            name: self.stand_in(value) for name, value in names.items() if not name.startswith("__")
        }
        closure = None
        if function.__closure__:
            contents = [cell.cell_contents for cell in function.__closure__]
            closure = tuple(types.CellType(self.stand_in(value)) for value in contents)
        on_stand_ins = with_globals(function, used, closure)
        return on_stand_ins(self.stand_in(self.layer), *args, **kwargs)


def _is_plain_relu(value: Any) -> bool:
    if type(value) is not torch.nn.ReLU or value.inplace:
        return False
    return not value._forward_hooks and not value._forward_pre_hooks


def _holds_a_message(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_a_message, value.values()))
    if isinstance(value, (tuple, list)):
        return any(map(_holds_a_message, value))
    return isinstance(value, _Message)


class _StandIn:
    """For anything but plain data. It shows the attributes of the layer and of Python's modules."""

    _rehearsal: _Rehearsal
    _value: Any

    def __init__(self, rehearsal: _Rehearsal, value: Any = None) -> None:
        vars(self).update(_rehearsal=rehearsal, _value=value)

    def __getattr__(self, name: str) -> Any:
        is_shown = self._value is self._rehearsal.layer or isinstance(self._value, types.ModuleType)
        if is_shown and name != "training":  # which will change
            return self._rehearsal.stand_in(getattr(self._value, name))
        return _StandIn(self._rehearsal)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        rehearsal, value = self._rehearsal, self._value
        if value is hasattr and args[0]._value is rehearsal.layer:
            return hasattr(rehearsal.layer, args[1])
        if not _holds_a_message((args, kwargs)):
            return _StandIn(rehearsal)
        if getattr(value, "__self__", None) is rehearsal.layer:
            return rehearsal.call(value, *args, **kwargs)
        is_step = _is_plain_relu(value) or any(value is function for function in _FUNCTIONS)
        if is_step and not kwargs and sum(map(_holds_a_message, args)) == 1:
            return _Message(rehearsal)
        raise _Escape

    def _absorb(self, *others: Any) -> Any:
        return _escape() if _holds_a_message(others) else _StandIn(self._rehearsal)

    def _step(self, other: Any) -> Any:
        return other if isinstance(other, _Message) else _StandIn(self._rehearsal)

    def __setattr__(self, name: str, value: Any) -> None:
        self._absorb(value)

    def __bool__(self) -> bool:
        return self._rehearsal.truth

    def __iter__(self) -> Any:
        return iter((_StandIn(self._rehearsal), _StandIn(self._rehearsal)))  # most often a shape

    __mul__ = __rmul__ = __add__ = __radd__ = _step


class _Message:
    """It allows what `Gathered` allows."""

    def __init__(self, rehearsal: _Rehearsal) -> None:
        self.shape = self.size = self.dim = _StandIn(rehearsal)

    def mul(self, other: Any) -> Any:
        return _escape() if _holds_a_message(other) else self

    def relu(self) -> _Message:
        return self

    add = __mul__ = __rmul__ = __add__ = __radd__ = mul
    __getattr__ = __bool__ = _escape


def _set_other_operators(kind: type, method: Callable[..., Any]) -> None:
    names = "sub truediv floordiv mod pow matmul and or xor neg abs invert getitem setitem"
    for name in f"{names} lt le gt ge eq ne".split():
        setattr(kind, f"__{name}__", method)
        setattr(kind, f"__r{name}__", method)


_set_other_operators(_StandIn, _StandIn._absorb)
_set_other_operators(_Message, _escape)
