"""What is said of a group of steps as a whole, in a history and in a comparison of two releases."""

from __future__ import annotations

from kernelwatch.analysis.compatibility_table import CompatibilityTable
from kernelwatch.measure import libraries
from kernelwatch.reporting.grouping.step_groups import StepGroup
from kernelwatch.reporting.sentences import changes, import_failures
from kernelwatch.reporting.sentences.changes import Kind
from kernelwatch.reporting.text import capitalised


def kind(group: StepGroup) -> Kind:
    if import_failures.failed_module(group.lead):
        return Kind.NOT_IMPORTABLE
    return changes.kind_of(group.lead)


def headline(group: StepGroup, compatibility: CompatibilityTable, *, along_history: bool) -> str:
    """Marked. A comparison names its two releases once, and so they are left out here."""
    if kind(group) is Kind.NOT_IMPORTABLE:
        return import_failures.statement(group.steps, compatibility, along_history=along_history)
    sentence = capitalised(changes.statement(group.lead, with_inputs=group.spares_a_namesake))
    if along_history:
        sentence += f" {changes.when(group.lead)}"
    if family := group.family:
        sentence += f", along with other {family}"
    return sentence


def affected_libraries(group: StepGroup) -> tuple[str, ...]:
    """Whose calls have changed. What fails only since it needs another library is left out."""
    if kind(group) is Kind.NOT_IMPORTABLE:
        return tuple(map(libraries.label, import_failures.failed_modules(group.steps)))
    found = (changes.case_words(step.series).library for step in group.steps)
    return tuple(dict.fromkeys(filter(None, found)))


def affected_devices(group: StepGroup) -> tuple[str, ...]:
    found = (changes.case_words(step.series).device for step in group.steps)
    return tuple(dict.fromkeys(filter(None, found)))
