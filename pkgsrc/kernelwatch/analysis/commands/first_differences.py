"""The first call whose numbers differ although its inputs agree, from both sides' logs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernelwatch.analysis.commands.results import value_tolerance
from kernelwatch.results.causes import Deviation, FirstDifference
from kernelwatch.watcher.messages import LoggedCall, LoggedTensor, Precision

_GROWTH = 10  # on its inputs' distance, which a sound call may hand on
_CANCELLED = 0.01  # of its smallest input; a result that should be zero holds nothing but rounding


@dataclass(frozen=True)
class _Gap:
    """Between one tensor's two sides."""

    deviation: Deviation
    distance: float  # relative
    tolerance: float

    @property
    def is_rounding(self) -> bool:
        return self.distance <= self.tolerance


def first_difference(
    before: Sequence[LoggedCall], after: Sequence[LoggedCall]
) -> FirstDifference | None:
    handed_on = None
    for old, new in _pairs(before, after):
        sizes = [_size(one) for one in old.inputs if one.precision is not None and _size(one)]
        floor = _CANCELLED * min(sizes, default=0)
        shared = sorted(old.outputs.keys() & new.outputs.keys())
        gaps = (_gap(old.outputs[place], new.outputs[place], floor) for place in shared)
        widest = max((one for one in gaps if not one.is_rounding), key=_distance, default=None)
        if widest is None:
            continue
        inputs = [_gap(*pair, 0) for pair in zip(old.inputs, new.inputs, strict=False)]
        if not _are_called_alike(old, new) or not all(gap.is_rounding for gap in inputs):
            if _begins_nan(widest, new):
                return _difference(new, widest, inputs_agree=False)
            handed_on = handed_on or _difference(new, widest, inputs_agree=False)
        elif _is_own_doing(widest, inputs):
            return _difference(new, widest, inputs_agree=True)
    return handed_on


def _pairs(
    before: Sequence[LoggedCall], after: Sequence[LoggedCall]
) -> Iterator[tuple[LoggedCall, LoggedCall]]:
    """In the later side's order. A call that only one side makes is left out."""
    earlier = {(one.key, one.is_backward): one for one in before}
    for new in after:
        if old := earlier.get((new.key, new.is_backward)):
            yield old, new


def _are_called_alike(old: LoggedCall, new: LoggedCall) -> bool:
    if len(old.inputs) != len(new.inputs) or old.random_state != new.random_state:
        return False
    if not old.call or not new.call:
        return True
    return old.call.literals() == new.call.literals()


def _begins_nan(gap: _Gap, call: LoggedCall) -> bool:
    """Late in a run no inputs agree any more, and yet one call is the first to give NaN."""
    has_sound_inputs = not any(one.summary.not_finite for one in call.inputs)
    return gap.deviation is Deviation.NOT_FINITE and has_sound_inputs and bool(call.inputs)


def _is_own_doing(output: _Gap, inputs: Sequence[_Gap]) -> bool:
    """The least rounding can move an index or a mask, so those need the very same inputs."""
    handed = max(map(_distance, inputs), default=0)
    if not output.tolerance:
        return not handed
    return output.distance > _GROWTH * handed


def _gap(old: LoggedTensor, new: LoggedTensor, floor: float) -> _Gap:
    tolerance = 0.0
    if old.precision is not None:
        tolerance = value_tolerance(old.precision)
    elif new.precision is not None:
        tolerance = value_tolerance(Precision.FLOAT32)
    if old.summary.shape != new.summary.shape:
        return _Gap(Deviation.SHAPE, 1.0, tolerance)
    if new.summary.not_finite > old.summary.not_finite:
        return _Gap(Deviation.NOT_FINITE, 1.0, tolerance)
    size = max(_size(old), _size(new), floor)
    apart = math.hypot(
        *(a - b for a, b in zip(old.summary.sketch, new.summary.sketch, strict=False))
    )
    return _Gap(Deviation.VALUES, apart / size if size else 0.0, tolerance)


def _difference(call: LoggedCall, gap: _Gap, *, inputs_agree: bool) -> FirstDifference:
    site, distance = call.site, float(f"{gap.distance:.2g}")
    return FirstDifference(
        site.function,
        site.line,
        site.module,
        call.is_backward,
        inputs_agree,
        gap.deviation,
        distance,
        call.call,
    )


def _distance(gap: _Gap) -> float:
    return gap.distance


def _size(tensor: LoggedTensor) -> float:
    return math.hypot(*tensor.summary.sketch)
