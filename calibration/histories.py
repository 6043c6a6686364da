"""Our step detector and asv's, on the same series."""

from __future__ import annotations

import itertools
import json
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from asv import step_detect

from calibration import programs
from kernelwatch.analysis import change_points, series
from kernelwatch.analysis.history import all_points
from kernelwatch.results import axes, store

_FACTOR, _NOISE = 1.05, 0.03
_OUTLIERS = (0.8, 1.2, 1.5, 3)
_NEAR = 2  # points by which two detectors may place one step apart

Detector = Callable[[Sequence[float]], list[int]]  # gives the first point after each rise


def _our_rises(values: Sequence[float]) -> list[int]:
    levels = change_points.levels(values, _FACTOR)
    return [new.first for old, new in itertools.pairwise(levels) if new.value > old.value]


def _asvs_rises(values: Sequence[float]) -> list[int]:
    """As on its Regressions page, which lists only those that still stand."""
    _, _, jumps = step_detect.detect_regressions(step_detect.detect_steps(values), _FACTOR - 1)
    return [first_after for _, first_after, *_ in jumps or []]


@dataclass(frozen=True)
class SeriesKind:
    name: str
    length: int
    final_step: float = 1.0  # a factor on the newest point
    has_outlier: bool = False

    def draw(self, random: np.random.Generator) -> list[float]:
        values = random.normal(1, _NOISE, self.length)
        values[-1] *= self.final_step
        if self.has_outlier:
            values[random.integers(1, self.length - 1)] *= random.choice(_OUTLIERS)
        return list(values)

    def is_flagged(self, values: Sequence[float], detector: Detector) -> bool:
        """A true step must be found in its place. In other series, any rise is a false alarm."""
        if self.final_step > 1:
            return self.length - 1 in detector(values)
        return bool(detector(values))


_KINDS = [
    SeriesKind("a 20% step at the newest of 11 points", 11, final_step=1.2),
    SeriesKind("flat, 11 points", 11),
    SeriesKind("a lone outlier in 11 points", 11, has_outlier=True),
    SeriesKind("flat, 100 points", 100),
    SeriesKind("a lone outlier in 100 points", 100, has_outlier=True),
]


def compare_on_synthetic_series(count: int) -> None:
    random = np.random.default_rng(2026)
    print("| series | kernelwatch | asv |\n|---|---|---|")
    for kind in _KINDS:
        drawn = [kind.draw(random) for _ in range(count)]
        ours = sum(kind.is_flagged(values, _our_rises) for values in drawn) / count
        asvs = sum(kind.is_flagged(values, _asvs_rises) for values in drawn) / count
        print(f"| {kind.name} | {ours:.2%} | {asvs:.2%} |", flush=True)


def compare_on_real_history(results: Path) -> None:
    command = [programs.installed("kernelwatch"), "regressions", "--json", "--results"]
    start = time.perf_counter()
    listed = json.loads(subprocess.check_output([*command, results]))
    print(f"kernelwatch regressions took {time.perf_counter() - start:.1f} s")

    stored = [point for point in all_points(results) if not series.is_broken_build(point)]
    tally: Counter[str] = Counter()
    for one in series.collect(stored, axes.by_date, store.definitions(results)):
        tally.update(_who_found_each_rise(one, listed))
    for finder, count in sorted(tally.items()):
        print(f"{finder}: {count}")


def _who_found_each_rise(one: series.Series, listed: list[dict[str, Any]]) -> list[str]:
    """`listed` is what `kernelwatch regressions --json` prints."""
    values = {s.name: s.cell.value for s in one.samples if s.cell.value is not None}
    identity = [one.benchmark, list(one.params), one.environment]
    ours = {}
    for row in listed:
        if row["ratio"] and [row["benchmark"], row["params"], row["environment"]] == identity:
            ours[list(values).index(row["after"])] = row
    asvs = _asvs_rises(list(values.values()))

    finders = []
    for place in asvs:
        if _is_near(place, ours):
            finders.append("both")
        else:
            finders.append("asv alone")
            print(f"asv alone: {one.name} at {place} of {len(values)}; ours at {sorted(ours)}")
    for place, row in ours.items():
        if not _is_near(place, asvs):
            finders.append(f"kernelwatch alone, {_present_state(row)}")
    return finders


def _is_near(place: int, others: Iterable[int]) -> bool:
    return any(abs(place - other) <= _NEAR for other in others)


def _present_state(row: dict[str, Any]) -> str:
    if row["fixed_in"]:
        return "since fixed"
    return "standing, under 10%" if row["ratio"] < 1.1 else "standing, over 10%"
