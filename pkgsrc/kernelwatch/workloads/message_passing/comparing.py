"""Comparing what one of `calls.py` returns with what its NumPy reference does."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
import torch
from torch import Tensor

from kernelwatch.measure import accuracy


def largest_error(parts: Sequence[Tensor], expected: Sequence[Any]) -> accuracy.Error:
    """Among the parts of a result, of which those that are indices must be exact."""
    errors = [
        accuracy.finite_error("the result", part, torch.from_numpy(np.asarray(wanted)))
        for part, wanted in zip(parts, expected)
    ]
    _require_exact_indices(parts, errors)
    return max(errors, key=lambda error: max(error.relative, error.worst))


def _require_exact_indices(parts: Sequence[Tensor], errors: Sequence[accuracy.Error]) -> None:
    for part, error in zip(parts, errors):
        if not part.is_floating_point():
            error.require_within(0, "an index")


def as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def as_array(value: Any) -> Any:
    """A dense tensor for NumPy, in float64 unless it holds indices. Anything else as it is."""
    if not isinstance(value, Tensor) or value.layout != torch.strided:
        return value
    tensor = value.detach().cpu()
    if tensor.is_floating_point():
        tensor = tensor.double()
    return tensor.numpy()
