"""The regressions of kernelwatch's own history, which the wheel carries for users' checks."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from packaging.version import InvalidVersion, Version

from kernelwatch.analysis.steps import State
from kernelwatch.measure.calls.records import RecordedCall
from kernelwatch.measure.calls.sources import short_name
from kernelwatch.project import new_history
from kernelwatch.reporting import explanations, step_groups
from kernelwatch.reporting.effects import Effect
from kernelwatch.reporting.step_groups import StepGroup
from kernelwatch.results.axes import RELEASES
from kernelwatch.results.causes import FirstDifference
from kernelwatch.results.points import Params, plain
from kernelwatch.results.verdicts import Comparison, Verdict

FILE = "data/findings.json"  # within the site
_ROSE = "rose"  # in the headline of a time or a memory
_TRAITS = re.compile(r"\b(b?float16|int32|coo|csr)")


@dataclass(frozen=True)
class PublishedFinding:
    operator: str | None
    unit: str
    last_good: str  # a version of torch
    first_bad: str
    fixed_in: str | None
    text: str
    device: str | None = None  # of its case, if that names one
    original: str = ""  # the call that its way round replaces, if it has one
    replacement: str = ""


def to_json(told: Iterable[StepGroup]) -> str:
    """The large regressions of torch."""
    found = []
    for story in told:
        for step in story.steps:
            if step.series.axis == RELEASES and step.judged.verdict.is_worse:
                operator = next(filter(None, map(step_groups.operator_of, story.steps)), None)
                names = (step.before.name, step.after.name, step.as_of.name)
                good, bad, fixed = (name.removeprefix("torch-") for name in names)
                device, headline = _device(step.series.params), step_groups.headline(step)
                if device == "cpu":  # a GPU is named in the headline
                    headline += ", on the CPU"
                said = [headline, step_groups.state(step), step_groups.way_round(step, story)]
                text = " ".join(f"{sentence}." for sentence in said if sentence)
                cure = fixed if step.state is State.UNDONE else None
                entry = PublishedFinding(operator, step.series.unit, good, bad, cure, text, device)
                if not step_groups.is_slight(step):
                    found.append(asdict(entry))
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
    """What is known of the operator or call that leads a regression between two torches."""
    if case.verdict is not Verdict.SLOWER or not case.operators:
        return ""
    blamed = explanations.blamed_call(case)
    if case.label and explanations.blamed_line(case):
        return ""
    device = _device(case.params)
    if case.label and case.unit == "seconds":
        device = "cuda" if case.gpu else "cpu"
    elif blamed and blamed.call:
        device = blamed.call.device
    candidates = [
        entry
        for entry in entries()
        if entry.unit == case.unit
        and device in (None, entry.device)
        and spans(entry, before, after)
    ]
    of_operator = [entry for entry in candidates if entry.operator == case.operators[0].name]
    of_call = []
    if blamed and blamed.call:
        is_backward = blamed.backward_share > 0.5
        of_call = [one for one in candidates if _is_about(one, _ROSE, blamed.call, is_backward)]
    return next((entry.text for entry in of_call + of_operator), "")


def wrong_result(found: FirstDifference, torch: str) -> str:
    """What is known of that call in the later side's torch, whichever the earlier side has."""
    if found.call is None or not found.inputs_agree:
        return ""
    for entry in entries():
        is_alike = _is_about(entry, Effect.WRONG, found.call, found.is_backward)
        if is_alike and entry.device == found.call.device and spans(entry, entry.last_good, torch):
            return entry.text
    return ""


def failure(callee: str, before: str, after: str) -> str:
    """Of a function or an import, such as "import torch_geometric"."""
    for entry in entries():
        is_alike = _topic(entry, Effect.STOPPED) in (callee, short_name(callee))
        if callee and is_alike and spans(entry, before, after):
            return entry.text
    return ""


def _topic(entry: PublishedFinding, verb: str) -> str:
    """What its headline speaks of, as "x.gather(0, int32_index)". Empty for another verb."""
    headline = entry.text.partition(" between ")[0]
    return headline.partition(f" {verb}")[0] if f" {verb}" in headline else ""


def _is_about(entry: PublishedFinding, verb: str, call: RecordedCall, is_backward: bool) -> bool:
    """The topic names the function, and no dtype or layout that the call lacks."""
    topic, name = _topic(entry, verb), call.function.rpartition(".")[2]
    is_of_other_library = "'s " in topic  # as "PyG's EdgeIndex.matmul"
    if is_of_other_library or not re.search(rf"\.{re.escape(name)}\b", topic):
        return False
    if ("backward" in topic) != is_backward:
        return False
    has = {getattr(one, trait, "") for one in call.leaves() for trait in ("dtype", "layout")}
    return set(_TRAITS.findall(topic.lower())) <= has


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
