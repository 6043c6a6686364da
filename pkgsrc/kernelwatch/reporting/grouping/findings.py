"""A history's findings as they are told: one for each cause, alike in the terminal and on the site.

All sentences are marked, as `reporting/markup.py` has it. One with nothing to say is empty.
"""

from __future__ import annotations

import dataclasses
import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernelwatch.analysis import derived
from kernelwatch.analysis.compatibility_table import CompatibilityTable
from kernelwatch.analysis.faults import Fault
from kernelwatch.analysis.series import Series
from kernelwatch.analysis.steps import State, Step
from kernelwatch.analysis.workarounds.replacements import Replacement
from kernelwatch.reporting import markup, names, next_steps, reproducers
from kernelwatch.reporting.grouping import standing_faults, step_groups, told_groups
from kernelwatch.reporting.grouping.step_groups import StepGroup
from kernelwatch.reporting.grouping.step_ranks import Tier
from kernelwatch.reporting.naming import functions
from kernelwatch.reporting.sentences import changes, step_sentences
from kernelwatch.reporting.sentences.changes import Kind
from kernelwatch.reporting.sentences.step_sentences import MachineLabels
from kernelwatch.reporting.text import full_sentence, listed
from kernelwatch.results import trials
from kernelwatch.results.runs import short

_MOST_WORDS_IN_ID, _LONGEST_NAME_IN_ID = 6, 60
_WORDS_FOR_KIND = {  # by which a reader may search for it, besides its own
    Kind.NOT_IMPORTABLE: "import error fails failure broken breaks crashes incompatible",
    Kind.WRONG: "incorrect results bug silent",
    Kind.ERROR: "fails failure broken breaks crashes exception",
    Kind.CHANGED: "behaviour behavior different",
    Kind.LEAK: "leaks grows",
    Kind.SLOWER: "slowdown time speed performance",
    Kind.MORE_MEMORY: "ram oom",
    Kind.LESS_ACCURATE: "accuracy precision",
    Kind.REPAIRED: "fixed",
    Kind.FASTER: "speedup time performance",
    Kind.MORE_ACCURATE: "accuracy precision",
}


class AffectedOperation(NamedTuple):
    operation: str
    figure: str
    step: Step | None  # None if it was always so


@dataclass(frozen=True, eq=False)
class Finding:
    id: str  # of lower-case letters, digits, dots and hyphens
    kind: Kind
    tier: Tier
    headline: str  # without a full stop
    title: str  # only what has changed
    figure: str  # such as "17× slower"
    series: Series  # the case that the sentences quote
    affected: tuple[AffectedOperation, ...]  # the quoted one first
    libraries: tuple[str, ...]  # such as "PyG"
    devices: tuple[str, ...]
    machines: tuple[str, ...]  # by their stored names, the quoted one first
    after: str  # the first release or commit that shows it
    measured: str
    today: str
    cause: str
    also: str
    command: str  # that shows it on the reader's machine
    search_words: str
    # A fault that has always been there has none of the rest.
    steps: tuple[Step, ...] = ()  # the quoted one first
    before: str | None = None
    fixed_in: str | None = None
    stands: bool = True
    ratio: float | None = None
    ratio_today: float | None = None  # also against `before`
    advice: str = ""
    advice_without_code: str = ""  # to follow `replacement`, where that is shown by itself
    replacement: Replacement | None = None
    elsewhere: str = ""
    other_changes: str = ""
    command_without_other_changes: str | None = None

    @property
    def axis(self) -> str:
        return self.series.axis

    @property
    def lead(self) -> Step | None:
        return self.steps[0] if self.steps else None

    @property
    def sentences(self) -> list[str]:
        """What follows the headline."""
        in_order = [self.today, self.advice, self.cause, self.measured, self.also, self.elsewhere]
        return [sentence for sentence in (*in_order, self.other_changes) if sentence]

    @property
    def reproducer_command(self) -> str | None:
        """It writes a script for a bug report. Finding out whether it can takes some time."""
        if self.lead and reproducers.covers(self.series.benchmark, self.series.params):
            return next_steps.reproducer_of(self.lead)
        return None

    def matches(self, query: str) -> bool:
        """Each of its words must be found, in any order, and may be only part of a word."""
        return all(word in self.search_words for word in query.lower().split())


def find_all(
    everything: Collection[Series],
    steps: Iterable[Step],
    machine_labels: MachineLabels | None = None,
    compatibility: CompatibilityTable | None = None,
    selected: Iterable[Series] | None = None,
) -> list[Finding]:
    """What hurts most comes first, and changes for the better come last.

    `compatibility` says which releases work together. By default it is the published table.
    If `steps` are those of only some `selected` series, only their older faults are told, too.
    """
    steps, labels = list(steps), machine_labels or {}
    table = compatibility or CompatibilityTable(trials.published())
    found = [
        _of_group(group, labels, table) for group in step_groups.group_by_cause(steps, everything)
    ]
    faults = standing_faults.grouped(everything if selected is None else selected, steps)
    found += [_of_faults(alike, labels) for alike in faults]
    found.sort(key=lambda finding: (not finding.kind.is_worse, finding.tier))
    return _with_distinct_ids(found)


def _of_group(group: StepGroup, labels: MachineLabels, table: CompatibilityTable) -> Finding:
    lead, kind = group.lead, told_groups.kind(group)
    libraries = told_groups.affected_libraries(group)
    headline = told_groups.headline(group, table, along_history=True)
    title, figure = changes.what_changed(lead), changes.figure(lead.judged, lead.series.unit)
    also = step_sentences.also(group.steps)
    if kind is Kind.NOT_IMPORTABLE:
        title, figure, also = listed(list(libraries)), kind.value, ""
    id = _id(lead.series, kind, lead.after.name)
    now = derived.what_remains(lead)
    machine = step_sentences.machine_label(lead.series.machine, labels)
    operators = {step_groups.operator_of(step) or "" for step in group.steps}
    cause = full_sentence(step_sentences.cause(lead))
    if again := step_sentences.changed_again(group.steps):
        cause += f" {again}."
    error = cause if kind.is_failure or kind is Kind.CHANGED else ""
    finding = Finding(
        id=id,
        kind=kind,
        tier=group.rank.tier,
        headline=headline,
        title=title,
        figure=figure,
        series=lead.series,
        affected=tuple(
            AffectedOperation(operation, changes.figure(step.judged, step.series.unit), step)
            for operation, step in step_sentences.by_operation(group.steps).items()
        ),
        libraries=libraries,
        devices=told_groups.affected_devices(group),
        machines=tuple(step_sentences.by_machine(group.steps)),
        after=lead.after.name,
        measured=full_sentence(step_sentences.measured(lead, machine)),
        today=full_sentence(step_sentences.state(lead)),
        cause=cause,
        also=full_sentence(also),
        command=next_steps.check_of(lead),
        search_words=_search_words(
            kind, [step.series for step in group.steps], [id, headline, error, *sorted(operators)]
        ),
        steps=tuple(group.steps),
        before=lead.before.name,
        fixed_in=lead.as_of.name if lead.state is State.UNDONE else None,
        stands=lead.stands,
        ratio=lead.judged.ratio,
        ratio_today=now.ratio if now else None,
        elsewhere=full_sentence(step_sentences.elsewhere(group.steps, labels)),
        other_changes=full_sentence(step_sentences.other_differences(lead)),
        command_without_other_changes=next_steps.telling_apart(lead),
    )
    return _with_advice(finding, group, labels)


def _with_advice(finding: Finding, group: StepGroup, labels: MachineLabels) -> Finding:
    step = step_sentences.step_with_a_way_round(group.steps)
    if not step or not step.way_round:
        cure = step_sentences.known_cure(group.lead)
        return dataclasses.replace(finding, advice=cure, advice_without_code=cure)
    advice = step_sentences.advice(step, group.lead, group.measured, labels)
    stored = step.way_round.replacement
    original, code = (
        markup.unmarked(names.call_code(one)) for one in (stored.original, stored.code)
    )
    replacement = dataclasses.replace(stored, original=original, code=code)
    return dataclasses.replace(
        finding,
        advice=full_sentence(advice.whole),
        advice_without_code=advice.without_code,
        replacement=replacement,
    )


def _of_faults(alike: Sequence[Fault], labels: MachineLabels) -> Finding:
    fault = alike[0]
    series, kind = fault.series, Kind.WRONG if fault.is_wrong else Kind.LEAK
    words = [changes.case_words(one.series) for one in alike]
    operations = list(dict.fromkeys(one.variant for one in words))
    headline, id = standing_faults.headline(fault), _id(series, kind, "always")
    machine = step_sentences.machine_label(series.machine, labels)
    others = step_sentences.shortened(operations[1:])
    return Finding(
        id=id,
        kind=kind,
        tier=Tier.ALWAYS_FAULTY,
        headline=headline,
        title=operations[0],
        figure=kind.value,
        series=series,
        affected=tuple(AffectedOperation(one, kind.value, None) for one in operations),
        libraries=tuple(dict.fromkeys(one.library for one in words if one.library)),
        devices=tuple(dict.fromkeys(one.device for one in words if one.device)),
        machines=tuple(dict.fromkeys(one.series.machine for one in alike)),
        after=fault.samples[0].name,
        measured=f"Seen{step_sentences.circumstances(series, machine)}.",
        today="No upgrade is known to have caused it.",
        cause=full_sentence(standing_faults.extent(fault)),
        also=f"Also affected: {others}." if others else "",
        command=next_steps.run_of(series, fault.samples[-1].name),
        search_words=_search_words(kind, [one.series for one in alike], [id, headline]),
    )


def _search_words(kind: Kind, cases: Iterable[Series], more: Iterable[str]) -> str:
    texts = [*map(markup.unmarked, more), kind.value, _WORDS_FOR_KIND.get(kind, "")]
    texts.append("regression" if kind.is_worse else "improvement")
    for words in dict.fromkeys(map(changes.case_words, cases)):
        texts += [markup.unmarked(words.variant), words.search_words, *sorted(words.traits)]
        texts += [words.device, words.on_device]
    return " ".join(dict.fromkeys(" ".join(texts).lower().split()))


def _id(series: Series, kind: Kind, point: str) -> str:
    """Of what stays the same when further sizes, forms, machines and releases are measured."""
    words = changes.case_words(series)
    if kind is Kind.NOT_IMPORTABLE:
        name = words.library
    elif words.function:
        layouts = sorted(words.traits & functions.LAYOUTS)
        name = " ".join([functions.base_name(words.function), *layouts])
    else:
        name = " ".join(markup.unmarked(words.operation).split()[:_MOST_WORDS_IN_ID])
    gpu = "gpu" if words.device == "cuda" else ""
    text = " ".join([name[:_LONGEST_NAME_IN_ID], kind.value, gpu, short(point)])
    return re.sub(r"[^a-z0-9.]+", "-", text.lower().replace("'s", "")).strip("-.")


def _with_distinct_ids(found: Sequence[Finding]) -> list[Finding]:
    """Of those that share an id, all but one get a digest of their case. Their rank has no say."""

    def identity(finding: Finding) -> str:
        return f"{finding.series.key} {finding.before} {finding.fixed_in}"

    by_id: dict[str, list[Finding]] = defaultdict(list)
    for finding in found:
        by_id[finding.id].append(finding)
    distinct = []
    for finding in found:
        if finding is min(by_id[finding.id], key=identity):
            distinct.append(finding)
            continue
        id = f"{finding.id}-{hashlib.sha256(identity(finding).encode()).hexdigest()[:6]}"
        search_words = f"{id} {finding.search_words}"
        distinct.append(dataclasses.replace(finding, id=id, search_words=search_words))
    return distinct
