"""From what was found of one command, or of one function, to its rows and warnings in a report."""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernelwatch.analysis import judge
from kernelwatch.analysis.commands import causes
from kernelwatch.analysis.commands.ends import Failure, FailureKind
from kernelwatch.analysis.commands.findings import Figure, Findings
from kernelwatch.analysis.commands.measured import Measured
from kernelwatch.reporting import command_words
from kernelwatch.reporting.checks import known_breaks
from kernelwatch.reporting.text import counted, quantity
from kernelwatch.results.traces import Round, Trace
from kernelwatch.results.verdicts import Agreement, Comparison, Verdict
from kernelwatch.watcher.messages import Subject

_LEAKS = {Figure.LEAK: "step", Figure.CALL_LEAK: "call"}


def benchmark_name(name: str, figure: Figure) -> str:
    return f"{name}.track_{figure.key}"


def _output_shapes(trace: Trace) -> list[tuple[int, ...]]:
    """Of the first that the model has given."""
    observations = next(iter(trace.observations.values()), [])
    return [one.summary.shape for one in observations if one.subject is Subject.OUTPUT][:1]


@dataclass(frozen=True)
class Watched:
    name: str
    function: str  # empty for a command
    labels: tuple[str, str]
    rounds: Sequence[Round]
    findings: Findings
    cure_for: Callable[[str, str], str]  # for a failure, and the path that it is about
    is_varied: bool = False

    def rows(self) -> list[Comparison]:
        """A failure has one row, whatever it has left unmeasured."""
        results = self.findings.results
        if self.findings.faulty:
            return [self._failure_row(self.findings.faulty)]
        if results and results.agreement is Agreement.WRONG and self.findings.is_final:
            return [self._without_figures(Verdict.BROKEN, f"{results.agreement}: {results.note}")]
        return [self._figure_row(*pair) for pair in self.findings.figures.items()]

    def warnings(self) -> list[str]:
        found = []
        for figure, noun in _LEAKS.items():
            leak = self.findings.figures.get(figure)
            least = min(leak.before or 0, leak.after or 0) if leak else 0
            if least > judge.LEAST_LEAK:
                of_function = f" of {self.function}" if self.function else ""
                found.append(
                    f"Both sides hold {quantity(least, 'bytes')} more with each {noun}"
                    f"{of_function}. Unless that is a cache which fills, a long run will run out."
                )
        before, after = self.findings.longest.sides
        if self.is_varied:
            found += self._warnings_of_other_work()
        elif not self.findings.faulty and before.steps != after.steps:
            first = min(before, after, key=lambda trace: trace.steps)
            if first.ending:
                found.append(
                    f"{self.labels[first is after]} ends first, after"
                    f" {counted(first.steps, 'step')}, as early stopping or a time limit can make"
                    " it. Only those steps were compared."
                )
        return found

    def _warnings_of_other_work(self) -> list[str]:
        before, after = self.findings.longest.sides
        has_other_length = before.steps != after.steps and bool(before.ending or after.ending)
        has_other_shapes = _output_shapes(before) != _output_shapes(after)
        if Figure.STEP not in self.findings.figures or not (has_other_length or has_other_shapes):
            return []
        return [
            f"A step of {self.labels[1]} may do more or less work than one of {self.labels[0]}, as"
            " under another batch size. Add --to-end to compare the whole runs."
        ]

    def _figure_row(self, figure: Figure, found: Measured) -> Comparison:
        note, rose = found.note, (found.after or 0) > (found.before or 0)
        if figure in _LEAKS and found.verdict is Verdict.SLOWER:
            added = quantity((found.after or 0) - (found.before or 0), "bytes")
            note = f"holds {added} more with each {_LEAKS[figure]}"
        if figure is Figure.STEP and not note:
            note = command_words.meaning_of_a_step(self.findings.longest)
        results = self.findings.results
        row = Comparison(
            benchmark_name(self.name, figure),
            (),
            "1",
            figure.unit,
            found.verdict,
            pairs=found.rounds,
            before=found.before,
            after=found.after,
            ratio=found.ratio,
            interval=found.interval,
            note=note,
            checked=results is not None and results.agreement is not Agreement.NOT_COMPARED,
            label=f"{figure.label} {self.function}".strip(),
        )
        return self._with_causes(row, rose=rose) if self.findings.has_operators(figure) else row

    def _with_causes(self, row: Comparison, *, rose: bool) -> Comparison:
        profiled = causes.Profiled(self.rounds, self.findings.longest)
        operators, calls = (
            profiled.operators(row.unit, rose=rose),
            profiled.calls(row.unit, rose=rose),
        )
        row = dataclasses.replace(row, operators=operators, calls=calls)
        if row.unit != "seconds":
            return row
        lines = causes.lines(self.findings.longest, (row.before or 0, row.after or 0), rose=rose)
        return dataclasses.replace(row, lines=lines, gpu=profiled.gpu())

    def _failure_row(self, faulty: Failure) -> Comparison:
        before, after = faulty.round.sides
        of_before, of_after = f"before ({self.labels[0]})", f"after ({self.labels[1]})"
        match faulty.fault:
            case FailureKind.LATER_FAILS:
                return self._without_figures(Verdict.BROKEN, f"{of_after}, {self._failure(after)}")
            case FailureKind.LATER_ENDS_EARLY:
                note = f"{self.labels[1]} {command_words.early_end(faulty.round)}"
                return self._without_figures(Verdict.BROKEN, note)
            case FailureKind.EARLIER_FAILS:
                note = f"only the earlier side fails:\n{self._listed(of_before, before)}"
            case FailureKind.BOTH_FAIL if self._failure(before) == self._failure(after):
                note = f"both sides fail:\n{textwrap.indent(self._failure(before), '  ')}"
            case FailureKind.BOTH_FAIL:
                both = f"{self._listed(of_before, before)}\n{self._listed(of_after, after)}"
                note = f"both sides fail:\n{both}"
        return self._without_figures(Verdict.NOT_COMPARABLE, note)

    def _listed(self, side: str, trace: Trace) -> str:
        return textwrap.indent(f"{side}, {self._failure(trace)}", "  ")

    def _failure(self, trace: Trace) -> str:
        text = command_words.failure(trace)
        cure = self.cure_for(text, trace.ending.path if trace.ending else "")
        if well_known := known_breaks.cure(text):
            cure = f"This is well known. {well_known}"
        return f"{text}\n{cure}" if cure else text

    def _without_figures(self, verdict: Verdict, note: str) -> Comparison:
        name, label = benchmark_name(self.name, Figure.STEP), self.function or "the run"
        return Comparison(
            name, (), "1", "seconds", verdict, len(self.rounds), note=note, label=label
        )
