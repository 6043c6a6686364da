"""Whether a call answers its awkward inputs as it did, and if not, what it gave and now gives.

What counts is an error that comes, goes or changes its class, a process that dies, another shape
or dtype, another count of NaN or infinities, and values that differ by far more than rounding.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from kernelwatch.measure.calls.behaviours import (
    ORDINARY,
    Behaviour,
    Behaviours,
    Died,
    Raised,
    ResultPart,
    Returned,
    ValueSummary,
)
from kernelwatch.results.points import Cell

# Shares of a result's norm.
_ROUNDING, _HALF_ROUNDING, _INTEGER_ROUNDING = 0.01, 0.2, 1e-5
_INPUT_ROUNDING = 1e-3
_SPREAD = 0.2  # how far a NaN spreads varies by this share with the size of a kernel's blocks
# By the key under which each is stored, and in the order in which they are told.
INPUT_WORDS = {
    ORDINARY: "ordinary inputs",
    "nan": "NaN in its input",
    "inf": "infinities in its input",
    "masked": "a row of -inf in its last tensor",
    "false": "a mask that is all False",
    "ties": "inputs that are whole numbers",
    "repeats": "repeated indices",
    "empty": "an empty tensor",
}


@dataclass(frozen=True)
class BehaviourChange:
    input: str  # as "an empty tensor"
    difference: str  # as "the result now has 64 NaN, where it had only finite values"
    is_repair: bool  # it used to fail, and no longer fails so badly

    @property
    def in_words(self) -> str:
        """A sentence, without its capital and its full stop."""
        return f"given {self.input}, {self.difference}"


def had_same_inputs(before: Cell, after: Cell) -> bool:
    old, new = before.reading.details["inputs"], after.reading.details["inputs"]
    return math.dist(old, new) <= _INPUT_ROUNDING * math.hypot(*old)


def changes(before: Cell, after: Cell) -> list[BehaviourChange]:
    """Repairs come last. If the answer to ordinary values has changed, that is the one change."""
    if before.reading.details["behaviours"] == after.reading.details["behaviours"]:
        return []
    old, new = (Behaviours.from_details(cell.reading.details).by_input for cell in (before, after))
    ordinary = old.get(ORDINARY)
    usual_parts = ordinary.parts if isinstance(ordinary, Returned) else ()
    found = []
    for key, words in INPUT_WORDS.items():
        if key not in old or key not in new:
            continue
        if difference := _difference(old[key], new[key], usual_parts):
            is_repair = _gravity(new[key]) < _gravity(old[key])
            found.append(BehaviourChange(words, difference, is_repair))
            if key == ORDINARY:
                break
    return sorted(found, key=lambda change: change.is_repair)


def _gravity(behaviour: Behaviour) -> int:
    return [Returned, Raised, Died].index(type(behaviour))


def _difference(old: Behaviour, new: Behaviour, usual_parts: tuple[ResultPart, ...]) -> str:
    """A clause, or nothing if they do not differ."""
    if isinstance(old, Returned) and isinstance(new, Returned):
        return _difference_of_results(old, new, usual_parts)
    if isinstance(old, Died) and isinstance(new, Died):
        return ""
    if isinstance(old, Raised) and isinstance(new, Raised) and old.error == new.error:
        return ""
    (old_verb, old_object), (new_verb, new_object) = _action(old), _action(new)
    return f"it now {new_verb}s {new_object}, where it used to {old_verb} {old_object}"


def _action(behaviour: Behaviour) -> tuple[str, str]:
    """A verb, and its object."""
    if isinstance(behaviour, Died):
        return "kill", f"the process ({behaviour.cause})"
    if isinstance(behaviour, Raised):
        article = "an" if behaviour.error[0] in "AEIOU" else "a"
        return "raise", f"{article} {behaviour.error} ({behaviour.message})"
    return "return", "a result"


def _difference_of_results(
    old: Returned, new: Returned, usual_parts: tuple[ResultPart, ...]
) -> str:
    now = {part.label: part for part in new.parts}
    usual_norms = {part.label: part.values.norm for part in usual_parts if part.values}
    is_half = any(part.dtype in ("float16", "bfloat16") for part in (*old.parts, *usual_parts))
    for was in old.parts:
        noun = _noun(was.label)
        part = now.get(was.label)
        if part is None:
            return f"{noun} is now missing"
        if part.shape != was.shape:
            return f"{noun} now has the shape {list(part.shape)}, where it had {list(was.shape)}"
        if part.dtype != was.dtype:
            return f"{noun} is now in {part.dtype}, where it was in {was.dtype}"
        if not was.values or not part.values:
            continue
        scale = max(was.values.norm, part.values.norm, usual_norms.get(was.label, 0))
        allowed = scale * _rounding(part.dtype, is_half=is_half)
        if predicate := _difference_of_values(was.values, part.values, allowed, part.shape):
            return f"{noun} {predicate}"
    return ""


def _noun(label: str) -> str:
    kind, _, number = label.partition(" ")
    if kind != "gradient":
        return f"its output number {number}" if number else "the result"
    if number == "1":
        return "the gradient of its input"
    return f"the gradient of its input number {number}"


def _rounding(dtype: str, *, is_half: bool) -> float:
    if "int" in dtype or dtype == "bool":
        return _INTEGER_ROUNDING
    return _HALF_ROUNDING if is_half else _ROUNDING


def _difference_of_values(
    old: ValueSummary, new: ValueSummary, allowed: float, shape: tuple[int, ...]
) -> str:
    """What follows the name of a result, or nothing."""
    counts = list(zip(_counts(old).values(), _counts(new).values(), strict=True))
    has_other_counts = any(abs(was - now) > _SPREAD * max(was, now) for was, now in counts)
    if not has_other_counts and any(was != now for was, now in counts):
        return ""  # the finite values are then not the same ones, and cannot be compared
    has_other_norm = abs(old.norm - new.norm) > allowed
    if not (has_other_counts or has_other_norm or abs(old.projection - new.projection) > allowed):
        return ""
    if math.prod(shape) == 1:
        return f"is now {_only_value(new)}, where it was {_only_value(old)}"
    if has_other_counts:
        return f"now has {_not_finite(new)}, where it had {_not_finite(old)}"
    if has_other_norm:
        return f"now has other values: its norm went from {old.norm:.4g} to {new.norm:.4g}"
    return "now has other values, or the same ones in other places"


def _counts(values: ValueSummary) -> dict[str, int]:
    return {
        "NaN": values.nans,
        "inf": values.positive_infinities,
        "-inf": values.negative_infinities,
    }


def _not_finite(values: ValueSummary) -> str:
    named = [f"{count:,} {name}" for name, count in _counts(values).items() if count]
    return " and ".join(named) or "only finite values"


def _only_value(values: ValueSummary) -> str:
    if values.nans:
        return "NaN"
    if values.positive_infinities:
        return "inf"
    return "-inf" if values.negative_infinities else f"{values.projection:g}"
