"""The regressions of kernelwatch's own history, which the wheel carries for users' checks."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass

from packaging.version import InvalidVersion, Version

from kernelwatch.analysis.steps import State, Step
from kernelwatch.measure.calls.records import RecordedCall, SparseArgument
from kernelwatch.measure.calls.sources import short_name
from kernelwatch.project import new_history
from kernelwatch.reporting import explanations, markup
from kernelwatch.reporting.grouping import step_groups, step_ranks
from kernelwatch.reporting.grouping.step_groups import StepGroup
from kernelwatch.reporting.naming import functions
from kernelwatch.reporting.sentences import changes, step_sentences
from kernelwatch.reporting.sentences.changes import Kind
from kernelwatch.reporting.text import capitalised
from kernelwatch.results.axes import RELEASES
from kernelwatch.results.causes import FirstDifference
from kernelwatch.results.points import Params, plain
from kernelwatch.results.verdicts import Comparison, Verdict

FILE = "data/findings.json"  # within the site
_COSTS = (Kind.SLOWER, Kind.MORE_MEMORY, Kind.LEAK)


@dataclass(frozen=True)
class PublishedFinding:
    """One cause has one for each function that it hits."""

    operator: str | None
    unit: str
    last_good: str  # a version of torch
    first_bad: str
    fixed_in: str | None
    text: str
    device: str | None = None  # of its case, if that names one
    leads_its_cause: bool = True
    kind: str = ""  # a value of `changes.Kind`
    operation: str = ""  # as "import torch_geometric"
    function: str = ""  # as "torch.nn.functional.dropout", if the operation is one
    is_backward: bool = False
    traits: Sequence[str] = ()  # the dtypes and layouts that it takes, as "bfloat16" and "csr"
    # The two sides of its way round, as expressions in the same variables.
    original: str = ""
    replacement: str = ""


def to_json(groups: Iterable[StepGroup]) -> str:
    """The large regressions of torch."""
    found = [asdict(entry) for group in groups for entry in _entries_of(group)]
    return json.dumps(found, indent=0)


def _entries_of(group: StepGroup) -> Iterator[PublishedFinding]:
    operator = next(filter(None, map(step_groups.operator_of, group.steps)), None)
    told: set[object] = set()
    for step in group.steps:
        is_regression = step.series.axis == RELEASES and step.judged.verdict.is_worse
        if not is_regression or step_ranks.is_slight(step):
            continue
        words = changes.case_words(step.series)
        call = (words.function, words.is_backward, words.traits, words.device, step.judged.verdict)
        if not told or (words.function and call not in told):
            yield _entry(step, group, operator, leads_its_cause=not told)
            told.add(call)


def _entry(
    step: Step, group: StepGroup, operator: str | None, *, leads_its_cause: bool
) -> PublishedFinding:
    words, way = changes.case_words(step.series), step.way_round
    said = [
        f"{capitalised(changes.statement(step))} {changes.when(step)}",
        step_sentences.state(step),
    ]
    if way:
        said.append(step_sentences.advice(step, step, group.measured, {}).whole)
    points = (step.before, step.after, step.as_of)
    good, bad, latest = (point.name.removeprefix("torch-") for point in points)
    return PublishedFinding(
        operator,
        step.series.unit,
        last_good=good,
        first_bad=bad,
        fixed_in=latest if step.state is State.UNDONE else None,
        text=" ".join(f"{sentence.rstrip('.')}." for sentence in said if sentence),
        device=words.device or None,
        leads_its_cause=leads_its_cause,
        kind=changes.kind_of(step),
        operation=markup.unmarked(words.operation),
        function=words.function,
        is_backward=words.is_backward,
        traits=sorted(words.traits),
        original=way.replacement.original if way else "",
        replacement=way.replacement.code if way else "",
    )


def _device(params: Params) -> str | None:
    return next((value for value in plain(params[:1]) if value in ("cpu", "cuda")), None)


def entries() -> list[PublishedFinding]:
    path = new_history.shipped(f"html/{FILE}")
    if not path.exists():
        return []
    return [PublishedFinding(**fields) for fields in json.loads(path.read_bytes())]


def entries_by_cause() -> list[list[PublishedFinding]]:
    """Each list begins with the entry that leads its cause."""
    causes: list[list[PublishedFinding]] = []
    for entry in entries():
        if entry.leads_its_cause:
            causes.append([])
        causes[-1].append(entry)
    return causes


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
        costs = [entry for entry in candidates if entry.kind in _COSTS]
        of_call = _about(blamed.call, costs, is_backward=blamed.backward_share > 0.5)
    return next((entry.text for entry in of_call + of_operator), "")


def wrong_result(found: FirstDifference, torch: str) -> str:
    """What is known of that call in the later side's torch, whichever the earlier side has."""
    if found.call is None or not found.inputs_agree:
        return ""
    candidates = [
        entry
        for entry in entries()
        if entry.device == found.call.device and spans(entry, entry.last_good, torch)
    ]
    wrong = [entry for entry in candidates if entry.kind == Kind.WRONG]
    alike = _about(found.call, wrong, is_backward=found.is_backward)
    return alike[0].text if alike else ""


def failure(callee: str, before: str, after: str) -> str:
    """Of a function or an import, such as "import torch_geometric"."""
    for entry in entries():
        is_alike = {callee, short_name(callee)} & {entry.operation, entry.function}
        if callee and is_alike and entry.kind == Kind.ERROR and spans(entry, before, after):
            return entry.text
    return ""


def _about(
    call: RecordedCall, candidates: Iterable[PublishedFinding], *, is_backward: bool
) -> list[PublishedFinding]:
    """Those of its function that need no dtype or layout that it lacks, the most specific first."""
    has = {call.autocast, *(tensor.dtype for tensor in call.tensors())}
    has.update(one.layout for one in call.tensors() if isinstance(one, SparseArgument))
    name = functions.base_name(call.function)
    found = []
    for entry in candidates:
        is_same = (
            entry.function.startswith("torch.") and functions.base_name(entry.function) == name
        )
        if is_same and entry.is_backward == is_backward and has.issuperset(entry.traits):
            found.append(entry)
    return sorted(found, key=lambda entry: -len(entry.traits))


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
