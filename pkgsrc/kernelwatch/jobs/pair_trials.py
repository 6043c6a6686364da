"""Tries libraries' releases with releases of torch, and stores what came of each pair.

One worker imports a stack's torch, and each trial is a fork of it that puts the library's folder on
its path. Only what the pair itself is to blame for is stored. A pair that this machine could not
try, for want of a network, a compiler or memory, stays untried.
"""

from __future__ import annotations

import contextlib
import datetime
import os
import re
import sysconfig
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from kernelwatch.analysis import compatibility_table
from kernelwatch.engine import passes
from kernelwatch.engine.cases import Case, CaseKind, Side, StackFunction, Target
from kernelwatch.engine.passes import Order, Passes, Report
from kernelwatch.environments import (
    extensions,
    further_needs,
    installed,
    interpreter,
    overlays,
    runtime,
    stacks,
)
from kernelwatch.environments.runtime import Runtime
from kernelwatch.errors import UserError
from kernelwatch.measure import libraries
from kernelwatch.measure.record import NoNumber, Outcome, publishable
from kernelwatch.project import releases
from kernelwatch.project.releases import Overlay, Release, Releases
from kernelwatch.results import trials
from kernelwatch.results.trials import Pair, PairOutcome, PairTrial
from kernelwatch.system import commands
from kernelwatch.workloads.trials import IMPORT, STEP

_CASE = "kernelwatch.workloads.trials.case"
_TARGETS = tuple(Target(name, None, "", name) for name in (IMPORT, STEP))
# uv also finds no solution where an index is out of reach or lacks a package.
_FAULT_OF_THE_INDEX = re.compile(r"was not found in|there (is|are) no versions? of|be queried")
_FAULT_OF_THE_MACHINE = re.compile(r"Python\.h: No such file|No space left|internal compiler error")


@dataclass(frozen=True)
class _Attempt:
    outcome: PairOutcome
    reason: str = ""
    provenance: dict[str, str] = field(default_factory=dict)


def pair_of(row: Release, library: Overlay) -> Pair:
    return Pair(str(Version(row.torch)), library.distribution, library.version)


def listed_pairs(rows: Releases) -> list[Pair]:
    return [pair_of(row, library) for row in _torches(rows) for library in _libraries(rows)]


def _torches(rows: Releases) -> list[Release]:
    """The newest first, as with `_libraries`, so that a run that is cut short has tried those."""
    return compatibility_table.torch_rows(rows)[::-1]


def _libraries(rows: Releases) -> list[Overlay]:
    listed = [row.overlay for row in compatibility_table.library_rows(rows) if row.overlay]
    return listed[::-1]


def run(project: Path, results: Path, wanted: Sequence[Pair]) -> Iterator[PairTrial]:
    """Each trial once it is stored. For a pair that could not be tried, it says why and goes on."""
    rows = releases.load(project)
    for row in _torches(rows):
        its_libraries = [one for one in _libraries(rows) if pair_of(row, one) in wanted]
        if not its_libraries:
            continue
        try:
            for trial in _trials_on(project, rows, row, its_libraries):
                trials.add(trial, results)
                yield trial
        except UserError as error:
            commands.announce(f"{row.name} could not be tried: {error}")


def _trials_on(
    project: Path, rows: Releases, row: Release, its_libraries: Sequence[Overlay]
) -> Iterator[PairTrial]:
    with _borrowed_stack(project, row) as stack, passes.opened() as opened:
        bench = _TrialBench(rows, row, stack, opened)
        for library in its_libraries:
            try:
                yield bench.trial(library)
            except (NoNumber, UserError) as error:
                commands.announce(f"{library.name} could not be tried with {row.name}: {error}")


@contextlib.contextmanager
def _borrowed_stack(project: Path, row: Release) -> Iterator[Runtime]:
    """One that has to be made is removed again: few disks would hold every release's."""
    made = runtime.stack_to_make(project, row.name)
    try:
        yield runtime.torch_alone(project, row)
    finally:
        if made and made.ready:
            stacks.remove(made.folder)
            stacks.drop_downloads()


class _TrialBench:
    """One release of torch, imported once, with which libraries are tried."""

    def __init__(self, rows: Releases, row: Release, stack: Runtime, opened: Passes) -> None:
        self._rows = rows
        self._row = row
        self._stack = stack
        self._passes = opened
        self._side = Side(row.name, stack.python, stack.env)
        self._own_packages = interpreter.distributions(stack.python)

    def trial(self, library: Overlay) -> PairTrial:
        """With its best shot: as long as an error has a known cure, it is tried again with that."""
        needs = further_needs.known(library, self._row.torch)
        attempt = self._attempt(library, needs)
        while attempt.outcome in (PairOutcome.NOT_IMPORTABLE, PairOutcome.STEP_FAILS):
            cure = further_needs.cure(attempt.reason)
            if not cure or cure in needs:
                break
            cured = self._attempt(library, [*needs, cure])
            if cured.outcome is PairOutcome.NOT_INSTALLABLE or cured.reason == attempt.reason:
                break
            attempt, needs = cured, [*needs, cure]
        if library.library.compiled:
            needs += further_needs.to_compile(self._row.torch)
            needs += [helper.requirement for helper in self._helpers(library)]
        return PairTrial(
            pair_of(self._row, library),
            attempt.outcome,
            attempt.reason,
            needs=tuple(dict.fromkeys(needs)),
            imported=_imported_versions(attempt.provenance),
            python=interpreter.version(self._stack.python),
            platform=sysconfig.get_platform(),
            finished=f"{datetime.datetime.now(datetime.UTC):%Y-%m-%dT%H:%M:%SZ}",
        )

    def _helpers(self, library: Overlay) -> list[Overlay]:
        """The extension that it imports, as this torch's row pins it, or else the newest row."""
        if not library.library.needs:
            return []
        wanted = libraries.library_by_module(library.library.needs).distribution
        for row in (self._row, *reversed(self._rows.rows)):
            for requirement in row.extensions:
                if releases.distribution_of(requirement) == wanted:
                    return [Overlay(wanted, requirement.partition("==")[2])]
        raise UserError(f"It needs {wanted}, which no row of {releases.FILE_NAME} has.")

    def _attempt(self, library: Overlay, needs: Sequence[str]) -> _Attempt:
        together = [library, *self._helpers(library)]
        stacks.overlays_dir().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=stacks.overlays_dir()) as name:
            folder = Path(name)
            try:
                overlays.fill_for_trial(folder, together, self._stack.python, needs)
            except (extensions.CompileFailed, commands.Failed) as error:
                return _Attempt(PairOutcome.NOT_INSTALLABLE, _why_not_installable(error))
            attempt = _attempt_from(self._report(library, self._side_for(folder, together), folder))
        imported = attempt.provenance.get(library.library.module)
        if imported and not releases.same_release(imported, library.version):
            raise UserError(f"Python imported its version {imported} instead.")
        return attempt

    def _side_for(self, folder: Path, together: Sequence[Overlay]) -> Side:
        """Another version of a package that torch may have imported takes a new interpreter."""
        beside = installed.versions_in(folder).keys() - {one.distribution for one in together}
        if beside.isdisjoint(self._own_packages):
            return self._side
        path = os.pathsep.join([str(folder), self._stack.env["PYTHONPATH"]])
        return Side(folder.name, self._stack.python, {**self._stack.env, "PYTHONPATH": path})

    def _report(self, library: Overlay, side: Side, folder: Path) -> Report:
        module = library.library.module
        case = Case(
            name=library.name,
            params=(),
            targets=_TARGETS,
            make=StackFunction.with_arguments(f"{_CASE}:TrialCase", module, [str(folder)]),
            load=StackFunction.with_arguments(f"{_CASE}:load"),
            kind=CaseKind.BUILT_IN,
            preloaded=(libraries.OPTIMIZER_IMPORT,) if module == "torch_geometric" else (),
        )
        self._passes.workers.returned_by_load(side, case)  # raises if torch itself does not start
        (report,) = self._passes.alone([Order(side, case, _TARGETS)])
        return report


def _why_not_installable(error: extensions.CompileFailed | commands.Failed) -> str:
    """Raises the error again unless the pair is to blame."""
    if isinstance(error, extensions.CompileFailed):
        if _FAULT_OF_THE_MACHINE.search(str(error)):
            raise error
        return publishable(str(error))
    said = " ".join(error.output.split())
    if "No solution found" not in said or _FAULT_OF_THE_INDEX.search(said):
        raise error
    return publishable(said[said.find("Because") :] if "Because" in said else said)


def _attempt_from(report: Report) -> _Attempt:
    imported, step = report.readings[IMPORT], report.readings[STEP]
    if step.outcome in (Outcome.OUT_OF_MEMORY, Outcome.TIMED_OUT):
        raise NoNumber(step.outcome, step.reason)
    if imported.outcome is not Outcome.OK:
        outcome = PairOutcome.NOT_IMPORTABLE
    elif step.outcome in (Outcome.WRONG, Outcome.OVERFLOW):
        outcome = PairOutcome.WRONG
    elif step.outcome is not Outcome.OK:
        outcome = PairOutcome.STEP_FAILS
    else:
        outcome = PairOutcome.WORKS
    return _Attempt(outcome, step.reason, step.provenance)


def _imported_versions(provenance: dict[str, str]) -> dict[str, str]:
    return {
        library.distribution: provenance[module]
        for module, library in libraries.LIBRARIES.items()
        if module in provenance
    }
