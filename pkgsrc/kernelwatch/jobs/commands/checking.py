"""A whole check of a user's command, or of a script's functions, on two sides."""

from __future__ import annotations

import dataclasses
import datetime
import json
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch import redaction
from kernelwatch.analysis.commands import findings
from kernelwatch.analysis.commands.findings import Figure, Findings
from kernelwatch.containment import sandbox
from kernelwatch.containment.sandbox import Permissions, Sandbox
from kernelwatch.containment.trees import Refused
from kernelwatch.engine.commands import runs, schedule
from kernelwatch.engine.commands.schedule import CommandSchedule, Limits
from kernelwatch.errors import UserError
from kernelwatch.jobs import bisection, check_results, checking, conditions, explaining
from kernelwatch.jobs.commands import command_lines, comparisons, launches, safeguards, sides
from kernelwatch.jobs.commands.command_lines import Command
from kernelwatch.jobs.commands.comparisons import Watched
from kernelwatch.jobs.commands.launches import PreparedPair
from kernelwatch.jobs.commands.sides import CommandSide
from kernelwatch.measure import settings
from kernelwatch.project.releases import Overlay
from kernelwatch.reporting import command_words, next_steps
from kernelwatch.reporting.text import duration
from kernelwatch.results import axes, machines, provenance_diff
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.traces import Round
from kernelwatch.results.verdicts import Check, CheckedSide, Comparison, Result, Verdict
from kernelwatch.watcher import messages
from kernelwatch.watcher.messages import Setup, StepKind

Progress = Callable[[str, int, int], None]  # a sentence, the seconds spent, and the most in all
_STEP_KINDS = (StepKind.MODULE, StepKind.BACKWARD, StepKind.OPTIMIZER)


@dataclass(frozen=True)
class CommandCheck:
    command: Command
    thresholds: Thresholds
    limits: Limits
    permissions: Permissions
    patterns: Sequence[str] = ()
    holds: Sequence[Overlay] = ()
    python: str | None = None  # in which commits run
    ignores_results: bool = False
    bisect: bool = False
    traces: Path | None = None  # a folder


def check(
    project: Path, names: Sequence[str], request: CommandCheck, progress: Progress
) -> list[Check]:
    """Of each later side against the first."""
    redaction.keep_secret(request.command.typed)
    resolver = sides.Resolver(project, request.holds, request.python)
    before, *later = named = [resolver.side(name) for name in names]
    paths = [resolver.path_between(before, after) if request.bisect else [] for after in later]
    checking.announce_downloads(project, [side.point for side in named])
    has_commits = any(side.revision for side in named)
    folder = resolver.repository if has_commits and resolver.repository else Path.cwd()
    with sandbox.opened(folder, request.permissions) as box:
        checker = _Checker(project, request, box, resolver, progress)
        return [checker.check(before, *one) for one in zip(later, paths, strict=True)]


class _Checker:
    def __init__(
        self,
        project: Path,
        request: CommandCheck,
        box: Sandbox,
        resolver: sides.Resolver,
        progress: Progress,
    ) -> None:
        self._project, self._request, self._sandbox = project, request, box
        self._resolver, self._progress = resolver, progress
        self._began = 0.0  # of the comparison that is under way
        repository = resolver.repository
        self._preparer = launches.Preparer(project, request.holds, request.command, box, repository)
        folders = [Path.cwd(), *(path.parent for path in request.command.scripts), repository]
        self._users_folders = tuple(str(folder) for folder in dict.fromkeys(folders) if folder)

    def check(self, before: CommandSide, after: CommandSide, path: list[str]) -> Check:
        found = self._compare(before, after, self._request.patterns)
        if all(case.verdict is Verdict.NOT_COMPARABLE for case in found.cases):
            why = "\n".join(dict.fromkeys(case.note for case in found.cases))
            raise UserError(f"Nothing was compared, as {why}")
        failing = [case for case in found.cases if case.fails_the_gate]
        if not path or not failing:
            return found
        if not before.revision:
            path = bisection.with_patch_releases(self._project, path)
        culprits = bisection.bisect(path, failing, self._compare_in_bisection)
        cases = [
            dataclasses.replace(case, first_bad=self._names(culprits.get(case.name, [])))
            for case in found.cases
        ]
        return dataclasses.replace(found, cases=cases)

    def _names(self, points: Sequence[str]) -> tuple[str, ...]:
        return tuple(self._resolver.side(point).name for point in points)

    def _compare_in_bisection(
        self, before: str, after: str, wanted: Sequence[Comparison]
    ) -> list[Comparison]:
        patterns = [checking.pattern_of(case) for case in wanted]
        found = self._compare(self._resolver.side(before), self._resolver.side(after), patterns)
        return [case for case in found.cases if case.name in {one.name for one in wanted}]

    def _compare(self, before: CommandSide, after: CommandSide, patterns: Sequence[str]) -> Check:
        self._began = time.time()
        pair = PreparedPair(
            before, after, self._preparer.prepare(before), self._preparer.prepare(after)
        )
        watch, began = conditions.LoadMonitor(), time.monotonic()
        watch.look()
        try:
            selected = self._selected(pair, patterns)
            watched, schedules = [], []
            for command, figures in selected:
                one, its_schedule = self._watch(pair, command, figures, 1 / len(selected))
                watched.append(one)
                schedules.append(its_schedule)
        except Refused as refusal:
            cure = self._sandbox.cure_for(str(refusal))
            raise UserError(f"The command could not be started: {refusal}. {cure}") from None
        watch.look()
        was, now = (_provenance(watched, side) for side in (0, 1))
        axis = axes.MAIN if pair.old.python == pair.new.python else axes.RELEASES
        warnings = [
            *watch.warnings(was, now, axis=axis),
            *(warning for one in watched for warning in one.warnings()),
            *safeguards.warnings_of_commits(pair, watched),
        ]
        if any(one.are_apart for one in schedules):
            warnings.append("The sides cannot run at once, so they ran one after the other.")
        seconds, budget = round(time.monotonic() - began, 1), sum(one.budget for one in schedules)
        cases = check_results.in_order(row for one in watched for row in one.rows())
        cases = check_results.with_known_findings(cases, was, now)
        if self._request.traces:
            _keep_traces(watched, self._request.traces)
        thresholds = self._request.thresholds
        return Check(
            CheckedSide(before.id, before.name, was),
            CheckedSide(after.id, after.name, now),
            machines.describe(),
            finished=f"{datetime.datetime.now(datetime.UTC):%Y%m%dT%H%M%S%f}Z",
            seconds=seconds,
            settings={**thresholds.rises, "risk": thresholds.risk, "budget": budget},
            warnings=warnings,
            cases=cases,
            packages=[
                provenance_diff.change(key, was, now)
                for key in provenance_diff.packages(was, now, after.axis)
            ],
            tell_apart=self._telling_apart(pair, provenance_diff.holds(was, now, after.axis)),
            needed_budget=_needed_budget(cases, watched, budget),
            results=[result for one in watched if (result := self._result(one))],
            extent=_extent(watched),
        )

    def _selected(
        self, pair: PreparedPair, patterns: Sequence[str]
    ) -> list[tuple[Command, list[Figure]]]:
        command = self._request.command
        commands, figures = [command], [one for one in Figure if one not in findings.OF_FUNCTIONS]
        if command.has_functions:
            commands = [command.calling(name) for name in self._functions(pair)]
            figures = list(findings.OF_FUNCTIONS)
        selected = []
        for one in commands:
            names = {figure: comparisons.benchmark_name(one.name, figure) for figure in figures}
            wanted = [figure for figure in figures if checking.matches(patterns, names[figure])]
            if wanted:
                selected.append((one, wanted))
        if not selected:
            raise UserError(f"No benchmark matches {' or '.join(patterns)}.")
        return selected

    def _functions(self, pair: PreparedPair) -> list[str]:
        """Those that only one side has are among them."""
        command, setup = self._request.command, Setup(self._users_folders, ())
        listing = runs.to_their_ends(
            self._sandbox, pair.launches(command), setup, settings.time_limit()
        )
        files = [run.folder / messages.FUNCTIONS_FILE for run in listing]
        if not any(file.exists() for file in files):
            failed = Round(listing[0].trace, listing[1].trace, is_start_timed=False)
            found = findings.judge([failed], Thresholds(), (), ignores_results=True)
            rows = Watched("", "", pair.labels, [failed], found, self._sandbox.cure_for).rows()
            raise UserError(f"Nothing was compared, as {rows[0].note if rows else 'it exits'}")
        names = [name for file in files if file.exists() for name in json.loads(file.read_bytes())]
        if not names:
            raise UserError(command_lines.no_functions(command.scripts[0]))
        return list(dict.fromkeys(names))

    def _watch(
        self, pair: PreparedPair, command: Command, figures: list[Figure], share: float
    ) -> tuple[Watched, CommandSchedule]:
        request, began = self._request, time.monotonic()
        function = command.words[-1] if command.has_functions else ""
        setup = Setup(
            self._users_folders,
            (StepKind.FUNCTION,) if function else _STEP_KINDS,
            counts_call_memory=Figure.CALL_PEAK in figures or Figure.CALL_LEAK in figures,
        )

        judged: list[Round] = []

        def judge(rounds: list[Round]) -> Findings:
            found = findings.judge(
                rounds, request.thresholds, figures, ignores_results=request.ignores_results
            )
            if rounds[-1] not in judged:  # so it has only just started
                judged.append(rounds[-1])
                safeguards.require_unedited(found, self._users_folders, since=self._began)
            safeguards.require_own_python(pair, found)
            return found

        def tell(state: schedule.ScheduleState) -> None:
            spent, title = time.monotonic() - began, function or " → ".join(pair.labels)
            doing = f"step {state.steps:,}" if state.steps else "starting"
            text = f"{title}: round {state.round}, {doing}"
            if state.seconds_left is not None:
                text += f"; {duration(state.seconds_left)} left, unless it ends first"
            self._progress(text, round(spent), round(spent + (state.seconds_left or spent + 1)))

        its_schedule = CommandSchedule(
            self._sandbox,
            pair.launches(command),
            setup,
            dataclasses.replace(request.limits, share=share),
            judge,
            tell,
            saves_traces=request.traces is not None,
        )
        found = its_schedule.run()
        rounds, cure_for = its_schedule.rounds, self._sandbox.cure_for
        return Watched(command.name, function, pair.labels, rounds, found, cure_for), its_schedule

    def _result(self, one: Watched) -> Result | None:
        found = one.findings.results
        if not found:
            return None
        return Result(one.name, found.agreement, found.note, self._request.ignores_results)

    def _telling_apart(self, pair: PreparedPair, holds: list[str]) -> str | None:
        if not holds:
            return None
        request = self._request
        typed = redaction.redacted_arguments(request.command.typed)
        options = [word for pattern in request.patterns for word in ("-b", pattern)]
        program = typed[1:]
        if request.command.has_functions:
            options, program = [*typed, *options], []
        held = [*(hold.requirement for hold in request.holds), *holds]
        names = [side.revision or side.name for side in (pair.before, pair.after)]
        return next_steps.check(names[0], names[1], options, held, program)


def _provenance(watched: Sequence[Watched], side: int) -> dict[str, str]:
    origins = (one.findings.longest.sides[side].origin for one in watched)
    return provenance_diff.in_brief(origin.provenance for origin in origins if origin)


def _extent(watched: Sequence[Watched]) -> str:
    (first, *_) = watched
    if first.function or first.findings.faulty:
        return ""
    return command_words.extent(first.findings.longest)


def _needed_budget(
    cases: Sequence[Comparison], watched: Sequence[Watched], budget: float
) -> float | None:
    """Five times the longest round: three such rounds, and their starts. Each has a few steps."""
    if not any(case.may_hide_a_slowdown for case in cases):
        return None
    rounds = [one.findings.longest for one in watched]
    longest = max(one.seconds_until(one.reach) for one in rounds)
    a_step = max(sum(trace.seconds_between(1, 2) for trace in one.sides) for one in rounds)
    return float(f"{max(2 * budget, len(rounds) * 5 * max(longest, 3 * a_step)):.2g}")


def _keep_traces(watched: Sequence[Watched], folder: Path) -> None:
    for one in watched:
        benchmark = comparisons.benchmark_name(one.name, Figure.STEP)
        for its_round in one.rounds:
            for word, trace in zip(("before", "after"), its_round.sides, strict=True):
                if trace.trace_file:
                    shutil.move(
                        trace.trace_file, folder / explaining.trace_name(benchmark, (), word)
                    )
