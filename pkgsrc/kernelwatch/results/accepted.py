"""Regressions that were accepted, each with its reason."""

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
        """Not a regression that has grown since."""
        if (self.case, self.verdict) != (case.name, case.verdict):
            return False
        if self.ratio is None or case.interval is None:
            return True
        return case.interval[0] <= self.ratio * thresholds.factor(case.unit)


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
            Verdict(entry.verdict)
            if not all(isinstance(text, str) and text.strip() for text in (entry.at, entry.reason)):
                raise ValueError(f"the entry for {entry.case} needs `at` and a `reason`")
            if not isinstance(entry.ratio, int | float | None):
                raise ValueError(f"the ratio of {entry.case} is not a number")
        return entries
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(f"{path} cannot be read: {error}") from None


def add(project: Path, cases: Sequence[Comparison], at: str, reason: str) -> None:
    if not reason.strip():
        raise UserError("Give a reason; it is shown wherever the regression is.")
    names = {case.name for case in cases}
    entries = [entry for entry in load(project) if entry.at != at or entry.case not in names]
    entries += [Acceptance(case.name, at, case.verdict, case.ratio, reason) for case in cases]
    data = {"format": FORMAT, "accepted": [dataclasses.asdict(entry) for entry in entries]}
    files.write_json(project / FILE_NAME, data)


def apply(
    project: Path, cases: Sequence[Comparison], before: str, after: str, thresholds: Thresholds
) -> list[Comparison]:
    """Mark what was accepted at a point that `after` includes and `before` does not."""
    regressed = {case.name for case in cases if case.verdict.is_worse}
    entries = [
        entry
        for entry in load(project)
        if entry.case in regressed
        and _includes(project, after, entry.at)
        and not _includes(project, before, entry.at)
    ]
    return [
        dataclasses.replace(
            case, accepted=next((e.reason for e in entries if e.covers(case, thresholds)), None)
        )
        for case in cases
    ]


def _includes(project: Path, point: str, earlier: str) -> bool:
    rows = releases.load(project)
    late, early = rows.find(point), rows.find(earlier)
    if late and early and late.axis == early.axis:
        return rows.axes[late.axis].index(early) <= rows.axes[late.axis].index(late)
    if late or early:
        return False
    return point == earlier if manifest.load(project) else vcs.has(project, point, earlier)
