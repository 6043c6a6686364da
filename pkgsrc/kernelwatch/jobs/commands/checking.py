"""A whole check of a user's command, or of a script's functions, on two sides or more."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch import redaction
from kernelwatch.containment import sandbox
from kernelwatch.containment.sandbox import Permissions
from kernelwatch.engine.commands.budgets import Limits
from kernelwatch.engine.commands.command_lines import Command
from kernelwatch.engine.commands.launches import CommandSide, Launcher
from kernelwatch.jobs import check_rankings, check_results, checking, conditions
from kernelwatch.jobs.commands import closer_looks, reproducing, variations, watching
from kernelwatch.jobs.commands.bisecting import CommandBisector
from kernelwatch.jobs.commands.launches import PreparedPair, Preparer
from kernelwatch.jobs.commands.pair_checks import WatchedPair
from kernelwatch.jobs.commands.sides import Resolver
from kernelwatch.jobs.commands.watching import Progress, WatchOptions
from kernelwatch.project.releases import Overlay
from kernelwatch.reporting import next_steps
from kernelwatch.results import provenance_diff
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.verdicts import Check, CheckReport


@dataclass(frozen=True)
class CommandCheck:
    """What the user has asked for."""

    names: Sequence[str]  # of the sides, as typed; none for the active environment alone
    command: Command
    thresholds: Thresholds
    limits: Limits
    permissions: Permissions
    values: Sequence[Mapping[str, str]] = ({},)  # each combination of `--vary` makes a side
    patterns: Sequence[str] = ()
    holds: Sequence[Overlay] = ()
    python: str | None = None  # in which commits run
    ignores_results: bool = False
    bisect: bool = False
    traces: Path | None = None  # a folder
    reproducer: Path | None = None


def check(project: Path, request: CommandCheck, progress: Progress) -> CheckReport:
    for values in request.values:
        redaction.keep_secret(variations.filled(request.command.typed, values))
    resolver = Resolver(project, request.holds, request.python)
    first, *later = sides = _sides(request, resolver)
    paths = [resolver.path_between(first, side) if request.bisect else None for side in later]
    checking.announce_downloads(project, [side.point for side in sides])
    has_commits = any(side.revision for side in sides)
    folder = resolver.repository if has_commits and resolver.repository else Path.cwd()
    with sandbox.opened(folder, request.permissions) as box:
        launcher = Launcher(project, request.holds, request.command, box, resolver.repository)
        preparer = Preparer(launcher)
        options = WatchOptions(
            box,
            request.command.users_folders(resolver.repository),
            request.thresholds,
            request.limits,
            progress,
            ignores_results=request.ignores_results,
            saves_traces=request.traces is not None,
        )
        prepared = [preparer.prepare(side) for side in sides]
        load, began = conditions.LoadMonitor(), time.monotonic()
        load.look()
        watches = watching.finished_watches(prepared, request.patterns, options)
        load.look()
        seconds = round(time.monotonic() - began, 1)

        def pair(before: int, after: int) -> WatchedPair:
            both = PreparedPair(prepared[before], prepared[after])
            return WatchedPair(both, (before, after), watches, options)

        pairs = [pair(0, number) for number in range(1, len(sides))]
        checks = [one.check(seconds, load) for one in pairs]
        check_results.require_a_comparison(checks)
        checks = _with_causes(checks, pairs, request.reproducer)
        bisector = CommandBisector(project, resolver, preparer, options)
        checks = [
            _followed_up(*each, request, bisector)
            for each in zip(checks, pairs, paths, strict=True)
        ]
        ranking = check_rankings.ranked_sides(checks, lambda *numbers: pair(*numbers).rows())
        return CheckReport(checks, ranking)


def _sides(request: CommandCheck, resolver: Resolver) -> list[CommandSide]:
    named = [resolver.side(name) for name in request.names] or [resolver.active_side()]
    return [
        dataclasses.replace(side, values=tuple(values.items()))
        for side in named
        for values in request.values
    ]


def _with_causes(
    checks: Sequence[Check], pairs: Sequence[WatchedPair], reproducer: Path | None
) -> list[Check]:
    """Of several later sides, the first that is worse gets the reproducer."""
    with_script = next((check for check in checks if check.regressions()), checks[0])
    found = []
    for check, pair in zip(checks, pairs, strict=True):
        wants_script = check is with_script
        try:
            check = closer_looks.with_causes(check, pair)
            if reproducer and wants_script:
                made = reproducing.written(check, pair, reproducer)
                check = dataclasses.replace(check, reproducer=made)
        except Exception as error:  # the verdict is sound, and must not be lost with its cause
            warning = redaction.redacted(f"The search for the cause has failed: {error!r}")
            check = dataclasses.replace(check, warnings=[*check.warnings, warning])
        found.append(check)
    return found


def _followed_up(
    check: Check,
    pair: WatchedPair,
    path: list[str] | None,
    request: CommandCheck,
    bisector: CommandBisector,
) -> Check:
    """With all that takes further runs, or that the user can do next."""
    if request.traces:
        pair.keep_traces(request.traces)
    if not request.bisect:
        return dataclasses.replace(check, tell_apart=_telling_apart(check, pair, request))
    if not check.regressions():
        return check
    if path:
        return bisector.with_first_bad(check, pair, path)
    return bisector.with_cures(check, pair)


def _telling_apart(check: Check, pair: WatchedPair, request: CommandCheck) -> str | None:
    """The command that finds which of several differences matters."""
    before, after = pair.sides.old.side, pair.sides.new.side
    if before.name == after.name or pair.sides.is_varied:
        return None
    typed = redaction.redacted_arguments(
        variations.filled(request.command.typed, dict(after.values))
    )
    options = [word for pattern in request.patterns for word in ("-b", pattern)]
    program = typed[1:]  # after the `--`
    if request.command.has_functions:
        options, program = [*typed, *options], []
    held = [hold.requirement for hold in request.holds]
    if before.axis and after.axis:  # between releases, --bisect finds a release
        further = provenance_diff.holds(check.before.provenance, check.after.provenance, after.axis)
        if not further:
            return None
        held += further
    elif check.regressions() and len(check.packages) + len(check.other_differences) > 1:
        options.append("--bisect")
    else:
        return None
    names = [side.revision or side.name for side in (before, after)]
    return next_steps.check(names[0], names[1], options, held, program)
