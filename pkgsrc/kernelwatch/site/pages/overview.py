"""One picture of a history: operations down, releases across, each against the one before."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

from kernelwatch.analysis import upgrades
from kernelwatch.analysis.upgrades import Difference, Effect
from kernelwatch.reporting.text import times
from kernelwatch.results import provenance_diff
from kernelwatch.results.quantities import Quantity
from kernelwatch.site import names
from kernelwatch.site.histories import History, Site

_MOST_ROWS = 14
_MUCH = 2.0
_SIGNS = {Effect.NONE: "=", Effect.BROKEN: "✕", Effect.WORKING: "✓", Effect.APART: "?"}
_STYLES = {Effect.SLOWER: "slower", Effect.FASTER: "faster", Effect.BROKEN: "broken"}


@dataclass(frozen=True)
class Square:
    text: str
    style: str
    link: str
    title: str
    aside: str  # the release that it is held against, if not the one before; or what else differs


@dataclass(frozen=True)
class Overview:
    releases: list[str]
    leading: list[tuple[str, list[Square | None]]]
    others: list[tuple[str, list[Square | None]]]


def build(site: Site, history: History) -> Overview | None:
    """A row for each operation, by its case with the most releases, and of those the slowest."""
    by_series: dict[object, list[Difference]] = defaultdict(list)
    for one in site.differences:
        is_steady = one.series.benchmark.endswith(("track_time", "forward_backward_time"))
        is_time = Quantity.of(one.series.unit) is Quantity.TIME
        if history.holds(one.series) and is_time and is_steady:
            by_series[one.series.benchmark, one.series.params].append(one)
    rows: dict[str, list[Difference]] = {}
    for found in sorted(
        by_series.values(), key=lambda f: (-len(f), -(f[-1].after.cell.value or 0))
    ):
        series = found[0].series
        if not series.benchmark.startswith("dtypes.Ceiling"):
            rows.setdefault(names.topic_and_rest(site, series.benchmark, series.params)[0], found)
    if not rows:
        return None
    # What GNNs run comes first, and then what has moved most.
    ranked = sorted(rows, key=lambda topic: (not _is_central(rows[topic]), -_movement(rows[topic])))
    leading = set(ranked[:_MOST_ROWS]) | {topic for topic in rows if "torch.sparse.mm on" in topic}
    drawn = [(topic, _squares(history, rows[topic])) for topic in ranked]
    return Overview(
        [names.point(name).split()[-1] for name in history.points][1:],
        [row for row in drawn if row[0] in leading],
        [row for row in drawn if row[0] not in leading],
    )


def _is_central(found: list[Difference]) -> bool:
    return found[0].series.benchmark.startswith(("message_passing.", "spmm.Spmm"))


def _figure(one: Difference) -> float | None:
    moved = one.effect in (Effect.SLOWER, Effect.FASTER)
    return upgrades.figure(one.before.cell, one.after.cell, one.check) if moved else None


def _lone_helpers(one: Difference) -> str:
    origins = (side.cell.reading.provenance for side in (one.before, one.after))
    return provenance_diff.lone_helpers(*origins)


def _movement(found: list[Difference]) -> float:
    """A slowdown counts double, and what a helper's coming or going explains does not count."""
    sizes = [0 if _lone_helpers(one) else math.log(_figure(one) or 1) for one in found]
    return max(2 * max(sizes), -min(sizes))


def _squares(history: History, found: list[Difference]) -> list[Square | None]:
    by_release = {one.after.name: _square(history, one) for one in found}
    return [by_release.get(name) for name in history.points][1:]


def _square(history: History, one: Difference) -> Square:
    text, style = _SIGNS.get(one.effect, ""), _STYLES.get(one.effect, "same")
    if one.effect is Effect.NONE and not (one.check or one.after.cell.pairing):
        text = "~"
    if ratio := _figure(one):
        size = max(ratio, 1 / ratio)
        text = f"{'▲' if ratio > 1 else '▼'} {times(size)}"
        style += " much" if size >= _MUCH else ""
    link = names.case_link(history, one.series.benchmark, one.series.params, one.after.name)
    order, before = list(history.points), names.point(one.before.name)
    skips = order.index(one.after.name) - order.index(one.before.name) > 1
    aside = f"since {before.split()[-1]}" if skips and one.effect is not Effect.NONE else ""
    if ratio and (lone := _lone_helpers(one)):
        style, aside = "same", f"{aside} {lone}".strip()
    return Square(text, style, link, f"{one.effect} against {before}", aside)
