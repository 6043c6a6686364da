"""Comparing a whole output with its float64 reference."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Iterator

import torch

from kernelwatch.measure import metrics
from kernelwatch.measure.record import NoNumber, Outcome, Reading

# Below its dtype's floor, a relative error is rounding noise and its changes mean nothing.
FLOORS = {torch.float64: 1e-14, torch.float32: 1e-6, torch.float16: 1e-3, torch.bfloat16: 8e-3}

_CHUNK = 2**22


@dataclass(frozen=True)
class Error:
    relative: float  # ‖actual − expected‖ / ‖expected‖
    mean_squared: float
    worst: float  # the largest difference over the largest expected magnitude
    power: float = 1.0  # the mean square of the expected values
    floor: float = 0.0  # for a call whose noise lies above the floor of its dtype

    def reading(self, dtype: torch.dtype) -> Reading:
        return Reading(self.relative, floor=max(FLOORS.get(dtype, 0.0), self.floor))

    def readings(self, dtype: torch.dtype) -> Iterator[tuple[str, Reading]]:
        relative = self.reading(dtype)
        squared = Reading(self.mean_squared, floor=relative.floor**2 * self.power)
        yield from zip(metrics.names(*metrics.ERRORS), (relative, squared))

    def require_within(self, limit: float, what: str) -> None:
        """Both overall and in every single element."""
        if max(self.relative, self.worst) > limit:
            allowed = f"{_percent(limit)} is allowed" if limit else "it must be exact"
            raise NoNumber(
                Outcome.WRONG,
                f"{what} is {_percent(self.relative)} off"
                f" ({_percent(self.worst)} in its worst element), where {allowed}",
            )


def _percent(share: float) -> str:
    return f"{share:,.0%}" if share >= 0.1 else f"{100 * share:.2g}%"


def compare(actual: torch.Tensor, expected: torch.Tensor) -> Error:
    """Chunked, so that a large output needs no float64 copy of itself."""
    if not expected.numel():
        return Error(relative=0.0, mean_squared=0.0, worst=0.0, power=0.0)
    difference = magnitude = largest_difference = largest = 0.0
    chunks = (tensor.detach().reshape(-1).split(_CHUNK) for tensor in (actual, expected))
    for got, want in zip(*chunks):
        want = want.double()
        delta = got.to(want.device).double() - want
        difference += float(delta.dot(delta))
        magnitude += float(want.dot(want))
        largest_difference = max(largest_difference, float(delta.abs().max()))
        largest = max(largest, float(want.abs().max()))
    return Error(
        relative=math.sqrt(difference / (magnitude or 1)),
        mean_squared=difference / expected.numel(),
        worst=largest_difference / (largest or 1),
        power=magnitude / expected.numel(),
    )


def finite_error(what: str, actual: torch.Tensor | None, expected: torch.Tensor) -> Error:
    """The error of an output that has one: it is there, of the right shape, and finite."""
    if actual is None or actual.shape != expected.shape:
        found = "missing" if actual is None else f"of shape {tuple(actual.shape)}"
        raise NoNumber(Outcome.WRONG, f"{what} is {found}; expected {tuple(expected.shape)}")
    error = compare(actual, expected)
    if math.isinf(error.relative):
        raise NoNumber(Outcome.OVERFLOW, f"{what} is infinite in {actual.dtype}")
    if math.isnan(error.relative):
        raise NoNumber(Outcome.WRONG, f"{what} holds NaN")
    return error


def verify(what: str, actual: torch.Tensor | None, expected: torch.Tensor, limit: float) -> Error:
    error = finite_error(what, actual, expected)
    error.require_within(limit, what)
    return error
