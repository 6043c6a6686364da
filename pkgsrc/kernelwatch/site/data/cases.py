"""The list of all cases, and their measurements in files that a page loads one at a time."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from kernelwatch.analysis.steps import State, Step
from kernelwatch.measure.metrics import metric_of
from kernelwatch.reporting import names
from kernelwatch.reporting.grouping import step_ranks
from kernelwatch.reporting.sentences import changes
from kernelwatch.reporting.text import capitalised, how_taken
from kernelwatch.results import provenance_diff
from kernelwatch.results.points import Cell, Params, is_minor
from kernelwatch.results.quantities import SECONDS
from kernelwatch.site import exports, figures
from kernelwatch.site.data import series
from kernelwatch.site.data.scripts import Json, sentence, without_empty
from kernelwatch.site.exports import Numbering
from kernelwatch.site.histories import MachineHistory, Site


def data_by_name(site: Site) -> dict[str, object]:
    collector = _CaseCollector(site)
    for history in site.histories:
        collector.add(history)
    return collector.data_by_name()


class _CaseCollector:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._cases: dict[int, dict[str, Json]] = defaultdict(dict)  # by shard, and then by name
        self._texts: dict[int, Numbering] = defaultdict(Numbering)  # by shard
        self._operations: dict[str, Json] = {}
        self._listed_cases: set[tuple[str, str]] = set()  # by operation and name
        self._origins = Numbering()
        self._differences: dict[tuple[int, int, str], list[str]] = {}

    def add(self, history: MachineHistory) -> None:
        steps: dict[tuple[str, Params], list[Step]] = defaultdict(list)
        for step in sorted(self._site.steps_in(history), key=step_ranks.rank):
            steps[step.series.benchmark, step.series.params].append(step)
        position = self._site.histories.index(history)
        measured = exports.cells_of(history)
        for benchmark, params in sorted(measured, key=lambda key: self._order_of_metric(key[0])):
            cells = measured[benchmark, params]
            has_a_number = any(cell and cell.value is not None for cell in cells)
            if metric_of(benchmark).needs_gpu and not has_a_number:
                continue
            found = self._series(history, benchmark, params, cells)
            if own_steps := steps.get((benchmark, params)):
                found["steps"] = series.step_marks(self._site, history, own_steps)
            self._store(position, benchmark, params, found)

    def data_by_name(self) -> dict[str, object]:
        origins = ["; ".join(map(" ".join, origin)) for origin in self._origins.values]
        found: dict[str, object] = {"cases": {"operations": self._listed(), "origins": origins}}
        for shard, cases in self._cases.items():
            found[f"cases-{shard}"] = {"cases": cases, "texts": list(self._texts[shard].values)}
        return found

    def _listed(self) -> list[Json]:
        """The operations. Those with the gravest findings come first."""
        leads = [finding.lead for finding in self._site.findings if finding.lead]
        gravest: dict[str, Step] = {}
        for step in [*leads, *sorted(self._site.steps, key=step_ranks.rank)]:
            gravest.setdefault(changes.case_words(step.series).operation, step)
        others = sorted(self._operations.keys() - gravest.keys())
        return [
            *({**self._operations[name], **_change(step)} for name, step in gravest.items()),
            *(self._operations[name] for name in others),
        ]

    def _order_of_metric(self, benchmark: str) -> tuple[bool, bool]:
        """A case's page opens with its first."""
        metric = metric_of(benchmark)
        is_an_aside = is_minor(benchmark) or metric.is_preparation or metric.needs_gpu
        is_time = self._site.definitions[benchmark].unit == SECONDS
        return is_an_aside or metric.is_launching, not is_time

    def _store(self, position: int, benchmark: str, params: Params, found: Json) -> None:
        """The plain asv benchmarks of one class are one case, but each is an operation."""
        name, shard = series.case_of(benchmark, params), series.shard_of(benchmark, params)
        words, method = self._site.words_for(benchmark, params), benchmark.rpartition(".")[2]
        operation = sentence(words.operation)
        record = {
            "operation": operation,
            "title": sentence(capitalised(words.operation)),
            "inputs": words.inputs,
            "device": words.device,
            "histories": {},
        }
        case = self._cases[shard].setdefault(name, record)
        if operation != case["operation"]:
            found["operation"] = operation
        case["histories"].setdefault(position, {})[method] = found

        if (words.operation, name) not in self._listed_cases:
            self._listed_cases.add((words.operation, name))
            entry = {"name": operation, "library": words.library, "words": words.search_words}
            listed = self._operations.setdefault(words.operation, {**entry, "cases": []})
            label = ", ".join(filter(None, [words.inputs, words.on_device.strip()]))
            listed["cases"].append([name, label or "its history", shard, method])

    def _series(
        self, history: MachineHistory, benchmark: str, params: Params, cells: Sequence[Cell | None]
    ) -> Json:
        texts, ways = self._texts[series.shard_of(benchmark, params)], Numbering()
        tried = {at: cell for at, cell in enumerate(cells) if cell}
        rows = []
        earlier = None
        for cell in tried.values():
            row = series.plotted(cell)
            row["origin"] = self._origin(cell)
            if cell.value is None:
                remarks = [figures.reason(cell)]
            else:
                row["way"] = ways(cell.way_measured)
                remarks = [*_remarks(cell), *self._other_changes(earlier, cell, history.axis)]
                earlier = cell
            if quartiles := cell.quartiles:
                row["low"], row["high"] = map(series.rounded, quartiles)
            if remarks:
                row["note"] = texts("; ".join(remarks))
            rows.append(row)
        is_time = self._site.definitions[benchmark].unit == SECONDS
        took_turns = any(cell.way_measured for cell in tried.values())
        unjudged = without_empty({"unjudged": is_time and not took_turns})
        return {"at": list(tried), **series.columns(rows), **unjudged}

    def _origin(self, cell: Cell) -> int:
        return self._origins(tuple(cell.reading.provenance.items()))

    def _other_changes(self, earlier: Cell | None, cell: Cell, axis: str) -> list[str]:
        """Thousands of cells share a pair of origins."""
        if not earlier:
            return []
        key = (self._origin(earlier), self._origin(cell), axis)
        if key not in self._differences:
            before, after = earlier.reading.provenance, cell.reading.provenance
            moved = provenance_diff.differences(before, after, axis)
            self._differences[key] = [f"also changed: {', '.join(moved)}"] if moved else []
        return self._differences[key]


def _change(step: Step) -> Json:
    """Such as "17× slower in torch 2.7.1". A metric that is not the call's own is named."""
    benchmark = step.series.benchmark
    # A size is that of the step, and may since have shrunk.
    when = "since" if step.stands and not step.judged.ratio else "in"
    text = f"{series.short_figure(step)} {when} {names.point(step.after.name)}"
    if step.judged.ratio and (is_minor(benchmark) or metric_of(benchmark).is_preparation):
        text = f"{names.metric(benchmark)}: {text}"
    if step.state is State.UNDONE:
        undone = "fixed" if step.judged.verdict.is_worse else "undone"
        return {"change": f"{text}, {undone} in {names.version(step.as_of.name)}", "tone": ""}
    if step.stands and step.judged.ratio and step.judged.verdict.is_worse:
        text += ", not fixed"
    return {"change": text, "tone": series.tone_of(step)}


def _remarks(cell: Cell) -> list[str]:
    """Without a time's ratio to the baseline, which is for the download."""
    remarks = how_taken(dataclasses.replace(cell, pairing=None) if cell.pairing else cell)
    if cell.pairing and cell.pairing.busy:
        remarks.append("the machine was busy")
    if cell.one_sample:
        remarks.append("one sample")
    return remarks
