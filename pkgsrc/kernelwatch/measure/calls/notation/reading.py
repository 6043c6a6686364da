"""From a row to its recorded call. The row is parsed as Python, and none of it is run."""

from __future__ import annotations

import ast
import math
import re
from typing import Any, Mapping

from kernelwatch.measure.calls.notation.vocabulary import (
    DEVICE,
    DTYPES,
    METHOD,
    WITH_BACKWARD,
    BadRow,
    is_differentiable,
    is_public_function,
    strides_in_order,
)
from kernelwatch.measure.calls.records import (
    LAYOUTS,
    TENSORS,
    Argument,
    IntegerValues,
    LiteralArgument,
    MaskValues,
    NormalValues,
    PositiveDefiniteValues,
    Recipe,
    RecordedCall,
    SequenceArgument,
    SparseArgument,
    TensorArgument,
    UniformValues,
)
from kernelwatch.measure.calls.sources import extent

_WORD = re.compile(r"[\w ,.>-]*", re.ASCII)  # a mode, or an equation of einsum
_CONSTANT_OF_TORCH = re.compile(r"torch\.[a-z]\w*", re.ASCII)  # a dtype, a layout or a format
_MOST_REPEATS = 1000
_NUMBER = (int, float)
_OPTION_TYPES: dict[str, Any] = {
    **dict.fromkeys(("mean", "std", "share"), _NUMBER),
    **dict.fromkeys(("below", "entries", "block"), int),
    **dict.fromkeys(("between", "order", "strides"), tuple),
    **dict.fromkeys(("sorted", "distinct", "positive_definite", "coalesced", "grad"), bool),
    **dict.fromkeys(("layout", "device"), str),
}


def parse_row(text: str, device: str = "cuda") -> RecordedCall:
    """By default it is on a GPU, since only then does it tell which tensors stay on the CPU."""
    has_backward = text.endswith(WITH_BACKWARD)
    code = text[: -len(WITH_BACKWARD)] if has_backward else text
    try:
        statements = ast.parse(code).body
    except (SyntaxError, ValueError) as error:
        raise BadRow(f"it is not Python ({getattr(error, 'msg', error)})") from None
    autocast = ""
    if len(statements) == 1 and isinstance(statements[0], ast.With):
        autocast, statements = _autocast_dtype(statements[0]), statements[0].body
    if len(statements) != 1:
        raise BadRow("a row is one call")
    call = _RowReader(device, has_backward, autocast).call(statements[0])
    if not is_public_function(call.function):
        raise BadRow(f"{call.function} is not among torch's public functions that compute")
    if has_backward and not call.has_gradients:
        raise BadRow("none of its tensors can have a gradient")
    if not call.tensors() and repr(device) not in call.literals():
        raise BadRow(f"a call without tensors needs device={DEVICE}")
    return call


class _RowReader:
    def __init__(self, device: str, has_backward: bool, autocast: str) -> None:
        self._device, self._has_backward, self._autocast = device, has_backward, autocast

    def call(self, statement: ast.stmt) -> RecordedCall:
        if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Subscript):
            target = statement.targets[0]
            return self._method("__setitem__", [target.value, _index(target), statement.value], [])
        node = statement.value if isinstance(statement, ast.Expr) else None
        if isinstance(node, ast.Subscript) and not _is_tensor(node):
            return self._method("__getitem__", [node.value, _index(node)], [])
        if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
            raise BadRow("a row is one call, such as F.relu(f32[512, 64]) or f32[512].sum()")
        owner, name = node.func.value, node.func.attr
        if _is_tensor(owner):
            return self._method(name, [owner, *node.args], node.keywords)
        if name == "step" and isinstance(owner, ast.Call):
            return self._recorded(f"{_dotted(owner.func)}.step", owner.args, owner.keywords)
        function = re.sub(r"^F\.", "torch.nn.functional.", _dotted(node.func))
        if function.startswith(METHOD):
            return self._method(name, node.args, node.keywords)
        return self._recorded(function, node.args, node.keywords)

    def _method(
        self, name: str, nodes: list[ast.expr], keywords: list[ast.keyword]
    ) -> RecordedCall:
        call = self._recorded(METHOD + name, nodes, keywords)
        if not call.arguments or not isinstance(call.arguments[0], TENSORS):
            raise BadRow(f"{name} must be called on a tensor, such as f32[512, 64]")
        if len(nodes) != {"__getitem__": 2, "__setitem__": 3}.get(name, len(nodes)):
            raise BadRow(f"write {name} with square brackets")
        return call

    def _recorded(
        self, function: str, nodes: list[ast.expr], keywords: list[ast.keyword]
    ) -> RecordedCall:
        options = {_name_of(one): self._argument(one.value) for one in keywords}
        return RecordedCall(
            function, "", tuple(map(self._argument, nodes)), options, self._autocast
        )

    def _argument(self, node: ast.expr) -> Argument:
        if _is_tensor(node):
            return self._tensor(node)
        if isinstance(node, (ast.List, ast.Tuple)):
            return SequenceArgument(tuple(map(self._argument, node.elts)), type(node) is ast.Tuple)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            sequence, repeats = self._argument(node.left), _value(node.right)
            is_count = type(repeats) is int and 0 < repeats <= _MOST_REPEATS
            if not isinstance(sequence, SequenceArgument) or not is_count:
                raise BadRow(f"only a list can be multiplied, by 1 to {_MOST_REPEATS}")
            return SequenceArgument(sequence.items * repeats, sequence.is_tuple)
        return LiteralArgument(self._literal(node))

    def _literal(self, node: ast.expr) -> str:
        if isinstance(node, ast.Name) and node.id == DEVICE:
            return repr(self._device)
        if isinstance(node, ast.Slice):
            bounds = (node.lower, node.upper, node.step)
            return f"slice({', '.join(self._literal(one) if one else 'None' for one in bounds)})"
        if isinstance(node, ast.Attribute) and _CONSTANT_OF_TORCH.fullmatch(_dotted(node)):
            return _dotted(node)
        value = _value(node)
        if isinstance(value, float) and not math.isfinite(value):
            return f"float({str(value)!r})"
        is_word = isinstance(value, str) and _WORD.fullmatch(value)
        if is_word or isinstance(value, _NUMBER) or value in (None, Ellipsis):
            return repr(value)
        raise BadRow(f"{value!r} cannot be an argument")

    def _tensor(self, node: ast.expr) -> Argument:
        options = _TensorOptions({})
        if isinstance(node, ast.Call):
            if node.args:
                raise BadRow("a tensor's options have names, as in i64[512](below=64)")
            options = _TensorOptions({_name_of(one): _value(one.value) for one in node.keywords})
            node = node.func
        assert isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name)
        dtype, shape = DTYPES[node.value.id], _whole_numbers(_value(_index(node)), "a shape")
        device = options.take("device", self._device)
        if device not in ("cpu", self._device):
            raise BadRow('a tensor can only be kept at device="cpu"')
        wants_gradient = options.take("grad", True)
        has_gradient = self._has_backward and wants_gradient and is_differentiable(dtype)
        tensor: Argument
        if layout := options.take("layout", ""):
            entries, block = options.take("entries", -1), options.take("block", 1)
            if layout not in LAYOUTS or len(shape) != 2 or entries < 0 or block < 1:
                raise BadRow(f"a sparse tensor has two sizes, entries=N and a layout of {LAYOUTS}")
            is_coalesced = options.take("coalesced", True)
            tensor = SparseArgument(
                shape, layout, entries, dtype, device, has_gradient, block, is_coalesced
            )
        else:
            strides, values = _strides(shape, options), _recipe(dtype, shape, options)
            drawn = extent(shape, strides) if strides else math.prod(shape)
            if isinstance(values, IntegerValues) and values.is_distinct and drawn > values.count:
                raise BadRow(f"{drawn} distinct integers need a range of at least as many")
            tensor = TensorArgument(shape, strides, dtype, device, has_gradient, values)
        options.require_none_left(node.value.id)
        return tensor


class _TensorOptions:
    def __init__(self, given: Mapping[str, Any]) -> None:
        self._left = dict(given)
        for name, value in given.items():
            if name not in _OPTION_TYPES:
                raise BadRow(f"a tensor has no option {name}, only {', '.join(_OPTION_TYPES)}")
            is_finite = not isinstance(value, float) or math.isfinite(value)
            if not isinstance(value, _OPTION_TYPES[name]) or not is_finite:
                raise BadRow(f"{name} cannot be {value!r}")

    def take(self, name: str, default: Any = None) -> Any:
        return self._left.pop(name, default)

    def require_none_left(self, dtype: str) -> None:
        if self._left:
            raise BadRow(f"{' and '.join(self._left)} does not fit this tensor of {dtype}")


def _recipe(dtype: str, shape: tuple[int, ...], options: _TensorOptions) -> Recipe:
    if dtype == "bool":
        return MaskValues(options.take("share", 0.5))
    between = options.take("between")
    if between is not None:
        are_numbers = all(isinstance(one, _NUMBER) and math.isfinite(one) for one in between)
        if len(between) != 2 or not are_numbers or between[0] > between[1]:
            raise BadRow(f"between is the lowest value and the highest, not {between}")
    if not is_differentiable(dtype):
        return _integers(between or (0, options.take("below", 0) - 1), options)
    if between:
        return UniformValues(*between)
    if options.take("positive_definite"):
        if len(shape) < 2 or shape[-1] != shape[-2]:
            raise BadRow("a positive definite matrix is square")
        return PositiveDefiniteValues()
    return NormalValues(options.take("mean", 0), options.take("std", 1))


def _integers(ends: tuple[Any, ...], options: _TensorOptions) -> IntegerValues:
    low, high = ends
    if low > high or type(low) is not int or type(high) is not int:
        raise BadRow("integers need a range of whole numbers, as in i64[512](below=64)")
    return IntegerValues(low, high, options.take("sorted", False), options.take("distinct", False))


def _strides(shape: tuple[int, ...], options: _TensorOptions) -> tuple[int, ...] | None:
    if order := options.take("order"):
        if sorted(_whole_numbers(order, "order")) != list(range(len(shape))):
            raise BadRow(f"order must name each of the {len(shape)} dimensions once")
        return strides_in_order(shape, order)
    if strides := options.take("strides"):
        if len(strides) != len(shape):
            raise BadRow(f"strides must have a number for each of the {len(shape)} dimensions")
        return _whole_numbers(strides, "strides")
    return None


def _whole_numbers(value: Any, what: str) -> tuple[int, ...]:
    numbers = value if isinstance(value, tuple) else (value,)
    if not all(type(one) is int and one >= 0 for one in numbers):
        raise BadRow(f"{what} has whole numbers from 0 on, not {value!r}")
    return numbers


def _autocast_dtype(statement: ast.With) -> str:
    context = statement.items[0].context_expr
    if isinstance(context, ast.Call) and _dotted(context.func) == "autocast":
        names = [_dotted(one) for one in context.args]
        if names in (["bf16"], ["f16"]):
            return DTYPES[names[0]]
    raise BadRow("a row can begin with `with autocast(bf16):` or `with autocast(f16):`")


def _is_tensor(node: ast.expr) -> bool:
    bare = node.func if isinstance(node, ast.Call) else node
    return isinstance(bare, ast.Subscript) and getattr(bare.value, "id", "") in DTYPES


def _index(node: ast.Subscript) -> ast.expr:
    """Python 3.8 wraps what stands in the brackets."""

    def unwrapped(index: Any) -> Any:
        if type(index).__name__ == "ExtSlice":
            return ast.Tuple([unwrapped(one) for one in index.dims], ast.Load())
        return index.value if type(index).__name__ == "Index" else index

    found: ast.expr = unwrapped(node.slice)
    return found


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    if isinstance(node, ast.Name):
        return node.id
    raise BadRow("a row is one call, whose tensors are written like f32[512, 64]")


def _name_of(keyword: ast.keyword) -> str:
    if keyword.arg is None:
        raise BadRow("a row cannot unpack its options")
    return keyword.arg


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Tuple):
        return tuple(map(_value, node.elts))
    if isinstance(node, ast.Name) and node.id in ("inf", "nan"):
        return float(node.id)
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        number = _value(node.operand)
        if isinstance(number, _NUMBER):
            return -number
    raise BadRow("an argument is a tensor like f32[512, 64], a list or a constant")
