"""Whether two runs of a step came to the same thing."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from tunedops.batches.refusal import NotCapturable

# Errors of rounding move a few activations across the kink of a ReLU, which a gradient shows.
_GRADIENT_FACTOR = 30
_LOOSEST = 0.5


class StepOutcome(NamedTuple):
    """Each value has a name for the user."""

    values: list[tuple[str, Any]]
    gradients: list[tuple[str, Tensor]]


def check_same(expected: StepOutcome, found: StepOutcome, *, is_coarse: bool, cause: str) -> None:
    """`is_coarse` if products are rounded to fewer bits than their tensors have."""
    for own, others in zip(expected, found):
        if [name for name, _ in own] != [name for name, _ in others]:
            raise NotCapturable(f"{cause} changes which results it has")
    for (name, ours), (_, theirs) in zip(expected.values, found.values):
        if not isinstance(ours, Tensor) or not isinstance(theirs, Tensor):
            is_same = type(ours) is type(theirs) and ours == theirs
        else:
            is_same = _is_close(ours, theirs, _tolerance(ours, is_coarse), floor=1e-3)
        if not is_same:
            raise NotCapturable(f"{cause} changes {name}")
    # A gradient that ought to be 0, as of a bias before batch norm, is nothing but rounding.
    largest = max((_norm(gradient) for _, gradient in expected.gradients), default=0.0)
    for (name, ours), (_, theirs) in zip(expected.gradients, found.gradients):
        tolerance = min(_GRADIENT_FACTOR * _tolerance(ours, is_coarse), _LOOSEST)
        if not _is_close(ours, theirs, tolerance, floor=largest / 100):
            raise NotCapturable(f"{cause} changes the gradient of {name}")


def _tolerance(tensor: Tensor, is_coarse: bool) -> float:
    if tensor.dtype == torch.float64:
        return 1e-6
    if is_coarse or tensor.element_size() < 4:
        return 5e-2
    return 1e-3


def _norm(tensor: Tensor) -> float:
    return float(tensor.detach().double().nan_to_num(0, 0, 0).norm())


def _is_close(expected: Tensor, found: Tensor, tolerance: float, floor: float) -> bool:
    if expected.shape != found.shape or expected.dtype != found.dtype:
        return False
    if not torch.equal(expected.isfinite(), found.isfinite()):
        return False
    error = _norm(expected.double() - found.double())
    return error <= tolerance * max(_norm(expected), floor)
