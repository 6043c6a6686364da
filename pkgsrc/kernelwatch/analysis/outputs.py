"""Whether a user's code gives the same results on two sides."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from kernelwatch.results.verdicts import Agreement

# An optimizer carries rounding from step to step, so the limit triples with each, up to the second.
_ROUNDING, _MOST_ROUNDING, _COARSE_ROUNDING = 3e-5, 1e-3, 3e-2

Outputs = dict[str, Any]  # the details of a script's metric `outputs`


class _Pair(NamedTuple):
    where: str
    old: dict[str, Any]
    new: dict[str, Any]
    limit: float


def compare(
    before: Outputs, after: Outputs, again: Callable[[], list[Outputs]]
) -> tuple[Agreement, str]:
    """`again` runs both sides once more, with their random draws."""
    pairs = list(_pairs(before, after))
    if not pairs:
        return Agreement.NOT_COMPARED, "it returns no numbers, and runs no backward pass"
    for where, old, new, _ in pairs:
        if new["not_finite"] and not old["not_finite"]:
            return Agreement.WRONG, f"{where} holds NaN or inf on the later side alone"
    if not (moved := next(filter(_differs, pairs), None)):
        count = min(len(before["calls"]), len(after["calls"]))
        return Agreement.EQUAL, f"the {before['of']} of the first {count} {_noun(before)}s"
    text, repeats = _difference(*moved[:3]), again()
    for first, second in zip((before, after), repeats, strict=False):
        if any(map(_differs, _pairs(first, second))):
            return Agreement.NOT_COMPARED, "it varies from run to run, although it is seeded"
    draws = [one["draws"] for one in repeats] if len(repeats) == 2 else [[], []]
    for old_draw, new_draw in zip(*draws, strict=False):
        if old_draw[0] != new_draw[0]:
            _, name, line = new_draw
            source = f"{name} at {line}" if line else name
            return Agreement.RANDOM, f"{source} draws other numbers from the same seed, so {text}"
    is_reshaped = moved.old["shape"] != moved.new["shape"]
    return Agreement.WRONG if is_reshaped else Agreement.DIFFERENT, text


def _noun(outputs: Outputs) -> str:
    return "step" if "device" in outputs else "call"


def _pairs(before: Outputs, after: Outputs) -> Iterator[_Pair]:
    nothing = {"shape": None, "not_finite": 0, "coarse": False}
    for number, calls in enumerate(zip(before["calls"], after["calls"], strict=False), 1):
        for old, new in itertools.zip_longest(*calls, fillvalue=nothing):
            limit = min(_ROUNDING * 3 ** (number - 1), _MOST_ROUNDING)
            where = f"the {before['of']} of {_noun(before)} {number}"
            yield _Pair(where, old, new, _COARSE_ROUNDING if old["coarse"] else limit)


def _differs(pair: _Pair) -> bool:
    _, old, new, limit = pair
    if old["shape"] != new["shape"] or old["not_finite"] != new["not_finite"]:
        return True
    return _gap(old, new) > limit


def _gap(old: dict[str, Any], new: dict[str, Any]) -> float:
    was, now = ([one["magnitude"], *one["values"]] for one in (old, new))
    largest = max(abs(a - b) for a, b in zip(was, now, strict=False))
    return float(largest / (max(map(abs, was + now)) or 1))


def _difference(where: str, old: dict[str, Any], new: dict[str, Any]) -> str:
    if old["shape"] != new["shape"]:
        was, now = ("none" if one["shape"] is None else tuple(one["shape"]) for one in (old, new))
        return f"{where} has the shape {now}, against {was} before"
    if len(old["values"]) == 1:
        return f"{where} is {new['values'][0]:.6g}, against {old['values'][0]:.6g} before"
    return f"{where} differs by up to {_gap(old, new):.1%} of its largest value"
