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
from kernelwatch.results.points import Params, plain
from kernelwatch.results.verdicts import Comparison, Verdict

FILE = "data/findings.json"  # within the site


@dataclass(frozen=True)
class PublishedFinding:
    operator: str | None
    unit: str
    last_good: str  # a version of torch
    first_bad: str
    fixed_in: str | None
    text: str
    device: str | None = None  # of its case, if that names one


def to_json(told: Iterable[Story]) -> str:
    """The large regressions of torch."""
    found = []
    for story in told:
        for step in story.steps:
            if step.series.axis == RELEASES and step.judged.verdict.is_worse:
                operator = next(filter(None, map(stories.operator_of, story.steps)), None)
                names = (step.before.name, step.after.name, step.as_of.name)
                good, bad, fixed = (name.removeprefix("torch-") for name in names)
                device, headline = _device(step.series.params), stories.headline(step)
                if device == "cpu":  # a GPU is named in the headline
                    headline += ", on the CPU"
                said = [headline, stories.state(step), stories.way_round(step, story)]
                text = " ".join(f"{sentence}." for sentence in said if sentence)
                cure = fixed if step.state is State.UNDONE else None
                entry = PublishedFinding(operator, step.series.unit, good, bad, cure, text, device)
                found += [asdict(entry)] * (not stories.is_slight(step))
                break
    return json.dumps(found, indent=0)


def _device(params: Params) -> str | None:
    return next((value for value in plain(params[:1]) if value in ("cpu", "cuda")), None)


def entries() -> list[PublishedFinding]:
    path = new_history.shipped(f"html/{FILE}")
    return (
        [PublishedFinding(**fields) for fields in json.loads(path.read_bytes())]
        if path.exists()
        else []
    )


def matching(case: Comparison, before: str, after: str) -> str:
    """What is known of the operator that leads a regression between two versions of torch."""
    if case.verdict is not Verdict.SLOWER or not case.operators:
        return ""
    for entry in entries():
        is_alike = (entry.operator, entry.unit) == (case.operators[0].name, case.unit)
        on_its_device = _device(case.params) in (None, entry.device)
        if is_alike and on_its_device and spans(entry, before, after):
            return entry.text
    return ""


def spans(entry: PublishedFinding, before: str, after: str) -> bool:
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
