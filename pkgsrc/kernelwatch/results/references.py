"""One reference time for each case on each machine, whoever measured its points and when.

Each paired time holds the reference that it was multiplied by, so no file is shared between points
and two clones merge without a conflict. Where their references differ, the times are rescaled.
"""

from __future__ import annotations

import dataclasses
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from kernelwatch.results import points
from kernelwatch.results.pairings import Pairing
from kernelwatch.results.points import Params, Point
from kernelwatch.system import commands

Key = tuple[str, str, str | None, Params]  # a machine, a benchmark, its version, and a case
_ENOUGH_VISITS, _FAR_OFF = 3, 1.5


def careful(baseline_times: Sequence[float]) -> float:
    """Of one visit. Other work only ever adds to a time, so this is the lower quartile."""
    return sorted(baseline_times)[len(baseline_times) // 4]


def by_case(stored: Iterable[Point]) -> dict[Key, list[Pairing]]:
    found = defaultdict(list)
    for point in stored:
        for name, params, cell in point.cells():
            if cell.pairing:
                found[point.machine, name, point.tables[name].version, params].append(cell.pairing)
    return found


def adopt(new: Pairing, known: Sequence[Pairing]) -> Pairing:
    """On the reference that the case already has, unless only a busy machine gave that."""
    scales = _scales([*known, new], settled=known)
    reference, scale = scales[new.fingerprint]
    if not new.busy and all(old.busy for old in known if old.scale == scale):
        return new
    return dataclasses.replace(new, reference=reference, scale=scale)


def settle(stored: Sequence[Point]) -> list[Point]:
    """Bring each case's times onto one reference, in place. Return the points that changed."""
    scales = {key: _scales(found, found) for key, found in by_case(stored).items()}
    return [point for point in stored if scales and _rescale(point, scales)]


def settle_files(stored: Sequence[Point], results: Path) -> None:
    """The caller holds the results' lock."""
    if changed := settle(stored):
        for point in changed:
            points.write(point, results)
        commands.announce(
            f"rescaled times in {len(changed)} result files to their machine's reference times."
            " The ratios are unchanged; commit the files."
        )


def align(offered: Sequence[Point], stored: Sequence[Point]) -> None:
    """Bring a node's times onto the references of the stored ones, in place."""
    known = by_case(stored)
    scales = {
        key: {
            new.fingerprint: (one.reference, one.scale)
            for new in found
            for one in [adopt(new, known[key])]
        }
        for key, found in by_case(offered).items()
    }
    for point in offered:
        _rescale(point, scales)


def _rescale(point: Point, scales: dict[Key, dict[str, tuple[float, str]]]) -> bool:
    changed = False
    for name, table in point.tables.items():
        for params, cell in table.cells.items():
            if old := cell.pairing:
                reference, scale = scales[point.machine, name, table.version, params][
                    old.fingerprint
                ]
                if (reference, scale) != (old.reference, old.scale):
                    new = dataclasses.replace(old, reference=reference, scale=scale)
                    table.cells[params], changed = cell.with_pairing(new), True
    return changed


def _scales(
    everything: Sequence[Pairing], settled: Sequence[Pairing]
) -> dict[str, tuple[float, str]]:
    """For each baseline, its reference time and scale. Bridged ones follow the earliest of them."""
    links: dict[str, dict[str, float]] = defaultdict(dict)
    bridges = sorted((p.fingerprint, b.fingerprint, b.ratio) for p in everything for b in p.bridges)
    for later, earlier, ratio in bridges:
        links[earlier][later], links[later][earlier] = ratio, 1 / ratio
    visits: dict[str, list[Pairing]] = defaultdict(list)
    for pairing in settled:
        visits[pairing.fingerprint].append(pairing)
    followers = {later for later, earlier, _ in bridges if earlier in visits}
    roots = sorted(visits, key=lambda name: (name in followers, name))
    found: dict[str, tuple[float, str]] = {}

    def spread(name: str, reference: float, scale: str) -> None:
        if name not in found:
            found[name] = (reference, scale)
            for other, ratio in links[name].items():
                spread(other, reference * ratio, scale)

    for name in roots:
        spread(name, _reference(visits[name]), name)
    for pairing in everything:
        spread(pairing.fingerprint, pairing.reference, pairing.fingerprint)
    return found


def _reference(visits: Sequence[Pairing]) -> float:
    """The one that most visits use. It stays, unless several show it to be far off."""
    visits = [visit for visit in visits if not visit.busy] or visits
    counts = Counter(visit.reference for visit in visits)
    reference = min(counts, key=lambda value: (-counts[value], value))
    usual = statistics.median(careful(visit.baseline_times) for visit in visits)
    far_off = not 1 / _FAR_OFF < reference / usual < _FAR_OFF
    return usual if far_off and len(visits) >= _ENOUGH_VISITS else reference
