"""The regressions of kernelwatch's own history, which the wheel carries for users' checks."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from packaging.version import InvalidVersion, Version

from kernelwatch.analysis.steps import State
from kernelwatch.project import new_history
from kernelwatch.reporting import stories
from kernelwatch.reporting.stories import Story
from kernelwatch.results.axes import RELEASES
from kernelwatch.results.verdicts import Comparison, Verdict

FILE = "data/operators.json"  # within the site


@dataclass(frozen=True)
class Entry:
    operator: str
    unit: str
    last_good: str  # a version of torch
    first_bad: str
    fixed_in: str | None
    text: str


def to_json(told: Iterable[Story]) -> str:
    """The large regressions of torch that lie in one operator."""
    entries = []
    for story in told:
        for step in story.steps:
            operator, is_of_torch = stories.operator_of(step), step.series.axis == RELEASES
            if operator and is_of_torch and step.judged.verdict is Verdict.SLOWER:
                names = (step.before.name, step.after.name, step.as_of.name)
                good, bad, fixed = (name.removeprefix("torch-") for name in names)
                said = [stories.headline(step), stories.state(step), stories.way_round(step, story)]
                text = " ".join(f"{sentence}." for sentence in said if sentence)
                cure = fixed if step.state is State.UNDONE else None
                entry = Entry(operator, step.series.unit, good, bad, cure, text)
                entries += [asdict(entry)] * (not stories.is_slight(step))
                break
    return json.dumps(entries, indent=0)


def matching(case: Comparison, before: str, after: str) -> str:
    """What is known of the operator that leads a regression between two versions of torch."""
    path = new_history.shipped(f"html/{FILE}")
    if case.verdict is not Verdict.SLOWER or not case.operators or not path.exists():
        return ""
    for entry in (Entry(**fields) for fields in json.loads(path.read_bytes())):
        is_alike = (entry.operator, entry.unit) == (case.operators[0].name, case.unit)
        if is_alike and _spans(entry, before, after):
            return entry.text
    return ""


def _spans(entry: Entry, before: str, after: str) -> bool:
    try:
        old, new, good, bad, fixed = (
            Version(version).release
            for version in (
                before,
                after,
                entry.last_good,
                entry.first_bad,
                entry.fixed_in or "999",
            )
        )
    except InvalidVersion:
        return False
    return old < bad and max(old, good) < new < fixed
