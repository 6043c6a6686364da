"""One picture of a history: operations down, releases across, and the steps between them."""

from __future__ import annotations

import itertools
import string
from collections import defaultdict
from dataclasses import dataclass

from kernelwatch.analysis.series import Series
from kernelwatch.analysis.steps import Step
from kernelwatch.measure.metrics import metric_of
from kernelwatch.reporting import names, step_groups
from kernelwatch.reporting.text import times
from kernelwatch.results.points import is_minor
from kernelwatch.results.quantities import Quantity
from kernelwatch.results.verdicts import Verdict
from kernelwatch.site import links
from kernelwatch.site.histories import MachineHistory, Site

_MOST_ROWS = 14
_MUCH = 2.0
_SIGNS = {Verdict.BROKEN: "✕", Verdict.FIXED: "✓", Verdict.SLOWER: "▲", Verdict.FASTER: "▼"}
_STYLES = {Verdict.SLOWER: "slower", Verdict.FASTER: "faster", Verdict.BROKEN: "broken"}
_UNMARKED = {Verdict.INCONCLUSIVE: "~", Verdict.SAME: "=", Verdict.NOT_COMPARABLE: "?"}


@dataclass(frozen=True)
class Square:
    text: str
    style: str
    link: str
    title: str
    asides: list[str]  # the other kinds of step there, and where a step starts if not just before
    case: str = ""  # the metric and the graph or size of its step


@dataclass(frozen=True)
class OverviewRow:
    operation: str
    squares: list[Square | None]

    @property
    def cases(self) -> dict[str, str]:
        """Those that its squares show. If there are several, each has a letter."""
        shown = dict.fromkeys(square.case for square in self.squares if square and square.case)
        return dict(zip(shown, string.ascii_lowercase if len(shown) > 1 else [""], strict=False))


@dataclass(frozen=True)
class Overview:
    releases: list[str]
    leading: list[OverviewRow]
    others: list[OverviewRow]


def build(site: Site, history: MachineHistory) -> Overview | None:
    """A row for each operation. A square has the largest step of all its cases and metrics."""
    rows: dict[str, list[Series]] = defaultdict(list)
    for one in filter(history.holds, site.series):
        rows[site.topic_and_rest(one.benchmark, one.params)[0]].append(one)
    steps: dict[str, list[Step]] = defaultdict(list)
    for step in sorted(site.steps, key=step_groups.rank):
        if history.holds(step.series):
            steps[step_groups.topic_and_rest(step)[0]].append(step)
    drawn = {topic: _squares(site, history, rows[topic], steps[topic]) for topic in rows}
    # What GNNs run comes first, and then what has moved most.
    ranked = sorted(
        (topic for topic in rows if any(drawn[topic])),
        key=lambda topic: (not _is_central(rows[topic][0]), -_movement(steps[topic])),
    )
    if not ranked:
        return None
    leading = set(ranked[:_MOST_ROWS]) | {topic for topic in rows if "torch.sparse.mm on" in topic}
    return Overview(
        [names.point(name).split()[-1] for name in history.points][1:],
        [OverviewRow(topic, drawn[topic]) for topic in ranked if topic in leading],
        [OverviewRow(topic, drawn[topic]) for topic in ranked if topic not in leading],
    )


def _is_central(one: Series) -> bool:
    return one.benchmark.startswith(("message_passing.", "spmm.Spmm"))


def _movement(steps: list[Step]) -> float:
    """A slowdown counts double."""
    sizes = []
    for step in steps:
        if step.judged.ratio and step.series.unit == "seconds":
            sizes.append(2 * step.size if step.judged.verdict.is_worse else step.size)
    return max(sizes, default=0)


def _squares(
    site: Site, history: MachineHistory, rows: list[Series], steps: list[Step]
) -> list[Square | None]:
    unmarked: dict[str, list[tuple[Verdict, Series]]] = defaultdict(list)
    for one in rows:
        for before, after in itertools.pairwise(one.samples):
            is_steady = one.unit == "seconds" and not is_minor(one.benchmark)
            if is_steady and after.cell.value is not None:
                verdict = site.compare(one, before.cell, after.cell).verdict
                if verdict in _UNMARKED:
                    unmarked[after.name].append((verdict, one))
    squares: list[Square | None] = []
    for previous, name in itertools.pairwise(history.points):
        if here := [step for step in steps if step.after.name == name]:
            squares.append(_square_with_steps(history, here, previous))
        elif unmarked[name]:
            verdict, one = min(unmarked[name], key=lambda pair: list(_UNMARKED).index(pair[0]))
            link = links.case_link(history, one.benchmark, one.params, after=name)
            squares.append(Square(_UNMARKED[verdict], "same", link, verdict, []))
        else:
            squares.append(None)
    return squares


def _square_with_steps(history: MachineHistory, here: list[Step], previous: str) -> Square:
    """The largest of each kind, whether or not a later release has undone it."""
    kinds: dict[tuple[Verdict, str], Step] = {}
    for step in sorted(here, key=lambda one: (is_minor(one.series.benchmark), -one.size)):
        kinds.setdefault((step.judged.verdict, _what_moved(step)), step)
    lead, *others = sorted(kinds.values(), key=_prominence)
    style = _STYLES.get(lead.judged.verdict, "same")
    if lead.judged.ratio and _size(lead) >= _MUCH:
        style += " much"
    asides = [_what_moved(lead)]
    if lead.before.name != previous:
        asides.append(f"since {names.point(lead.before.name).split()[-1]}")
    asides += [f"{_figure(step)} {_what_moved(step)}".strip() for step in others]
    return Square(
        _figure(lead),
        style,
        links.step_link(history, lead),
        f"{step_groups.headline(lead)}, at {step_groups.topic_and_rest(lead)[1]}".removesuffix(
            ", at "
        ),
        list(filter(None, asides)),
        _case(lead),
    )


def _case(step: Step) -> str:
    """A failure is the whole case's, and not one metric's."""
    metric = [names.metric(step.series.benchmark)] if step.judged.ratio else []
    return ", ".join(filter(None, [*metric, step_groups.topic_and_rest(step)[1]]))


def _prominence(step: Step) -> tuple[object, ...]:
    is_minor_news = is_minor(step.series.benchmark) or step_groups.is_slight(step)
    return (
        step.judged.verdict is not Verdict.BROKEN,
        not step.is_wrong,
        is_minor_news,
        not step.judged.ratio,
        -step.size,
    )


def _size(step: Step) -> float:
    return max(step.judged.ratio or 1, 1 / (step.judged.ratio or 1))


def _figure(step: Step) -> str:
    sign = _SIGNS[step.judged.verdict]
    return f"{sign} {times(_size(step))}" if step.judged.ratio and not step.judged.reason else sign


def _what_moved(step: Step) -> str:
    """Empty for a steady time, and for a case that stops or begins to work."""
    if step.is_wrong:
        return "wrong"
    if not step.judged.ratio:
        return ""
    if step.judged.reason:
        return "grows with each call"
    if metric_of(step.series.benchmark).is_first_call:
        return "first call"
    quantity = Quantity.from_unit(step.series.unit)
    return "" if quantity is Quantity.TIME else quantity.value
