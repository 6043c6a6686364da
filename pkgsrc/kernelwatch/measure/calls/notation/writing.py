"""From a recorded call to its row. Each call has one spelling, which names its results."""

from __future__ import annotations

import re
from typing import Sequence

from kernelwatch.measure.calls.notation.vocabulary import (
    DEVICE,
    DTYPES,
    METHOD,
    WITH_BACKWARD,
    is_differentiable,
    strides_in_order,
)
from kernelwatch.measure.calls.records import (
    TENSORS,
    Argument,
    IntegerValues,
    LiteralArgument,
    MaskValues,
    NormalValues,
    Recipe,
    RecordedCall,
    SequenceArgument,
    SparseArgument,
    TensorArgument,
    UniformValues,
    UnknownArgument,
)
from kernelwatch.measure.calls.sources import CannotBeMadeUp, short_name

_SHORT_DTYPES = {dtype: short for short, dtype in DTYPES.items()}
_SLICE = re.compile(r"slice\((.*), (.*), (.*)\)")
_NOT_FINITE = re.compile(r"float\('(.*)'\)")
_FEWEST_REPEATS = 3  # that are written as `[...] * 3`


def row_text(call: RecordedCall) -> str:
    """It raises `CannotBeMadeUp` for an argument that a row cannot have."""
    text = _RowWriter(call).statement()
    if call.autocast:
        text = f"with autocast({_SHORT_DTYPES[call.autocast]}): {text}"
    return text + WITH_BACKWARD if call.has_gradients else text


class _RowWriter:
    def __init__(self, call: RecordedCall) -> None:
        self._call = call
        self._device, self._has_gradients = call.device, call.has_gradients

    def statement(self) -> str:
        call = self._call
        words = [self._argument(one) for one in call.arguments]
        words += [f"{key}={self._argument(one)}" for key, one in call.options.items()]
        if call.function == f"{METHOD}__getitem__":
            return f"{words[0]}[{self._subscript(call.arguments[1])}]"
        if call.function == f"{METHOD}__setitem__":
            return f"{words[0]}[{self._subscript(call.arguments[1])}] = {words[2]}"
        if call.function.startswith(METHOD):
            return f"{words[0]}.{call.function[len(METHOD) :]}({', '.join(words[1:])})"
        if call.is_optimizer_step:
            return f"{call.function.rpartition('.')[0]}({', '.join(words)}).step()"
        return f"{short_name(call.function)}({', '.join(words)})"

    def _subscript(self, index: Argument) -> str:
        if isinstance(index, SequenceArgument) and index.is_tuple and len(index.items) > 1:
            return ", ".join(map(self._argument, index.items))
        return self._argument(index)

    def _argument(self, argument: Argument) -> str:
        if isinstance(argument, LiteralArgument):
            return self._literal(argument.source)
        if isinstance(argument, SequenceArgument):
            return self._sequence(argument)
        if isinstance(argument, TENSORS):
            return self._tensor(argument)
        if isinstance(argument, UnknownArgument):
            raise CannotBeMadeUp(argument.type_name)
        raise CannotBeMadeUp(argument.kind)

    def _literal(self, source: str) -> str:
        if source == repr(self._device):
            return DEVICE
        if source == "Ellipsis":
            return "..."
        if number := _NOT_FINITE.fullmatch(source):
            return number[1]
        if bounds := _SLICE.fullmatch(source):
            start, stop, step = (part.replace("None", "") for part in bounds.groups())
            return f"{start}:{stop}:{step}" if step else f"{start}:{stop}"
        return source.replace("'", '"')  # asv puts single quotes around a case's name

    def _sequence(self, sequence: SequenceArgument) -> str:
        items = [self._argument(item) for item in sequence.items]
        if sequence.is_tuple:
            return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
        if items and isinstance(sequence.items[0], TENSORS):
            for period in range(1, len(items) // _FEWEST_REPEATS + 1):
                repeats = len(items) // period
                if items[:period] * repeats == items:
                    return f"[{', '.join(items[:period])}] * {repeats}"
        return f"[{', '.join(items)}]"

    def _tensor(self, tensor: TensorArgument | SparseArgument) -> str:
        if tensor.dtype not in _SHORT_DTYPES:
            raise CannotBeMadeUp(f"tensor of {tensor.dtype}")
        if isinstance(tensor, SparseArgument):
            options = _sparse_options(tensor)
        else:
            options = [*_recipe_options(tensor.values), *_stride_options(tensor)]
        if self._has_gradients and is_differentiable(tensor.dtype) and not tensor.requires_grad:
            options.append("grad=False")
        if tensor.device != self._device:
            options.append('device="cpu"')
        text = f"{_SHORT_DTYPES[tensor.dtype]}[{_numbers(tensor.shape) or '()'}]"
        return f"{text}({', '.join(options)})" if options else text


def _sparse_options(matrix: SparseArgument) -> list[str]:
    options = [f'layout="{matrix.layout}"', f"entries={matrix.entries}"]
    if matrix.block > 1:
        options.append(f"block={matrix.block}")
    if not matrix.is_coalesced:
        options.append("coalesced=False")
    return options


def _recipe_options(values: Recipe) -> list[str]:
    options = []
    if isinstance(values, NormalValues):
        if values.mean != 0:
            options.append(f"mean={values.mean:g}")
        if values.deviation != 1:
            options.append(f"std={values.deviation:g}")
    elif isinstance(values, UniformValues):
        options.append(f"between=({values.low:g}, {values.high:g})")
    elif isinstance(values, MaskValues):
        if values.share != 0.5:
            options.append(f"share={values.share:g}")
    elif isinstance(values, IntegerValues):
        if values.low == 0:
            options.append(f"below={values.high + 1}")
        else:
            options.append(f"between=({values.low}, {values.high})")
        if values.is_sorted:
            options.append("sorted=True")
        if values.is_distinct:
            options.append("distinct=True")
    else:
        options.append("positive_definite=True")
    return options


def _stride_options(tensor: TensorArgument) -> list[str]:
    strides = tensor.strides
    if strides is None:
        return []
    if len(strides) == 1:
        return [f"strides=({strides[0]},)"]
    order = sorted(range(len(strides)), key=strides.__getitem__, reverse=True)
    if strides_in_order(tensor.shape, order) == strides:
        return [f"order=({_numbers(order)})"]
    return [f"strides=({_numbers(strides)})"]


def _numbers(numbers: Sequence[int]) -> str:
    return ", ".join(map(str, numbers))
