"""What reading and writing a row must agree on."""

from __future__ import annotations

import re
from typing import Sequence

WITH_BACKWARD = " with backward"  # at the end of a row
DEVICE = "device"  # as an argument, the device on which the case is measured
METHOD = "torch.Tensor."

# By the names that torch gives them in the graphs that it prints.
DTYPES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "c128": "complex128",
    "c64": "complex64",
    "i64": "int64",
    "i32": "int32",
    "i16": "int16",
    "i8": "int8",
    "u8": "uint8",
    "bool": "bool",
}

# Stored names become scripts, so a row can name nothing but torch's arithmetic.
_NAMESPACE = r"torch(\.(Tensor|linalg|fft|special|sparse|nn\.(functional|init|utils|utils\.rnn)))?"
_OPERATOR = (
    r"__([ri]?(add|sub|mul|div|truediv|floordiv|mod|pow|matmul|and|or|xor|lshift|rshift)"
    r"|eq|ne|lt|le|gt|ge|neg|invert|getitem|setitem)__"
)
_FUNCTION = re.compile(rf"{_NAMESPACE}\.([a-z]\w*|{_OPERATOR})|torch\.optim\.[A-Z]\w*\.step", re.A)
_NO_ARITHMETIC = re.compile(r"\.(save|load|from_file|compile|manual_seed|(set|use)_\w*)$")


class BadRow(Exception):
    """Says what is wrong with it."""


def is_public_function(name: str) -> bool:
    return bool(_FUNCTION.fullmatch(name)) and not _NO_ARITHMETIC.search(name)


def is_differentiable(dtype: str) -> bool:
    return "float" in dtype or "complex" in dtype


def strides_in_order(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """Of a tensor whose dimensions lie in memory in this order, the outermost first."""
    strides, step = [0] * len(shape), 1
    for dimension in reversed(order):
        strides[dimension] = step
        step *= shape[dimension]
    return tuple(strides)
