"""Regressions that were accepted, each with its reason, in the project's `accepted.json`.

Some slowdowns are the price of a fix. Once one is accepted, a check across that commit or release
still shows it, but no longer fails for it, unless it has grown since.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.errors import UserError
from kernelwatch.project import manifest, releases, vcs
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.verdicts import Comparison, Verdict
from kernelwatch.system import files

FILE_NAME = "accepted.json"
FORMAT = 1


@dataclass(frozen=True)
class Acceptance:
    case: str
    at: str  # the commit's hash, or the release's name, that has the regression
    verdict: str
    ratio: float | None
    reason: str

    def covers(self, case: Comparison, thresholds: Thresholds) -> bool:
        """Whether it is this regression, and has not surely grown by another threshold."""
        if self.case != case.name or self.verdict != case.verdict:
            return False
        if self.ratio is None or case.interval is None:
            return True
        least_ratio, _ = case.interval
        return least_ratio <= self.ratio * thresholds.factor(case.unit)


def load(project: Path) -> list[Acceptance]:
    path = project / FILE_NAME
    if not path.exists():
        return []
    try:
        data = json.loads(path.read_bytes())
        if data["format"] != FORMAT:
            raise ValueError(f"format {data['format']} needs a newer kernelwatch")
        entries = [Acceptance(**entry) for entry in data["accepted"]]
        for entry in entries:
            _validate(entry)
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(f"{path} cannot be read: {error}") from None
    return entries


def _validate(entry: Acceptance) -> None:
    """People edit this file by hand."""
    Verdict(entry.verdict)  # raises ValueError for any other word
    if not all(isinstance(text, str) and text.strip() for text in (entry.at, entry.reason)):
        raise ValueError(f"the entry for {entry.case} needs `at` and a `reason`")
    if not isinstance(entry.ratio, int | float | None):
        raise ValueError(f"the ratio of {entry.case} is not a number")


def add(project: Path, cases: Sequence[Comparison], at: str, reason: str) -> None:
    """They replace any earlier entries for the same cases at the same point."""
    if not reason.strip():
        raise UserError("Give a reason; it is shown wherever the regression is.")
    names = {case.name for case in cases}
    kept = [entry for entry in load(project) if entry.at != at or entry.case not in names]
    new = [Acceptance(case.name, at, case.verdict, case.ratio, reason) for case in cases]
    entries = [dataclasses.asdict(entry) for entry in kept + new]
    files.write_json(project / FILE_NAME, {"format": FORMAT, "accepted": entries})


def apply(
    project: Path, cases: Sequence[Comparison], before: str, after: str, thresholds: Thresholds
) -> list[Comparison]:
    """The cases, each with the reason for which it was accepted between the two points, if any."""
    regressed = {case.name for case in cases if case.verdict.is_worse}
    entries = [
        entry
        for entry in load(project)
        if entry.case in regressed and _lies_between(project, entry.at, before, after)
    ]
    return [
        dataclasses.replace(case, accepted=_reason_for(case, entries, thresholds)) for case in cases
    ]


def _reason_for(case: Comparison, entries: list[Acceptance], thresholds: Thresholds) -> str | None:
    for entry in entries:
        if entry.covers(case, thresholds):
            return entry.reason
    return None


def _lies_between(project: Path, point: str, before: str, after: str) -> bool:
    return _includes(project, after, point) and not _includes(project, before, point)


def _includes(project: Path, point: str, earlier: str) -> bool:
    """Whether `point` is `earlier`, or comes after it on the same axis."""
    rows = releases.load(project)
    release, earlier_release = rows.find(point), rows.find(earlier)
    if release and earlier_release and release.axis == earlier_release.axis:
        axis = rows.axes[release.axis]
        return axis.index(earlier_release) <= axis.index(release)
    if release or earlier_release:
        return False
    if manifest.load(project):  # a pack carries no git history
        return point == earlier
    return vcs.has(project, point, earlier)
