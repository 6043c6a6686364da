"""Words for a call that answers an awkward input, such as NaN or an empty tensor, in a new way."""

from __future__ import annotations

from kernelwatch.analysis import awkward_values
from kernelwatch.analysis.awkward_values import BehaviourChange
from kernelwatch.analysis.judge import Judgement
from kernelwatch.reporting import markup
from kernelwatch.reporting.text import capitalised, listed
from kernelwatch.results.quantities import Quantity

_MOST_IN_FULL = 2


def applies_to(unit: str) -> bool:
    """Such a benchmark's numbers mean nothing to a reader."""
    return Quantity.from_unit(unit) is Quantity.BEHAVIOUR


def _changes(judged: Judgement) -> list[BehaviourChange]:
    assert judged.before and judged.after
    return awkward_values.changes(judged.before, judged.after)


def awkward_input(judged: Judgement) -> str:
    """That of the gravest change, such as "an empty tensor"."""
    return _changes(judged)[0].input


def predicate(judged: Judgement) -> str:
    verb = "changed how it handles" if judged.verdict.is_worse else "began to accept"
    return f"{verb} {awkward_input(judged)}"


def in_full(judged: Judgement) -> str:
    """Marked sentences, of which the last has no full stop. An error's message may be in them."""
    found = _changes(judged)
    sentences = [markup.literal(capitalised(one.in_words)) for one in found[:_MOST_IN_FULL]]
    if others := [one.input for one in found[_MOST_IN_FULL:]]:
        sentences.append(f"It has also changed for {listed(others)}")
    return ". ".join(sentences)
