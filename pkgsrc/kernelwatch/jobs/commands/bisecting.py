"""`--bisect` for a user's command: along commits or releases, or between any other two sides."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.engine.commands.launches import Borrowing, CommandSide, PreparedSide
from kernelwatch.errors import UserError
from kernelwatch.jobs import bisection
from kernelwatch.jobs.commands import watching
from kernelwatch.jobs.commands.launches import PreparedPair, Preparer
from kernelwatch.jobs.commands.pair_checks import WatchedPair
from kernelwatch.jobs.commands.sides import Resolver
from kernelwatch.jobs.commands.watching import WatchOptions
from kernelwatch.jobs.cures import CureSearch, Undoable
from kernelwatch.results import selections
from kernelwatch.results.verdicts import Check, Comparison
from kernelwatch.system import commands


@dataclass(frozen=True)
class _OtherValue:
    """Of `--vary`."""

    name: str
    undoing: str


@dataclass(frozen=True)
class _OtherFiles:
    undoing: str


class CommandBisector:
    def __init__(
        self, project: Path, resolver: Resolver, preparer: Preparer, options: WatchOptions
    ) -> None:
        self._project, self._resolver, self._preparer = project, resolver, preparer
        limits = dataclasses.replace(options.limits, profiles=False)
        self._options = dataclasses.replace(options, limits=limits, saves_traces=False)

    def with_first_bad(self, check: Check, pair: WatchedPair, path: list[str]) -> Check:
        before = pair.sides.old.side
        if not before.revision:
            path = bisection.with_patch_releases(self._project, path)

        def prepared(name: str) -> PreparedSide:
            side = dataclasses.replace(self._resolver.side(name), values=before.values)
            return self._preparer.prepare(side)

        def compare(old: str, new: str, wanted: Sequence[Comparison]) -> list[Comparison]:
            rows = self._rows(PreparedPair(prepared(old), prepared(new)), wanted, self._options)
            return [row for row in rows if row.name in {one.name for one in wanted}]

        return bisection.with_first_bad(
            check, path, compare, lambda name: self._resolver.side(name).name
        )

    def with_cures(self, check: Check, pair: WatchedPair) -> Check:
        """Each mixture is watched only as far as it took the regressions to show."""
        before, after = pair.sides.old.side, pair.sides.new.side
        regressions = check.regressions()
        steps = max(watch.steps_that_show_regressions(pair.numbers[1]) for watch in pair.watches)
        limits = self._options.limits
        if not limits.to_end and not pair.sides.old.command.has_functions:
            limits = dataclasses.replace(limits, last_step=steps)
        options = dataclasses.replace(self._options, limits=limits)

        def compare(undone: Sequence[Undoable]) -> list[Comparison]:
            old = self._preparer.prepare(before)
            borrowing = Borrowing(old, *pair.differences.moves(undone))
            try:
                mixture = self._preparer.prepare(_mixed(before, after, undone), borrowing)
                return self._rows(PreparedPair(old, mixture), regressions, options)
            except UserError as failure:  # which must not cost the comparisons that have been made
                commands.announce(f"warning: that mixture could not be checked. {failure}")
                return []

        search = CureSearch(pair.differences, _other_differences(before, after), compare)
        return dataclasses.replace(check, cures=search.cures_for(regressions))

    def _rows(
        self, sides: PreparedPair, wanted: Sequence[Comparison], options: WatchOptions
    ) -> list[Comparison]:
        patterns = [_pattern_for(one) for one in wanted]
        watches = watching.finished_watches([sides.old, sides.new], patterns, options)
        pair = WatchedPair(sides, (0, 1), watches, options)
        return [*pair.rows(), *(result.as_comparison() for result in pair.results())]


def _pattern_for(regression: Comparison) -> str:
    """Results have no figure of their own, so for them the time of the same command is taken."""
    if regression.unit:
        return selections.exact_pattern(regression.name)
    return "^" + re.escape(regression.benchmark.rpartition(".")[0]) + r"\.track_time$"


def _other_differences(before: CommandSide, after: CommandSide) -> list[Undoable]:
    found: list[Undoable] = []
    for name, value in before.values:
        if (name, value) not in after.values:
            found.append(_OtherValue(name, f"{name}={before.shown_values[name]}"))
    if (before.revision or ".") != (after.revision or "."):
        found.append(_OtherFiles(f"your files as {before.label} has them"))
    return found


def _mixed(before: CommandSide, after: CommandSide, undone: Sequence[Undoable]) -> CommandSide:
    values = dict(after.values)
    for one in undone:
        if isinstance(one, _OtherValue):
            values[one.name] = dict(before.values)[one.name]
        elif isinstance(one, _OtherFiles):
            after = dataclasses.replace(after, id=before.id, revision=before.revision)
    return dataclasses.replace(after, values=tuple(values.items()))
