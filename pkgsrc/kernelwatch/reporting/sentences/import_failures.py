"""Tells that a library cannot be imported, in place of the hundreds of failures that follow."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from kernelwatch.analysis.compatibility_table import CompatibilityTable
from kernelwatch.analysis.steps import Step
from kernelwatch.measure import libraries
from kernelwatch.measure.record import Outcome
from kernelwatch.reporting import names
from kernelwatch.reporting.sentences import changes
from kernelwatch.reporting.text import listed
from kernelwatch.results.axes import MAIN
from kernelwatch.results.trials import PairOutcome
from kernelwatch.results.verdicts import Verdict

_IMPORTED_BY_OTHERS = {"numpy", "scipy"}  # so they are missing wherever those fail


class _FailedLibrary(NamedTuple):
    label: str
    version: str | None  # None unless it was tried with that torch
    newest_torch: Version | None  # that this version was tried to work with

    @property
    def name(self) -> str:
        return f"{self.label} {self.version}" if self.version else self.label


def failed_module(step: Step) -> str | None:
    """The case's own library, if it crashed as it was being imported.

    A result lists what its process had imported by the end. Where two libraries are missing from
    that, one of them may never have been reached, and so neither is blamed.
    """
    after = step.judged.after
    if step.judged.verdict is not Verdict.BROKEN or step.series.axis == MAIN or not after:
        return None
    was, now = changes.origins(step)
    if after.reading.outcome is not Outcome.CRASHED or "torch" not in now:
        return None
    own = names.library_module(step.series.benchmark, step.series.params)
    missing = (was.keys() & libraries.LIBRARIES.keys()) - now.keys()
    return own if missing - (_IMPORTED_BY_OTHERS - {own}) == {own} else None


def failed_modules(steps: Iterable[Step]) -> dict[str, Step]:
    """Each with the first step that shows it."""
    found: dict[str, Step] = {}
    for step in steps:
        if module := failed_module(step):
            found.setdefault(module, step)
    return found


def statement(steps: Sequence[Step], table: CompatibilityTable, *, along_history: bool) -> str:
    """Such as "PyG 2.8.1 cannot be imported with torch 2.16.0; the newest torch that works is …".

    Along a history, the release before a step is the newest that is known to work. Two releases
    that are merely compared may have others between them.
    """
    failures = failed_modules(steps)
    lead = next(iter(failures.values()))
    old_torch, new_torch = (_release(origin.get("torch")) for origin in changes.origins(lead))
    labels = listed(list(map(libraries.label, failures)))
    if not old_torch or not new_torch:
        return f"{labels} can no longer be imported"
    if old_torch == new_torch:  # so it is the library that has moved
        if not along_history:
            return f"{labels} can no longer be imported with torch {new_torch}"
        return (
            f"{names.point(lead.after.name)} cannot be imported with torch {new_torch};"
            f" {names.point(lead.before.name)} can"
        )
    failed = [_failed_library(module, step, new_torch, table) for module, step in failures.items()]
    fact = f"{listed([one.name for one in failed])} cannot be imported with torch {new_torch}"
    if not lead.stands:
        return fact
    if along_history:
        return f"{fact}; the newest torch that works is {max(old_torch, _newest_for_all(failed))}"
    return f"{fact}; {_way_out(failed, old_torch)}"


def _release(version: str | None) -> Version | None:
    """Without its build, as "+cu132"."""
    try:
        return Version(Version(version or "").public)
    except InvalidVersion:
        return None


def _failed_library(
    module: str, step: Step, torch: Version, table: CompatibilityTable
) -> _FailedLibrary:
    """A failed import leaves no version. The table has one: the newest, or the one of before."""
    library = libraries.library_by_module(module)
    name = library.distribution
    was, _ = changes.origins(step)
    for version in (*table.versions.get(name, [])[-1:], str(_release(was[module]))):
        if table.trial(str(torch), name, version).outcome is PairOutcome.NOT_IMPORTABLE:
            return _FailedLibrary(
                library.label, version, _release(table.newest_torch(name, version))
            )
    return _FailedLibrary(library.label, None, None)


def _newest_for_all(failed: Sequence[_FailedLibrary]) -> Version:
    """The version 0 if that is not known."""
    return min(one.newest_torch or Version("0") for one in failed)


def _way_out(failed: Sequence[_FailedLibrary], old_torch: Version) -> str:
    newest = _newest_for_all(failed)
    if newest >= old_torch:
        return f"the newest torch that works is {newest}"
    for one in failed:
        if one.newest_torch and one.newest_torch > old_torch:
            return f"the newest torch that works with {one.label} is {one.newest_torch}"
    return f"torch {old_torch} works"
