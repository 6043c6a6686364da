"""Our step detector and asv's, on the same series."""

from __future__ import annotations

import itertools
import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from asv import step_detect

from kernelwatch.analysis import change_points, series
from kernelwatch.analysis.history import all_points
from kernelwatch.results import axes, store

_FACTOR, _NOISE = 1.05, 0.03
_NEAR = 2  # points by which two detectors may place one step apart


def _ours(values: Sequence[float]) -> list[int]:
    """The first point after each rise."""
    levels = change_points.levels(values, _FACTOR)
    return [new.first for old, new in itertools.pairwise(levels) if new.value > old.value]


def _asvs(values: Sequence[float]) -> list[int]:
    """As on its Regressions page, which lists only those that still stand."""
    found = step_detect.detect_regressions(step_detect.detect_steps(values), _FACTOR - 1)[2]
    return [jump[1] for jump in found or ()]


def synthetic(count: int) -> None:
    random = np.random.default_rng(2026)

    def scaled(length: int, where: Callable[[], int], factors: Sequence[float]) -> list[float]:
        values = random.normal(1, _NOISE, length)
        values[where()] *= random.choice(factors)
        return list(values)

    kinds: dict[str, Callable[[], list[float]]] = {
        "a 20% step at the newest of 11 points": lambda: scaled(11, lambda: -1, [1.2]),
    }
    for size in (11, 100):
        kinds[f"flat, {size} points"] = lambda n=size: scaled(n, lambda: 0, [1])  # type: ignore[misc]
        kinds[f"a lone outlier in {size} points"] = lambda n=size: scaled(  # type: ignore[misc]
            n, lambda: int(random.integers(1, n - 1)), [0.8, 1.2, 1.5, 3]
        )
    print("| series | kernelwatch | asv |\n|---|---|---|")
    for name, draw in kinds.items():
        drawn = [draw() for _ in range(count)]
        rates = [
            np.mean([10 in detect(v) if "step" in name else bool(detect(v)) for v in drawn])
            for detect in (_ours, _asvs)
        ]
        print(f"| {name} | {rates[0]:.2%} | {rates[1]:.2%} |", flush=True)


def real(results: Path) -> None:
    command = [
        str(Path(sys.executable).with_name("kernelwatch")),
        "regressions",
        "--json",
        "--results",
    ]
    start = time.perf_counter()
    listed = json.loads(subprocess.check_output([*command, results]))
    print(f"kernelwatch regressions took {time.perf_counter() - start:.1f} s")

    stored = [point for point in all_points(results) if not series.is_broken_build(point)]
    tally: Counter[str] = Counter()
    for one in series.collect(stored, axes.by_date, store.definitions(results)):
        numbers = {s.name: s.cell.value for s in one.samples if s.cell.value is not None}
        identity = [one.benchmark, list(one.params), one.environment]
        ours = {
            list(numbers).index(row["after"]): row
            for row in listed
            if row["ratio"] and [row["benchmark"], row["params"], row["environment"]] == identity
        }
        theirs = _asvs(list(numbers.values()))
        for at in theirs:
            distance = min((abs(at - other) for other in ours), default=len(numbers))
            tally["both" if distance <= _NEAR else "asv alone"] += 1
            if distance > _NEAR:
                print(f"asv alone: {one.name} at {at} of {len(numbers)}; ours at {sorted(ours)}")
        for at, row in ours.items():
            if all(abs(at - other) > _NEAR for other in theirs):
                size = "under" if row["ratio"] < 1.1 else "over"
                state = "since fixed" if row["fixed_in"] else f"standing, {size} 10%"
                tally[f"kernelwatch alone, {state}"] += 1
    for name, found in sorted(tally.items()):
        print(f"{name}: {found}")
