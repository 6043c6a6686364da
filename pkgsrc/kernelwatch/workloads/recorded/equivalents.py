"""Other ways to get what a call gives. Each is measured beside it, and advised if it does better.

A rewriting is code in the variables of the call's own source. It becomes a case by itself, on the
same inputs and against the same reference. Another sparse layout counts if the table has its row.
"""

from __future__ import annotations

import dataclasses
import functools
import re
from typing import Callable

from kernelwatch.measure.calls import sources
from kernelwatch.measure.calls.records import (
    BLOCK_LAYOUTS,
    LAYOUTS,
    Argument,
    IntegerValues,
    RecordedCall,
    SparseArgument,
    TensorArgument,
)

_HALVES = ("bfloat16", "float16")
_ATTENTION = "scaled_dot_product_attention"
_SPARSE_PRODUCTS = ("mm", "matmul", "addmm", "mv")

_Rewriting = Callable[[RecordedCall], str]  # it gives nothing where it does not apply


def rewritings(call: RecordedCall) -> list[str]:
    rules = _rules_for(call.bare_name)
    if not rules or call.autocast or not call.arguments:
        return []
    is_dense = all(isinstance(one, TensorArgument) for one in call.tensors())
    if not is_dense or not isinstance(call.arguments[0], TensorArgument):
        return []
    return list(filter(None, (rule(call) for rule in rules)))


def in_other_layouts(call: RecordedCall) -> list[RecordedCall]:
    """Of a product of one sparse matrix with dense ones."""
    matrices = [one for one in call.tensors() if isinstance(one, SparseArgument)]
    if call.bare_name not in _SPARSE_PRODUCTS or len(matrices) != 1:
        return []
    (matrix,) = matrices

    def in_layout(layout: str, one: Argument) -> Argument:
        if isinstance(one, SparseArgument):
            return dataclasses.replace(one, layout=layout, is_coalesced=True)
        return one

    layouts = [one for one in LAYOUTS if matrix.block > 1 or one not in BLOCK_LAYOUTS]
    others = [call.with_leaves(functools.partial(in_layout, one)) for one in layouts]
    return [other for other in others if other != call]


def _expression_with(call: RecordedCall, ending: str, *names: str) -> str:
    """The call, with `ending` after each of these variables."""
    expression = sources.call_source(call).expression
    return re.sub(rf"(?<![\w.'])({'|'.join(names)})\b(?![='])", rf"\1{ending}", expression)


def _arguments(call: RecordedCall) -> tuple[str, ...]:
    return sources.call_source(call).arguments


def _dimensions(call: RecordedCall) -> int:
    return len(call.tensors()[0].shape)


def _attention_in_four_dimensions(call: RecordedCall) -> str:
    """Only that form has fused kernels."""
    batches = {one.shape[:-2] for one in call.tensors()}
    if _arguments(call)[:3] != ("x", "x2", "x3") or len(call.tensors()) > 3 or len(batches) > 1:
        return ""
    if _dimensions(call) == 3:
        return _expression_with(call, "[None]", "x", "x2", "x3") + "[0]"
    if _dimensions(call) > 4:
        flat = _expression_with(call, ".flatten(0, -4)", "x", "x2", "x3")
        return f"{flat}.unflatten(0, x.shape[:-3])"
    return ""


def _attention_by_hand(call: RecordedCall) -> str:
    if _arguments(call) != ("x", "x2", "x3") or _dimensions(call) == 4:
        return ""
    return "torch.softmax(x @ x2.mT * x.size(-1) ** -0.5, -1) @ x3"


def _in_float32(call: RecordedCall) -> str:
    dtypes = {one.dtype for one in call.tensors()}
    if len(dtypes) > 1 or not dtypes.issubset(_HALVES):
        return ""
    return _expression_with(call, ".float()", *sources.call_source(call).tensors) + ".to(x.dtype)"


def _in_channels_last(call: RecordedCall) -> str:
    images = call.arguments[0]
    assert isinstance(images, TensorArgument)
    if len(images.shape) != 4 or images.strides or images.dtype != "float32":
        return ""
    return _expression_with(call, ".contiguous(memory_format=torch.channels_last)", "x")


def _rows_by_the_other_call(call: RecordedCall) -> str:
    index = call.arguments[-1]
    if not isinstance(index, TensorArgument) or not isinstance(index.values, IntegerValues):
        return ""
    if len(index.shape) != 1 or index.values.low < 0:
        return ""
    others = {("x", "0", "index"): "x[index]", ("x", "index"): "x.index_select(0, index)"}
    return others.get(_arguments(call), "")


def _if_called_with(arguments: str, code: str) -> _Rewriting:
    """`arguments` is a pattern, whose groups `code` can name."""

    def rewriting(call: RecordedCall) -> str:
        match = re.fullmatch(arguments, ", ".join(_arguments(call)))
        is_float32 = call.tensors()[0].dtype == "float32"
        return match.expand(code) if match and is_float32 else ""

    return rewriting


_DIM = r"(?:dim=)?(-?\d)"
# Each with the functions to which it applies, by their bare names.
_RULES: list[tuple[str, _Rewriting]] = [
    (_ATTENTION, _attention_in_four_dimensions),
    (_ATTENTION, _attention_by_hand),
    (r"conv(_transpose)?\dd|matmul|bmm|linear|avg_pool2d|interpolate|group_norm", _in_float32),
    (r"(max|avg)_pool2d|interpolate", _in_channels_last),
    (r"index_select|__getitem__", _rows_by_the_other_call),
    (r"(vector_)?norm", _if_called_with(r"x, dim=(-?\d)", r"x.square().sum(\1).sqrt()")),
    (
        "var",
        _if_called_with(
            rf"x, {_DIM}", r"(x - x.mean(\1, True)).square().sum(\1) / (x.size(\1) - 1)"
        ),
    ),
    ("silu", _if_called_with("x", "x * torch.sigmoid(x)")),
    ("mish", _if_called_with("x", "x * torch.tanh(F.softplus(x))")),
    (
        "dropout",
        _if_called_with(r"x, (?:p=)?(0\.\d+)", r"x * (torch.rand_like(x) > \1) / (1 - \1)"),
    ),
]


@functools.lru_cache(maxsize=None)
def _rules_for(bare_name: str) -> list[_Rewriting]:
    return [rule for functions, rule in _RULES if re.fullmatch(functions, bare_name)]
