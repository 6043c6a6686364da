"""Having the sides of a command, or of each of a script's functions, take their rounds together."""

from __future__ import annotations

import dataclasses
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.analysis.commands import findings
from kernelwatch.analysis.commands.findings import Figure, Findings
from kernelwatch.analysis.commands.open_questions import OpenQuestions, open_questions
from kernelwatch.containment.sandbox import Sandbox
from kernelwatch.containment.trees import Refused
from kernelwatch.engine.commands import command_lines, runs
from kernelwatch.engine.commands.budgets import Limits
from kernelwatch.engine.commands.launches import PreparedSide
from kernelwatch.engine.commands.schedule import CommandSchedule, RoundsBetween, ScheduleState
from kernelwatch.errors import UserError
from kernelwatch.jobs.commands import comparisons, safeguards
from kernelwatch.jobs.commands.comparisons import Watched
from kernelwatch.jobs.commands.launches import PreparedPair
from kernelwatch.measure import settings
from kernelwatch.reporting.text import duration
from kernelwatch.results import selections
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.traces import Round
from kernelwatch.watcher import messages
from kernelwatch.watcher.messages import Setup, StepKind

Progress = Callable[[str, int, int], None]  # a sentence, the seconds spent, and the most in all

STEP_KINDS = (StepKind.MODULE, StepKind.BACKWARD, StepKind.OPTIMIZER)
_STEADY_TIMES = (Figure.STEP, Figure.WHOLE, Figure.CALL)


@dataclass(frozen=True)
class WatchOptions:
    sandbox: Sandbox
    users_folders: tuple[str, ...]  # those that hold the user's own code
    thresholds: Thresholds
    limits: Limits
    progress: Progress
    ignores_results: bool = False
    saves_traces: bool = False


class CommandWatch:
    """The rounds of a command, or of one function, on all sides."""

    def __init__(
        self,
        sides: Sequence[PreparedSide],
        function: str,
        figures: Sequence[Figure],
        options: WatchOptions,
    ) -> None:
        self._sides, self._function = sides, function
        self._figures, self._options = figures, options
        self._began, self._began_by_date = time.monotonic(), time.time()
        self._rounds_checked_for_edits = 0
        self._first_seen_at: dict[tuple[int, Figure | None], int] = {}  # a side's worse figures
        self.setup = Setup(
            options.users_folders,
            (StepKind.FUNCTION,) if function else STEP_KINDS,
            counts_call_memory=Figure.CALL_PEAK in figures or Figure.CALL_LEAK in figures,
        )
        self.schedule = CommandSchedule(
            options.sandbox,
            [side.launch(function) for side in sides],
            self.setup,
            options.limits,
            self._open_questions,
            self._tell,
            saves_traces=options.saves_traces,
            lengths_may_differ=len({side.side.values for side in sides}) > 1,
        )

    def between(self, before: int, after: int) -> Watched:
        pair, rounds = self._pair(before, after), self.schedule.rounds_between(before, after)
        return Watched(
            _name(pair.old, self._function),
            self._function,
            pair.labels,
            rounds,
            self._judged(pair, rounds, self._figures),
            self._options.sandbox.cure_for,
            pair.is_varied,
        )

    def steps_that_show_regressions(self, side: int) -> int:
        """By which each of that side's regressions had been confirmed."""
        seen = [step for (one, _), step in self._first_seen_at.items() if one == side]
        return max([*seen, findings.FEWEST_STEPS + messages.WARM_UP])

    def _pair(self, before: int, after: int) -> PreparedPair:
        return PreparedPair(self._sides[before], self._sides[after])

    def _judged(
        self, pair: PreparedPair, rounds: list[Round], figures: Sequence[Figure]
    ) -> Findings:
        return findings.judge(
            rounds,
            self._options.thresholds,
            figures,
            ignores_results=self._options.ignores_results or pair.is_varied,
            is_varied=pair.is_varied,
        )

    def _open_questions(self, rounds_between: RoundsBetween) -> OpenQuestions:
        later = range(1, len(self._sides))
        against_first = {
            side: self._judged(self._pair(0, side), rounds_between(0, side), self._figures)
            for side in later
        }
        rounds = max(len(rounds_between(0, side)) for side in later)
        for side, found in against_first.items():
            # Files are read at a start, so each round is asked once whether one was edited.
            if rounds > self._rounds_checked_for_edits:
                safeguards.require_unedited(found, self._options.users_folders, self._began_by_date)
            safeguards.require_own_python(self._pair(0, side), found)
            self._note_regressions(side, found)
        self._rounds_checked_for_edits = rounds
        return open_questions(against_first, self._against_fastest(against_first, rounds_between))

    def _against_fastest(
        self, against_first: dict[int, Findings], rounds_between: RoundsBetween
    ) -> list[Findings]:
        """The times of the other later sides, which must be settled too for a ranking."""
        ratios = {}
        for side, found in against_first.items():
            for figure in _STEADY_TIMES:  # of which findings have only one
                if figure in found.figures:
                    ratios[side] = found.figures[figure].ratio or 1
        if not ratios or min(ratios.values()) >= 1:
            return []
        fastest = min(ratios, key=ratios.__getitem__)
        return [
            self._judged(self._pair(fastest, side), rounds_between(fastest, side), _STEADY_TIMES)
            for side in ratios
            if side != fastest
        ]

    def _note_regressions(self, side: int, found: Findings) -> None:
        if found.faulty:
            # A process that is killed cannot report the steps of its last turn.
            self._first_seen_at[side, None] = 2 * found.faulty.round.after.position
        if bad_step := found.longest.after.first_bad_loss:
            self._first_seen_at.setdefault((side, None), 2 * bad_step)
        for figure, measured in found.figures.items():
            if measured.verdict.is_worse:
                self._first_seen_at.setdefault((side, figure), found.longest.reach)

    def _tell(self, state: ScheduleState) -> None:
        title = self._function or " → ".join(side.side.label for side in self._sides)
        doing = f"step {state.steps:,}" if state.steps else "starting"
        text = f"{title}: round {state.round}, {doing}"
        if state.seconds_left is not None:
            text += f"; {duration(state.seconds_left)} left, unless it ends first"
        spent = time.monotonic() - self._began
        left = spent + 1 if state.seconds_left is None else state.seconds_left
        self._options.progress(text, round(spent), round(spent + left))


def finished_watches(
    sides: Sequence[PreparedSide], patterns: Sequence[str], options: WatchOptions
) -> list[CommandWatch]:
    """One for a command, and for a script one for each function. They share the budget."""
    try:
        selected = _selected_figures(sides, patterns, options)
        limits = dataclasses.replace(options.limits, share=1 / len(selected))
        watches = []
        for function, figures in selected.items():
            watches.append(
                CommandWatch(sides, function, figures, dataclasses.replace(options, limits=limits))
            )
            watches[-1].schedule.run()
    except Refused as refusal:
        cure = options.sandbox.cure_for(str(refusal))
        raise UserError(f"The command could not be started: {refusal}. {cure}") from None
    return watches


def _name(side: PreparedSide, function: str) -> str:
    return f"{side.command.name}.{function}" if function else side.command.name


def _selected_figures(
    sides: Sequence[PreparedSide], patterns: Sequence[str], options: WatchOptions
) -> dict[str, list[Figure]]:
    """By function; a command has one without a name."""
    functions, figures = [""], [one for one in Figure if one not in findings.OF_FUNCTIONS]
    if sides[0].command.has_functions:
        functions, figures = _function_names(sides, options), list(findings.OF_FUNCTIONS)
    selected: dict[str, list[Figure]] = {}
    for function in functions:
        for figure in figures:
            name = comparisons.benchmark_name(_name(sides[0], function), figure)
            if selections.matches(patterns, name):
                selected.setdefault(function, []).append(figure)
    if not selected:
        raise UserError(f"No benchmark matches {' or '.join(patterns)}.")
    return selected


def _function_names(sides: Sequence[PreparedSide], options: WatchOptions) -> list[str]:
    """Those that only one side has are among them."""
    launches, setup = [side.launch() for side in sides], Setup(options.users_folders, ())
    listings = runs.to_their_ends(options.sandbox, launches, setup, settings.time_limit())
    files = list(filter(Path.exists, (run.folder / messages.FUNCTIONS_FILE for run in listings)))
    if not files:
        failed = Round(listings[0].trace, listings[1].trace, is_start_timed=False)
        found = findings.judge([failed], Thresholds(), (), ignores_results=True)
        labels = PreparedPair(sides[0], sides[1]).labels
        rows = Watched("", "", labels, [failed], found, options.sandbox.cure_for).rows()
        raise UserError(f"Nothing was compared: {rows[0].note if rows else 'it exits'}")
    names = [name for file in files for name in json.loads(file.read_bytes())]
    if not names:
        raise UserError(command_lines.no_functions(sides[0].command.scripts[0]))
    return list(dict.fromkeys(names))
