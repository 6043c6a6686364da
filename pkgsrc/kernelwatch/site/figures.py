"""Makes the topic pages' bars, histories and table entries from the stored numbers."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from kernelwatch.analysis import derived
from kernelwatch.analysis.steps import Step
from kernelwatch.reporting import markup, names
from kernelwatch.reporting.text import point_noun, readable_reason, shown, times
from kernelwatch.results import axes
from kernelwatch.results.points import Cell, module_of, plain, suite_of
from kernelwatch.results.verdicts import Verdict
from kernelwatch.site import links
from kernelwatch.site.blocks import (
    Axis,
    Bar,
    BarChart,
    ChartMark,
    Dot,
    Entry,
    HistoryChart,
    Line,
    Section,
    Text,
    Tone,
)
from kernelwatch.site.contests import Contest, Faults, Input, Podium, podium_of
from kernelwatch.site.histories import MachineHistory, Site, Snapshot

_NOT_MEASURED = "not measured"
_MOST_STEPS_MARKED = 2
_WITHIN_THE_NOISE = "(?)"
_SUITE_TITLES = {  # by suite, or by module
    "allreduce.AllReduce": "All-reduce",
    "calls.Call": "Calls that real models make",
    "calls.OptimizerStep": "Optimizers' steps",
    "checkpoints": "Saving and loading checkpoints",
    "compiled_memory.DeletedModel": "Memory after deleting a compiled model",
    "compiled_memory.Steps": "Memory under torch.compile",
    "dtypes.Ceiling": "Hardware limits",
    "dtypes.Clone": "Cloning a tensor",
    "dtypes.Distance": "Distances between vectors",
    "dtypes.Matmul": "Matrix products",
    "dtypes.Transfer": "Transfers to and from the GPU",
    "graph_preparation.NumPy": "Preparing graphs with NumPy",
    "graph_preparation.SciPy": "Preparing graphs with SciPy",
    "graph_preparation.Torch": "Converting graphs with torch",
    "inference": "Inference",
    "launches.Graph": "Work as a CUDA graph",
    "launches.Stream": "Work on a stream",
    "message_passing.CompiledStep": "Compiled training steps",
    "message_passing.Dense": "Dense operations",
    "message_passing.Gather": "Gathering",
    "message_passing.Import": "Importing torch",
    "message_passing.Int32": "Indexing with int32",
    "message_passing.Layers": "Layers of graph networks",
    "message_passing.LibraryImport": "Importing libraries",
    "message_passing.Loading": "Loading and sampling graphs",
    "message_passing.Preparation": "Preparing graphs",
    "message_passing.Scatter": "Scattering",
    "message_passing.Sparse": "Sparse operations",
    "message_passing.TrainingStep": "Training steps in PyG and DGL",
    "own_layers": "Layers that users write",
    "reports.Report": "Publicly reported faults",
    "spmm.Ablation": "tunedops with one technique off",
    "spmm.HalfPrecision": "Sparse × dense in half precision",
    "spmm.Spmm": "Sparse × dense",
    "training.Training": "Training steps, by backend",
    "whole_steps.WholeStep": "Training steps with data loading",
}


# Words.


def cpu_model(history: MachineHistory) -> str:
    """Without the count of its cores."""
    return names.processor("cpu", history.hardware).rpartition(",")[0]


def hardware(history: MachineHistory, device: str) -> str:
    """A GPU goes with its host, which sets the time of small work and tells equal cards apart."""
    name = names.processor(device, history.hardware)
    if device == "cuda":
        name += f" on {cpu_model(history)}"
    is_named_by_its_owner = history.label == history.machine
    return f"{history.machine}: {name}" if is_named_by_its_owner else name


def place(snapshot: Snapshot) -> str:
    """Where and with what a figure was measured."""
    return f"{hardware(snapshot.history, snapshot.device)} · {names.point(snapshot.name)}"


def reason(cell: Cell) -> str:
    """For its having no number."""
    return markup.unmarked(readable_reason(cell.reading.reason))


def inputs(site: Site, benchmark: str, key: Input, leaving_out: Sequence[str] = ()) -> str:
    """A case's parameters after the device, in the reader's words."""
    named = zip(site.definitions[benchmark].param_names[1:], key, strict=False)
    return ", ".join(
        names.parameter(suite_of(benchmark), name, value)
        for name, value in named
        if name not in leaving_out
    )


def suite_title(suite: str) -> str:
    """A user's suite keeps its own name."""
    return _SUITE_TITLES.get(suite) or _SUITE_TITLES.get(module_of(suite), suite)


def limit_name(limit: str) -> str:
    """Of a `derived.Ceiling`."""
    return "memory bandwidth" if limit == derived.BANDWIDTH else f"matrix product in {limit}"


def nothing_measured(finding: str, command: str, lead: str = "") -> Section:
    """What a page says while it has no results."""
    return Section("measure", "Measure it", finding, lead, [Text("To measure it, run:", command)])


# One number.


def one_for_each_device(snapshots: Iterable[Snapshot]) -> list[Snapshot]:
    """The first on a CPU, and then the first on a GPU."""
    first: dict[str, Snapshot] = {}
    for snapshot in snapshots:
        first.setdefault(snapshot.device, snapshot)
    return [first[device] for device in sorted(first)]


def history_link(snapshot: Snapshot, benchmark: str, key: Input) -> str:
    """Empty unless the case has two numbers or more, since one dot is no history."""
    params = snapshot.params(benchmark, key)
    cells = (point.cell(benchmark, params) for point in snapshot.history.points.values())
    numbers = [cell for cell in cells if cell and cell.value is not None]
    return links.case_link(snapshot.history, benchmark, params) if len(numbers) > 1 else ""


def gap_entry(cell: Cell | None) -> Entry:
    if not cell:
        return Entry(_NOT_MEASURED, gap=True)
    outcome = cell.reading.outcome
    return Entry(outcome.value, aside=reason(cell), gap=True, fault=outcome.faulty)


def entry(site: Site, snapshot: Snapshot, benchmark: str, key: Input, aside: str = "") -> Entry:
    cell = snapshot.cells(benchmark).get(key)
    if not cell or cell.value is None:
        return gap_entry(cell)
    text = shown(cell, site.definitions[benchmark].unit)
    return Entry(text, history_link(snapshot, benchmark, key), aside)


# Bars.


def bar(
    site: Site, snapshot: Snapshot, benchmark: str, key: Input, name: str, note: str = ""
) -> Bar:
    cell = snapshot.cells(benchmark).get(key)
    if not cell:
        return Bar(name, None, _NOT_MEASURED)
    if cell.value is None:
        outcome = cell.reading.outcome
        if outcome.faulty:
            return Bar(name, None, reason(cell), warning=outcome.value)
        return Bar(name, None, outcome.value)
    link = history_link(snapshot, benchmark, key)
    text = shown(cell, site.definitions[benchmark].unit)
    return Bar(name, cell.reading.value, note, link, text=text)


@dataclass(frozen=True)
class Rivals:
    """The backends on one input."""

    site: Site
    snapshot: Snapshot
    shared: Input
    wrong: Faults

    def bars(self, benchmark: str, caption: str, expected: Iterable[str]) -> BarChart:
        """Each against the best. Those that are `expected` are listed even if they were not run."""
        contest = Contest(self.snapshot, benchmark, [self.shared])
        podium = podium_of(contest, self.wrong)
        is_decided = podium is not None and podium.has_a_verdict and len(contest.figures) > 1
        tried = [key[-1] for key in self.snapshot.cells(benchmark) if key[:-1] == self.shared]
        bars = []
        for rival in dict.fromkeys([*tried, *expected]):
            key, note = (*self.shared, rival), _standing(contest, podium, rival)
            found = bar(self.site, self.snapshot, benchmark, key, names.backend(rival), note)
            is_best = is_decided and podium is not None and rival in podium.winners
            warning = found.warning if found.value is None else self.wrong.get(rival, "")
            bars.append(dataclasses.replace(found, best=is_best, warning=warning))
        remarks = contest.doubts
        if podium and podium.unjudged:
            remarks.insert(0, f"≈ no verdict, as these and the best were {contest.not_alike}")
        if any(one.note.endswith(_WITHIN_THE_NOISE) for one in bars):
            remarks.append(f"{_WITHIN_THE_NOISE} too noisy to tell from the best")
        detail = f"{inputs(self.site, benchmark, self.shared)}\n{place(self.snapshot)}"
        return BarChart(caption, contest.unit, bars, detail, "; ".join(remarks))


def _standing(contest: Contest, podium: Podium | None, rival: str) -> str:
    if not podium or rival not in contest.figures:
        return ""
    if rival == podium.best:
        verdicts = (contest.compare(rival, other).verdict for other in podium.winners[1:])
        return "tied" if Verdict.SAME in verdicts else ""
    ratio = contest.times_the(podium.best, rival)
    if rival in podium.unjudged:
        return f"≈ {ratio}"
    verdict = contest.compare(podium.best, rival).verdict
    if verdict is Verdict.SAME:
        return "tied"
    return f"{ratio} {_WITHIN_THE_NOISE}" if verdict is Verdict.INCONCLUSIVE else ratio


# Histories.


@dataclass(frozen=True)
class TracedCase:
    """A case that a history chart has a line for."""

    name: str
    benchmark: str
    key: Input
    style: int
    dashed: bool = False
    subject: str = ""  # at the start of a sentence, where its name would not do


@dataclass(frozen=True)
class CaseTimeline:
    """Some cases of one unit, along one machine's releases or commits."""

    site: Site
    history: MachineHistory
    device: str
    traces: Sequence[TracedCase]
    subject: str = "the work"  # what all of them do

    @cached_property
    def snapshots(self) -> list[Snapshot]:
        """Those at which any of the cases was tried."""
        everything = (Snapshot(self.history, name, self.device) for name in self.history.points)
        return [one for one in everything if any(self._tried(one, t) for t in self.traces)]

    @cached_property
    def steps(self) -> list[tuple[TracedCase, Step]]:
        """The changes of size that the judge has found, the largest first."""
        traces = {(one.benchmark, (self.device, *one.key)): one for one in self.traces}
        found = []
        for step in self.site.steps:
            if step.judged.ratio and self.history.holds(step.series):
                trace = traces.get((step.series.benchmark, plain(step.series.params)))
                if trace:
                    found.append((trace, step))
        return sorted(found, key=lambda pair: -pair[1].size)

    @property
    def extent(self) -> str:
        """Such as "21 torch releases"."""
        return f"{len(self.snapshots)} {point_noun(self.history.axis)}s"

    @property
    def finding(self) -> str:
        """Of times: their largest change, if any. It has no full stop."""
        if self.steps:
            trace, step = self.steps[0]
            when = names.span(step.before.name, step.after.name)
            return f"{trace.subject or trace.name} became {_change(step)} between {when}"
        cells = (self._tried(one, trace) for one in self.snapshots for trace in self.traces)
        if not any(cell and cell.pairing for cell in cells):
            return f"The {self.extent} were not timed side by side, so they cannot be compared"
        return f"Across {self.extent}, {self.subject} has not become measurably faster or slower"

    def chart(self, caption: str, y: Axis, inputs: str = "") -> HistoryChart:
        points = [one.name for one in self.snapshots]
        lines = [Line(t.name, self._dots(t), t.style, dashed=t.dashed) for t in self.traces]
        marks: dict[TracedCase, ChartMark] = {}  # the largest step of each
        for trace, step in self.steps:
            tone = Tone.WORSE if step.judged.verdict.is_worse else Tone.BETTER
            end, start = points.index(step.after.name), points.index(step.before.name)
            mark = ChartMark(end, f"{trace.name}: {_change(step)}", tone, start)
            if all(other.x != end for other in marks.values()):
                marks.setdefault(trace, mark)
        on_commits = self.history.axis == axes.MAIN
        where = hardware(self.history, self.device)
        return HistoryChart(
            caption,
            [names.version(name) for name in points],
            y,
            [line for line in lines if line.dots],
            list(marks.values())[:_MOST_STEPS_MARKED],
            x=Axis(
                f"commit of {self.site.project}" if on_commits else point_noun(self.history.axis)
            ),
            tick_prefix=names.point(points[0]).removesuffix(names.version(points[0])),
            tick_notes=[self.site.subjects.get(name, "") for name in points] if on_commits else [],
            detail=" · ".join(filter(None, [inputs, where])),
        )

    @staticmethod
    def _tried(snapshot: Snapshot, trace: TracedCase) -> Cell | None:
        cell = snapshot.cells(trace.benchmark).get(trace.key)
        return cell if cell and not cell.reading.outcome.skipped else None

    def _dots(self, trace: TracedCase) -> list[Dot]:
        """The line starts where the case could first be tried."""
        changes = {step.after.name: _change(step) for one, step in self.steps if one is trace}
        dots: list[Dot] = []
        way_before = None
        for at, snapshot in enumerate(self.snapshots):
            cell = snapshot.cells(trace.benchmark).get(trace.key)
            if not cell or (cell.reading.outcome.skipped and not dots):
                continue
            link = history_link(snapshot, trace.benchmark, trace.key)
            if cell.value is None:
                dots.append(Dot(at, None, cell.reading.outcome.value, link))
                continue
            apart = way_before not in (None, cell.way_measured)
            note = "measured in another way" if apart else changes.get(snapshot.name, "")
            low, high = cell.quartiles or (None, None)
            dots.append(Dot(at, cell.value, note, link, low, high, apart))
            way_before = cell.way_measured
        return dots


def _change(step: Step) -> str:
    """Such as "17× faster"."""
    ratio = step.judged.ratio or 1
    return f"{times(max(ratio, 1 / ratio))} {step.judged.verdict.word(step.series.unit)}"
