"""Whether a call answers its awkward inputs as it did, and if not, what it gave and now gives.

What counts is an error that comes, goes or changes its class, a process that dies, another shape
or dtype, another count of NaN or infinities, and values that differ by far more than rounding.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from kernelwatch.measure.calls.behaviours import (
    INPUTS,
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


@dataclass(frozen=True)
class BehaviourChange:
    input: str  # as "an empty tensor"
    before: str  # as "a result with 64 NaN" or "a RuntimeError (...)"
    after: str
    is_repair: bool  # it used to fail, and no longer fails so badly

    @property
    def in_words(self) -> str:
        """It follows the name of the call."""
        return f"gives {self.after} for {self.input}, where it gave {self.before}"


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
    for key, words in INPUTS.items():
        if key not in old or key not in new:
            continue
        if difference := _difference(old[key], new[key], usual_parts):
            is_repair = _gravity(new[key]) < _gravity(old[key])
            found.append(BehaviourChange(words, *difference, is_repair))
            if key == ORDINARY:
                break
    return sorted(found, key=lambda change: change.is_repair)


def _gravity(behaviour: Behaviour) -> int:
    return [Returned, Raised, Died].index(type(behaviour))


def _difference(
    old: Behaviour, new: Behaviour, usual_parts: tuple[ResultPart, ...]
) -> tuple[str, str] | None:
    """Each side in words, if they differ."""
    if isinstance(old, Returned) and isinstance(new, Returned):
        return _difference_of_results(old, new, usual_parts)
    if isinstance(old, Died) and isinstance(new, Died):
        return None
    if isinstance(old, Raised) and isinstance(new, Raised) and old.error == new.error:
        return None
    return _in_brief(old), _in_brief(new)


def _in_brief(behaviour: Behaviour) -> str:
    if isinstance(behaviour, Died):
        return f"a crash of the process ({behaviour.cause})"
    if isinstance(behaviour, Raised):
        article = "an" if behaviour.error[0] in "AEIOU" else "a"
        return f"{article} {behaviour.error} ({behaviour.message})"
    if not behaviour.parts:
        return "no tensor"
    return f"a result of shape {list(behaviour.parts[0].shape)}"


def _difference_of_results(
    old: Returned, new: Returned, usual_parts: tuple[ResultPart, ...]
) -> tuple[str, str] | None:
    now = {part.label: part for part in new.parts}
    usual_norms = {part.label: part.values.norm for part in usual_parts if part.values}
    is_half = any(part.dtype in ("float16", "bfloat16") for part in (*old.parts, *usual_parts))
    for was in old.parts:
        noun = _noun(was.label)
        part = now.get(was.label)
        if part is None:
            return noun, f"no {noun.removeprefix('a ')}"
        if part.shape != was.shape:
            return f"{noun} of shape {list(was.shape)}", f"{noun} of shape {list(part.shape)}"
        if part.dtype != was.dtype:
            return f"{noun} in {was.dtype}", f"{noun} in {part.dtype}"
        if not was.values or not part.values:
            continue
        scale = max(was.values.norm, part.values.norm, usual_norms.get(was.label, 0))
        allowed = scale * _rounding(part.dtype, is_half=is_half)
        if words := _difference_of_values(was.values, part.values, allowed, part.shape):
            return f"{noun} {words[0]}", f"{noun} {words[1]}"
    return None


def _noun(label: str) -> str:
    kind, _, number = label.partition(" ")
    if kind == "gradient":
        return f"a gradient of tensor {number}"
    return f"an output {number}" if number else "a result"


def _rounding(dtype: str, *, is_half: bool) -> float:
    if "int" in dtype or dtype == "bool":
        return _INTEGER_ROUNDING
    return _HALF_ROUNDING if is_half else _ROUNDING


def _difference_of_values(
    old: ValueSummary, new: ValueSummary, allowed: float, shape: tuple[int, ...]
) -> tuple[str, str] | None:
    counts = list(zip(_counts(old).values(), _counts(new).values(), strict=True))
    has_other_counts = any(abs(was - now) > _SPREAD * max(was, now) for was, now in counts)
    if not has_other_counts and any(was != now for was, now in counts):
        return None  # the finite values are then not the same ones, and cannot be compared
    has_other_norm = abs(old.norm - new.norm) > allowed
    if not (has_other_counts or has_other_norm or abs(old.projection - new.projection) > allowed):
        return None
    if math.prod(shape) == 1:
        return f"of {_only_value(old)}", f"of {_only_value(new)}"
    if has_other_counts:
        return f"with {_not_finite(old)}", f"with {_not_finite(new)}"
    if has_other_norm:
        return f"of norm {old.norm:.4g}", f"of norm {new.norm:.4g}"
    return "of about the same norm", "with other values, or in another order,"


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
