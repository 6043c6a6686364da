"""What `asv run` and `asv compare` print: reasons and confounders, and no rows of `n/a`."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from asv import util
from asv.console import log
from asv.repo import NoSuchNameError, get_repo

from kernelwatch.asv_plugin import recording
from kernelwatch.measure import hardware
from kernelwatch.measure.record import Reading
from kernelwatch.results import points, provenance_diff


def log_result(
    stock: Callable[..., Any], results: Any, benchmark: Any, show_stderr: bool = False
) -> None:
    name, grid = benchmark["name"], benchmark["params"]
    readings = (recording.readings_of(results) or {}).get(name)
    if not readings:
        stock(results, benchmark, show_stderr=show_stderr)
        return
    cases, values = list(itertools.product(*grid)), results.get_result_value(name, grid)
    skips: Counter[str] = Counter()
    rows = []
    for index, reading in readings.items():
        gap = f"{reading.outcome.value}: {reading.reason}"
        if reading.outcome.skipped:
            skips[gap] += 1
            continue
        text = _number(values[index], reading, benchmark["unit"]) or gap
        rows.append((" ".join(points.plain(cases[index])), text))
    width = max((len(case) for case, _ in rows), default=0)
    lines = [f"{case:{width}}  {text}" for case, text in rows]
    lines += [f"{count} skipped, {gap}" for gap, count in skips.items()]
    log.add_padded("failed" if results.errcode.get(name) else "ok")
    log.info("\n".join(lines), color="default")
    if show_stderr and results.stderr.get(name):
        with log.indent():
            log.error(results.stderr[name])


def _number(stored: float | None, reading: Reading, unit: str) -> str | None:
    def show(value: float) -> str:
        return str(util.human_value(float(f"{value:.3g}"), unit))

    if stored is None:
        return None
    if reading.value is not None and reading.value < reading.floor:
        return f"{show(reading.value)} (stored as the floor, {show(stored)})"
    return show(stored)


def unroll(stock: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    # asv shows a case that only one side has as n/a on the other.
    return (row for row in stock(*arguments) if row[1] is None or not math.isnan(row[1]))


def compare_points(
    stock: Callable[..., Any], conf: Any, hash_1: str, hash_2: str, **options: Any
) -> Any:
    repo = get_repo(conf)
    before, after = (_stored(conf, repo, name) for name in (hash_1, hash_2))
    having_both = sorted(before.keys() & after.keys())
    if not options.get("machine"):
        if not having_both:
            have = [
                f"{name} has results on {', '.join(found) or 'no machine'}"
                for name, found in ((hash_1, before), (hash_2, after))
            ]
            raise util.UserError(f"{'; '.join(have)}. Measure both with `asv run`.")
        own, results = hardware.detect().name, Path(conf.results_dir)
        options["machine"] = max(
            having_both, key=lambda name: (name == own, len(list((results / name).iterdir())))
        )
    machine = options["machine"]
    result = stock(conf, hash_1, hash_2, **options)
    print(f"\nMeasured on {machine}.")
    if others := [name for name in having_both if name != machine]:
        print(f"--machine chooses another that has both: {', '.join(others)}")
    if machine in having_both:
        old, new = before[machine], after[machine]
        on_releases = all(repo.releases.find(point.id) for point in (old, new))
        for change in provenance_diff.confounders(old, new, on_release_axis=on_releases):
            print(f"Also changed between the two: {change}")
    return result


def _stored(conf: Any, repo: Any, name: str) -> dict[str, points.Point]:
    """A commit's or release's results, by machine."""
    try:
        name = repo.get_hash_from_name(name)
    except NoSuchNameError:
        if not name.isalnum():
            return {}
    paths = sorted(Path(conf.results_dir).glob(f"*/{name[:8]}*-*.json"))
    return {path.parent.name: points.read(path) for path in paths}
