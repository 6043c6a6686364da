"""From a call's real arguments to their record, which keeps none of their data."""

from __future__ import annotations

import dataclasses
import math
import os
import pickletools
import re
import sys
import zipfile
from typing import Any, Callable, Mapping, Sequence

import torch

from kernelwatch.measure.calls.records import (
    BLOCK_LAYOUTS,
    LAYOUTS,
    Argument,
    ArrayArgument,
    IntegerValues,
    LiteralArgument,
    MaskValues,
    NormalValues,
    NumbersArgument,
    PositiveDefiniteValues,
    Recipe,
    RecordedCall,
    SavedFileArgument,
    SequenceArgument,
    SparseArgument,
    TensorArgument,
    UniformValues,
    UnknownArgument,
)
from kernelwatch.measure.calls.sources import extent

_LONGEST_SHAPE = 8  # a longer list of numbers is data
MOST_ITEMS = 16
_WIDEST_PERMUTATION = 10**7  # distinct integers are made up by shuffling their whole range
_SAMPLE = 4096  # elements from which the spread of floats is told
_TAKES_DATA = re.compile(r"\.(tensor|as_tensor|new_tensor|array|asarray)$")
_DEVICE = re.compile(r"(cpu|cuda)(:\d+)?")
_EQUATION = re.compile(r"[a-zA-Z., ]*(->[a-zA-Z. ]*)?")
_SPARSE_LAYOUTS = {f"torch.sparse_{layout}": layout for layout in LAYOUTS}
_NEEDS_REGULAR_MATRIX = re.compile(r"cholesky|\.inv|solve|logdet|\.det$")
_PLAIN_GLOBALS = re.compile(r"torch |torch\._utils |torch\._tensor |collections ")
# torch's methods have these words in the documentation of their namesakes.
_MODES = {"sum", "prod", "mean", "amax", "amin", "add", "multiply", "floor", "trunc", "none", "fro"}


def recorded(
    name: str,
    function: Callable[..., Any],
    line: str,
    arguments: Sequence[Any],
    options: Mapping[str, Any],
) -> RecordedCall:
    describer = _Describer(name, function)
    return RecordedCall(
        name,
        line,
        tuple(map(describer.argument, arguments)),
        {key: describer.argument(value) for key, value in options.items()},
        _autocast_dtype(),
    )


def has_values(tensor: Any) -> bool:
    """Not so while it is traced, transformed or sharded."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.device.type == "meta":
        return False
    if getattr(tensor, "is_nested", False) or tensor.is_quantized:
        return False
    functorch = getattr(torch._C, "_functorch", None)
    return not (functorch and functorch.is_functorch_wrapped_tensor(tensor))


class _Describer:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self._documentation = name, function.__doc__ or ""

    def argument(self, value: Any) -> Argument:
        """This runs inside the user's call, which a value that cannot be described must not end."""
        try:
            return self._described(value)
        except Exception:
            return UnknownArgument(type(value).__name__)

    def _described(self, value: Any) -> Argument:
        numpy = sys.modules.get("numpy")
        if isinstance(value, torch.Tensor):
            return self._suited(_tensor(value))
        if numpy and type(value) is numpy.ndarray:
            return _array(value)
        value = _plain_number(value)
        if isinstance(value, (list, tuple)):
            return self._sequence(value)
        if self._name == "torch.load" and (path := _file_behind(value)):
            return SavedFileArgument(_holds_objects(path))
        source = self._literal(value)
        return LiteralArgument(source) if source else UnknownArgument(type(value).__name__)

    def _suited(self, tensor: Argument) -> Argument:
        """A square matrix that is to be factorised cannot have just any values."""
        if not isinstance(tensor, TensorArgument) or not _NEEDS_REGULAR_MATRIX.search(self._name):
            return tensor
        if len(tensor.shape) < 2 or tensor.shape[-1] != tensor.shape[-2]:
            return tensor
        return dataclasses.replace(tensor, strides=None, values=PositiveDefiniteValues())

    def _sequence(self, items: Sequence[Any]) -> Argument:
        """Numbers are kept only where they may be a shape, or a setting such as Adam's betas."""
        plain = [_plain_number(item) for item in items]
        numbers = [item for item in plain if type(item) in (bool, int, float)]
        is_list_of_floats = isinstance(items, list) and float in map(type, numbers)
        takes_data = bool(_TAKES_DATA.search(self._name))
        holds_data = bool(numbers) and (takes_data or is_list_of_floats)
        if numbers and len(numbers) == len(items) and (holds_data or len(items) > _LONGEST_SHAPE):
            return NumbersArgument(len(items), _recipe(torch.tensor(numbers, device="cpu")))
        if holds_data or len(items) > MOST_ITEMS:
            return UnknownArgument(type(items).__name__)
        return SequenceArgument(tuple(map(self.argument, items)), isinstance(items, tuple))

    def _literal(self, value: Any) -> str:
        """Empty for what has none, or may be the user's own text."""
        if value is None or value is Ellipsis or type(value) in (bool, int):
            return repr(value)
        if type(value) is float:
            return repr(value) if math.isfinite(value) else f"float({str(value)!r})"
        if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
            return str(value)
        if isinstance(value, torch.device):
            return repr(value.type)
        if isinstance(value, slice):
            parts = [self._literal(part) for part in (value.start, value.stop, value.step)]
            return f"slice({', '.join(parts)})" if all(parts) else ""
        if type(value) is str:
            return self._known_word(value)
        return _numpy_dtype(value)

    def _known_word(self, text: str) -> str:
        if device := _DEVICE.fullmatch(text):
            return repr(device[1])
        if self._name.endswith(".einsum") and _EQUATION.fullmatch(text):
            return repr(text)
        is_documented = re.search(rf"['\"`]{re.escape(text)}['\"`]", self._documentation)
        return repr(text) if text in _MODES or (text.isidentifier() and is_documented) else ""


def _plain_number(value: Any) -> Any:
    """Anything but one of NumPy's scalars stays as it is."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, (numpy.number, numpy.bool_)):
        return value.item()
    return value


def _numpy_dtype(value: Any) -> str:
    numpy = sys.modules.get("numpy")
    if numpy is None:
        return ""
    is_number_type = isinstance(value, type) and issubclass(value, numpy.number)
    if is_number_type or (isinstance(value, numpy.dtype) and value.kind in "biuf"):
        return repr(numpy.dtype(value).name)
    return ""


def _tensor(tensor: torch.Tensor) -> Argument:
    if not has_values(tensor):
        return UnknownArgument(type(tensor).__name__)
    shape, dtype, device = tuple(tensor.shape), _dtype_name(tensor.dtype), tensor.device.type
    requires_grad = tensor.requires_grad and torch.is_grad_enabled()
    if tensor.layout == torch.strided:
        strides = None if tensor.is_contiguous() else tuple(tensor.stride())
        values = _recipe(tensor)
        # The gaps between its elements are filled too, which may take more values than there are.
        if strides and isinstance(values, IntegerValues) and extent(shape, strides) > values.count:
            values = dataclasses.replace(values, is_distinct=False)
        return TensorArgument(shape, strides, dtype, device, requires_grad, values)
    layout = _SPARSE_LAYOUTS.get(str(tensor.layout))
    if layout is None or len(shape) != 2:
        return UnknownArgument(str(tensor.layout))
    block = 1
    if layout in BLOCK_LAYOUTS:
        block, width = tensor.detach().values().shape[1:]
        if block != width:
            return UnknownArgument(f"{tensor.layout} with oblong blocks")
    entries, is_coalesced = tensor._nnz() * block**2, layout != "coo" or tensor.is_coalesced()
    return SparseArgument(shape, layout, entries, dtype, device, requires_grad, block, is_coalesced)


def _array(array: Any) -> Argument:
    if array.dtype.kind not in "biuf":
        return UnknownArgument(f"array of {array.dtype.name}")
    strides = None
    if not array.flags.c_contiguous and min(array.strides) >= 0:
        strides = tuple(stride // array.itemsize for stride in array.strides)
    return ArrayArgument(array.shape, strides, array.dtype.name, _array_recipe(array.reshape(-1)))


def _array_recipe(flat: Any) -> Recipe:
    if flat.dtype.kind in "iu" and len(flat):
        return _integers(flat)
    # Through a list, since an old torch cannot take the arrays of a new NumPy.
    sample = flat[:: _sampling_step(len(flat))].tolist()
    dtype = torch.bool if flat.dtype.kind == "b" else torch.float64
    return _recipe(torch.tensor(sample, dtype=dtype, device="cpu"))


def _integers(flat: Any) -> IntegerValues:
    """Of a tensor or an array. Their range is exact, since they may be indices."""
    low, high = int(flat.min()), int(flat.max())
    is_sorted = len(flat) > _LONGEST_SHAPE and low < high and bool((flat[1:] >= flat[:-1]).all())
    return IntegerValues(low, high, is_sorted)


def _indices(flat: torch.Tensor) -> IntegerValues:
    """Where they say what is overwritten, it matters that none occurs twice."""
    found = _integers(flat)
    may_be_distinct = 1 < len(flat) <= found.count <= _WIDEST_PERMUTATION
    if may_be_distinct and not found.is_sorted and len(flat.unique()) == len(flat):
        return dataclasses.replace(found, is_distinct=True)
    return found


def _recipe(tensor: torch.Tensor) -> Recipe:
    values = tensor.detach()
    for dimension, stride in enumerate(values.stride()):
        if stride == 0 and values.shape[dimension]:  # it was expanded
            values = values.narrow(dimension, 0, 1)
    values = values.reshape(-1)
    if values.is_complex() or not len(values):
        return NormalValues(0, 1)
    if values.dtype == torch.bool:
        return MaskValues(_rough(int(values.sum()) / len(values)))
    if not values.is_floating_point():
        # torch cannot compare its wider unsigned integers.
        return _indices(values if values.is_signed() else values.long())
    sample = values[:: _sampling_step(len(values))].double()
    sample = sample[torch.isfinite(sample)]
    if not len(sample):
        return NormalValues(0, 1)
    if sample.min() >= 0:
        return UniformValues(_rough(float(sample.min())), _rough(float(sample.max())))
    mean, deviation = float(sample.mean()), float(sample.std(unbiased=False))
    return NormalValues(_rough(mean) if abs(mean) > deviation / 10 else 0, _rough(deviation))


def _sampling_step(length: int) -> int:
    """It is odd, so that it does not keep to one column."""
    return length // _SAMPLE // 2 * 2 + 1


def _rough(value: float) -> float:
    return float(f"{value:.1g}")


def _dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).rpartition(".")[2]


def _autocast_dtype() -> str:
    if hasattr(torch, "get_autocast_dtype"):  # from torch 2.4
        enabled = [device for device in ("cuda", "cpu") if torch.is_autocast_enabled(device)]
        return _dtype_name(torch.get_autocast_dtype(enabled[0])) if enabled else ""
    if not hasattr(torch, "get_autocast_cpu_dtype"):  # before 1.10
        return "float16" if torch.is_autocast_enabled() else ""
    if torch.is_autocast_enabled():
        return _dtype_name(torch.get_autocast_gpu_dtype())
    return _dtype_name(torch.get_autocast_cpu_dtype()) if torch.is_autocast_cpu_enabled() else ""


def _file_behind(value: Any) -> str:
    """Of a path or an open file, if it has the form that `torch.save` writes."""
    path = value if isinstance(value, (str, os.PathLike)) else getattr(value, "name", None)
    if isinstance(path, (str, os.PathLike)) and os.path.isfile(path) and zipfile.is_zipfile(path):
        return str(path)
    return ""


def _holds_objects(path: str) -> bool:
    """Its pickle is only read, and not run."""
    with zipfile.ZipFile(path) as archive:
        pickles = [archive.read(name) for name in archive.namelist() if name.endswith("data.pkl")]
    for contents in pickles:
        for operation, name, _ in pickletools.genops(contents):
            if operation.name == "GLOBAL" and not _PLAIN_GLOBALS.match(str(name)):
                return True
    return False
