"""What has been measured of one case, and the rings that it makes."""

from __future__ import annotations

import dataclasses
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from kernelwatch.engine.cases import Case, Side, Target
from kernelwatch.measure.record import Outcome, Reading
from kernelwatch.results import provenance_diff, runs
from kernelwatch.results.runs import Ring

RoundReadings = dict[Side, Reading]
_OF_A_ROUND = ("busy", "series", "rivals")
_CRASHES = 2  # after which a side leaves; any other failure will come again


@dataclass(eq=False)
class CaseProgress:
    case: Case
    wanted: dict[Side, tuple[Target, ...]]  # the points in their order, and then the baselines
    rounds: dict[Target, list[RoundReadings]] = field(default_factory=lambda: defaultdict(list))
    # Of a time, from the process that compared the case's result with its reference.
    checked: dict[tuple[Target, Side], Reading] = field(default_factory=dict)
    workers: int = 0  # the number of their present set
    # For a change between two points: the workers that found it, and its rounds until they went.
    confirming: dict[tuple[Target, str, str], tuple[int, int]] = field(default_factory=dict)
    needs: dict[Side, tuple[int, float]] = field(default_factory=dict)  # bytes, and of the GPU
    heaps: dict[Side, int] = field(default_factory=dict)  # bytes by which each check grew its heap
    apart: int = 0  # 1 if it does not fit beside its rivals, and 2 if its sides do not fit together
    outgrows_kept_heap: bool = False  # on some side; then none keeps it, so that they stay alike
    seconds: float = 0.0  # of all its rounds
    last_seconds: float = 0.0
    outputs: dict[Side, str] = field(default_factory=dict)

    @property
    def targets(self) -> list[Target]:
        return list(dict.fromkeys(target for targets in self.wanted.values() for target in targets))

    @property
    def keeps_heap(self) -> bool:
        return self.case.is_built_in and not self.case.needs_cuda and not self.outgrows_kept_heap

    @property
    def usual_heap(self) -> int:
        """One size for all sides, so that they stay alike."""
        return statistics.median_low(self.heaps.values() or [0])

    def takes_turns(self, target: Target) -> bool:
        return target.is_time and not (target.is_first_call and self.case.has_one_first_call)

    def live(self, target: Target) -> list[Side]:
        """The sides that can still give a number."""

        def has_left(side: Side) -> bool:
            gaps = [
                r[side].outcome for r in self.rounds[target] if side in r and r[side].value is None
            ]
            return len(gaps) >= _CRASHES or any(gap is not Outcome.CRASHED for gap in gaps)

        return [s for s, targets in self.wanted.items() if target in targets and not has_left(s)]

    def count(self, target: Target, *sides: Side) -> int:
        """The rounds in which all of these gave a number, and a time had company."""
        least = 2 if self.takes_turns(target) else 1
        numbers = ({s for s in one if one[s].value is not None} for one in self.rounds[target])
        return sum(len(found) >= least and found.issuperset(sides) for found in numbers)

    def rings(self, target: Target) -> Iterator[Ring]:
        """Rounds with the same working sides and methods make a ring. Each failure is its own."""
        empty = Ring(target.benchmark, self.case.params, target.version, target.unit, ())
        groups: dict[tuple[tuple[Side, ...], bool, object], list[RoundReadings]] = defaultdict(list)
        for one in self.rounds[target]:
            sides = tuple(sorted((s for s in one if one[s].value is not None), key=self._order))
            if len(sides) > self.takes_turns(target) and not sides[-1].is_baseline:
                is_busy = any(one[side].details.get("busy") for side in sides)
                methods = tuple(one[side].method for side in sides)
                groups[sides, is_busy, methods].append(one)
        for (sides, is_busy, _), found in groups.items():
            details = found[0][sides[0]].details
            company = (details["series"], details["rivals"]) if "rivals" in details else None
            stored = tuple(self._side(target, side, [one[side] for one in found]) for side in sides)
            yield dataclasses.replace(empty, sides=stored, busy=is_busy, company=company)
        paired = {side for sides, *_ in groups for side in sides}
        for (of, side), reading in self.checked.items():
            if of == target and side not in paired:
                alone = runs.side_of(side.name, [dataclasses.replace(reading, one_sample=True)])
                yield dataclasses.replace(empty, sides=(alone,))
        for side, reading in (pair for one in self.rounds[target] for pair in one.items()):
            if reading.value is None and not side.is_baseline:
                yield dataclasses.replace(empty, sides=(runs.side_of(side.name, [reading]),))

    def _order(self, side: Side) -> tuple[bool, int]:
        return not side.is_baseline, list(self.wanted).index(side)

    def _side(self, target: Target, side: Side, readings: list[Reading]) -> runs.StoredSide:
        first, checked = readings[0], self.checked.get((target, side), readings[0])
        details = {
            k: v for k, v in {**checked.details, **first.details}.items() if k not in _OF_A_ROUND
        }
        if any(reading.details.get("throttled") for reading in readings):
            details["throttled"] = True
        if side.is_baseline:
            details = {}
        first = dataclasses.replace(
            first,
            method=first.method or checked.method,
            details=details,
            provenance=checked.provenance,
        )
        return runs.side_of(
            side.name, [first, *readings[1:]], fingerprint(first) * side.is_baseline
        )


def fingerprint(reading: Reading) -> str:
    method = {"method": reading.method} if reading.method else {}
    return provenance_diff.fingerprint({**reading.provenance, **method})
