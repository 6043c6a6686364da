"""From all the rings of one case on one machine to the one figure that each point shows.

Nothing stored is ever overwritten, so a point may have many numbers and failures for one case.
They become one cell in three steps:

1. `measurements.py` groups a point's sides that were measured in the same way.
2. Each group gets a figure. For a time that took turns with others, it comes from the fit of all
   the case's ratios in `fits/`. For any other number it is the median of the readings.
3. The most trustworthy group leads, and the others are kept beside it. A failure leads only where
   it cannot be an accident.
"""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Container, Sequence
from typing import NamedTuple

from kernelwatch.analysis import ratios
from kernelwatch.analysis.fits.pairings import CaseFit
from kernelwatch.analysis.measurements import (
    FailedTry,
    Measurement,
    SortedSides,
    is_long_run,
)
from kernelwatch.measure.record import Outcome, Reading
from kernelwatch.results.points import UNKNOWN_METHOD, Cell, RingProfile
from kernelwatch.results.quantities import Quantity
from kernelwatch.results.runs import Ring, Samples

RANKS = "ranks"  # a detail of a collective: each rank's own figure
_CRASHES_THAT_COUNT = 2  # in a row, to outweigh earlier numbers


class _CandidateCell(NamedTuple):
    cell: Cell
    newest: int  # the position of its last ring among those of the case


def fit_rings(
    rings: Sequence[Ring], unit: str, only: Container[str] | None = None
) -> dict[str, Cell]:
    """The cell of each point, or of `only` some. The rings are of one version, oldest first."""
    if only is not None and Quantity.from_unit(unit).repeatable:  # other points do not bear on it
        rings = [ring for ring in rings if any(side.point in only for side in ring.sides)]
    sides = SortedSides(rings, unit)
    fit = CaseFit(sides.paired_rings) if sides.paired_rings else None
    cells = {}
    for point in dict.fromkeys([*sides.measurements, *sides.failures]):
        if only is not None and point not in only:
            continue
        profiles = tuple(sides.profiles.get(point, ()))
        candidates = [
            _CandidateCell(_cell_for(measurement, fit, profiles), measurement.newest)
            for measurement in sides.measurements.get(point, ())
        ]
        cells[point] = _leading_cell(candidates, sides.failures.get(point, ()))
    return cells


# The cell of one measurement.


def _cell_for(
    measurement: Measurement, fit: CaseFit | None, profiles: tuple[RingProfile, ...]
) -> Cell:
    pairing = fit.pairing(measurement) if fit else None
    if not fit or not pairing:
        return _unpaired_cell(measurement, profiles)
    rounds = measurement.distinct_rounds()
    long_run = is_long_run(measurement.sides[-1].reading)
    seconds = pairing.seconds
    reading = _joint_reading(measurement, seconds, one_sample=False)
    way_measured = fit.network_name(measurement)
    if measurement.method:
        way_measured += f", {measurement.method}"
    return Cell(
        value=_at_least_the_floor(seconds, reading),
        reading=reading,
        values=tuple([ratios.level(turns, long_run=long_run) for turns in rounds]),
        way_measured=way_measured,
        pairing=pairing,
        profiles=profiles,
        growth=_median_growth(rounds) if long_run else 1.0,
        is_screened=measurement.is_screened,
    )


def _unpaired_cell(measurement: Measurement, profiles: tuple[RingProfile, ...]) -> Cell:
    sides = measurement.trusted_sides()
    values = [statistics.median(turns) for side in sides for turns in side.rounds]
    median = statistics.median(values)
    reading = _joint_reading(measurement, median, one_sample=measurement.is_one_sample)
    return Cell(
        value=_at_least_the_floor(median, reading),
        reading=reading,
        values=tuple(values),
        way_measured=measurement.method,
        profiles=profiles,
        is_screened=measurement.is_screened,
    )


def _at_least_the_floor(value: float, reading: Reading) -> float:
    """A count has no floor, and may be negative."""
    return max(value, reading.floor) if reading.floor else value


def _median_growth(rounds: Sequence[Samples]) -> float:
    growths = [growth for turns in rounds for growth in ratios.growths(turns)]
    return statistics.median(growths) if growths else 1.0


def _joint_reading(measurement: Measurement, value: float, *, one_sample: bool) -> Reading:
    """It has the details of all of its sides, the newest winning."""
    details = {}
    for side in measurement.trusted_sides():
        details.update(side.reading.details)
    if RANKS in details:
        details[RANKS] = [share * value for share in _shares_of_ranks(measurement)]
    typical = _typical_reading(measurement)
    return dataclasses.replace(typical, value=value, details=details, one_sample=one_sample)


def _typical_reading(measurement: Measurement) -> Reading:
    """The newest that was taken beside a baseline, or else the newest.

    A check has no baseline. It may list the packages of all of its cases, and not just this one's.
    """
    newest_first = zip(reversed(measurement.rings), reversed(measurement.sides), strict=True)
    for ring, side in newest_first:
        if ring.sides[0].is_baseline:
            return side.reading
    return measurement.sides[-1].reading


def _shares_of_ranks(measurement: Measurement) -> list[float]:
    """Each rank's figure over that of the slowest rank of each call, in the same calls.

    A ring stores its ranks for the first round alone, at the machine's speed in that moment. The
    cell's value comes from all rounds, with that speed taken out, so only the shares carry over.
    """
    shares_by_ring = []
    for ring, side in zip(measurement.rings, measurement.sides, strict=True):
        ranks = side.reading.details.get(RANKS)
        if not ranks:
            continue
        slowest = max(ranks)
        if not ring.stated:  # such a ring has not kept the round that its ranks are from
            slowest = max(slowest, statistics.median(side.rounds[0]))
        shares_by_ring.append([rank / slowest if slowest else 0.0 for rank in ranks])
    return [statistics.median(of_a_rank) for of_a_rank in zip(*shares_by_ring, strict=False)]


# The cell that a point shows.


def _leading_cell(candidates: list[_CandidateCell], failures: Sequence[FailedTry]) -> Cell:
    if not candidates:
        return _cell_without_a_number([failure.reading for failure in failures])
    if len(candidates) == 1 and not failures:
        return candidates[0].cell

    careful = [one for one in candidates if not one.cell.one_sample]
    last_success = max(one.newest for one in careful or candidates)
    since = [failure.reading for failure in failures if failure.position >= last_success]
    failed = [reading for reading in since if not reading.outcome.skipped]
    if failed and (not careful or _is_no_accident(failed)):
        return _cell_without_a_number(failed)

    best, *others = [one.cell for one in sorted(candidates, key=_trust, reverse=True)]
    return dataclasses.replace(best, others=tuple(others), failed_too=failed[0] if failed else None)


def _cell_without_a_number(readings: Sequence[Reading]) -> Cell:
    """The newest failure says more than a later try that was skipped."""
    failed = [reading for reading in readings if not reading.outcome.skipped]
    shown = failed[-1] if failed else readings[-1]
    return Cell(None, shown, way_measured=shown.variant)


def _is_no_accident(failed: Sequence[Reading]) -> bool:
    """One crash, or a lack of memory or time, may be the machine's doing. A wrong result is not."""
    faults = [reading.outcome for reading in failed if reading.outcome.faulty]
    return len(faults) >= _CRASHES_THAT_COUNT or any(one is not Outcome.CRASHED for one in faults)


def _trust(candidate: _CandidateCell) -> tuple[bool, bool, bool, bool, int]:
    """The greater, the better. Each part counts only where those before it are equal."""
    cell = candidate.cell
    took_turns = cell.pairing is not None
    was_quiet = cell.pairing is not None and not cell.pairing.busy
    has_known_method = cell.reading.method != UNKNOWN_METHOD
    return not cell.one_sample, took_turns, was_quiet, has_known_method, candidate.newest
