"""The operators behind a change, in a sentence."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from kernelwatch.reporting.checks import words
from kernelwatch.reporting.text import quantity
from kernelwatch.results.operators import OUTSIDE, LineChange, OperatorChange
from kernelwatch.results.quantities import Quantity
from kernelwatch.results.verdicts import Check, Comparison

_NAMED = 0.25  # of the change; an operator with less is not blamed
_ROUNDING = 0.05  # of the change; a part this close to the whole is all of it


def explanation(case: Comparison) -> str:
    known = f" kernelwatch's history knows this: {case.known}" if case.known else ""
    text = sentence(case.operators, case.unit, case.added)
    share = share_of_operators(case.operators, case.unit, case.added)
    if case.label and share < 0.5:
        # A script's profiles are of a few steps, and the cause may lie anywhere in its run.
        of_lines = sentence_of_lines(case.lines, case.added)
        text = of_lines or (text if share else "")
    return (text + known).strip()


def explained(check: Check) -> list[str]:
    return [f"{words.label(case)}: {text}" for case in check.cases if (text := explanation(case))]


def sentence(operators: Sequence[OperatorChange], unit: str, added: float) -> str:
    """`added` is the whole change, and negative for a fall. Empty without profiles."""
    if not operators or not added:
        return ""
    leading = [one for one in operators[:2] if one.added(unit) / added >= _NAMED]
    if Quantity.from_unit(unit) is Quantity.TIME:
        text = _of_time(leading, operators[0], added)
    else:
        text = _of_memory(leading)
    # An operator that took another's place has not cost all of its time.
    opposite = min(operators, key=lambda one: one.added(unit) / added)
    word = "less" if added > 0 else "more"
    excess = sum(one.added(unit) for one in leading) - added
    if leading and opposite.name != OUTSIDE and opposite.added(unit) / added <= -_NAMED:
        size = quantity(abs(opposite.added(unit)), unit)
        text += f"; {opposite.name}{_calls(opposite, ',')} takes {size} {word}"
    elif Quantity.from_unit(unit) is Quantity.TIME and excess / added >= _ROUNDING:
        text += f"; the rest of the call takes {quantity(abs(excess), unit)} {word}"
    return f"{text}."


def share_of_operators(operators: Sequence[OperatorChange], unit: str, added: float) -> float:
    """Of the change, that of torch's own operators which `sentence` names."""
    shares = [one.added(unit) / added for one in operators[:2] if added and _is_of_torch(one)]
    return sum(share for share in shares if share >= _NAMED)


def _is_of_torch(one: OperatorChange) -> bool:
    """torch's profiler also lists stretches of Python, such as `Optimizer.step#Adam.step`."""
    return one.name != OUTSIDE and "#" not in one.name


def sentence_of_lines(lines: Sequence[LineChange], added: float) -> str:
    """Empty if no line has a large part of the change."""
    parts = []
    for one in _by_function(lines)[:2]:
        share = (one.after - one.before) / added if added else 0
        if share < _NAMED:
            continue
        # The lines are sampled, so their figures are rough.
        size = "nearly all" if share > 0.8 else f"about {round(10 * share) * 10}%"
        names = [one.callee] if one.callee else []
        if one.function.isidentifier():  # and no `<module>` or `<lambda>`
            names.append(f"`{one.function}`")
        place = f"in {', called by '.join(names)} ({one.line})" if names else f"at {one.line}"
        parts.append(f"{size} is {place}")
    return f"Of {_whole(added)}, {', and '.join(parts)}." if parts else ""


def _by_function(lines: Sequence[LineChange]) -> list[LineChange]:
    """Lines of one function that call the same, or no, library are told as one, at the first."""
    joined: dict[tuple[str, ...], LineChange] = {}
    for one in lines:
        place = one.line.rpartition(":")[0] if one.function.isidentifier() else one.line
        key = (place, one.function, one.callee)
        if first := joined.get(key):
            before, after = first.before + one.before, first.after + one.after
            joined[key] = dataclasses.replace(first, before=before, after=after)
        else:
            joined[key] = one
    return list(joined.values())


def _whole(added: float) -> str:
    return f"the {quantity(abs(added), 'seconds')} {'added' if added > 0 else 'saved'}"


def _of_time(leading: list[OperatorChange], largest: OperatorChange, added: float) -> str:
    whole = _whole(added)
    if not leading:
        return f"No one operator has a quarter of {whole}; the largest part is {_where(largest)}"
    parts = []
    for one in leading:
        own = abs(one.added("seconds"))
        size = "all of it" if abs(own / abs(added) - 1) < _ROUNDING else quantity(own, "seconds")
        parts.append(f"{size} is {_where(one)}{_calls(one)}")
    return f"Of {whole}, {', and '.join(parts)}"


def _of_memory(leading: list[OperatorChange]) -> str:
    if not leading:
        return (
            "No operator of torch's allocates that much more or less, so tensors live for another"
            " span, or another library allocates it"
        )
    return ", and ".join(
        f"{_named(one)}{_calls(one, ',')} allocates {quantity(one.after.memory, 'bytes')} in a call"
        + (f", against {quantity(one.before.memory, 'bytes')} before" if one.before.calls else "")
        for one in leading
    )


def _where(one: OperatorChange) -> str:
    return OUTSIDE if one.name == OUTSIDE else f"in {_named(one)}"


def _named(one: OperatorChange) -> str:
    return f"{one.name} ({one.line})" if one.line else one.name


def _calls(one: OperatorChange, end: str = "") -> str:
    old, new = one.before.calls, one.after.calls
    if one.name == OUTSIDE or old is None or new is None:
        return ""
    if not old or not new:
        return f", which is {'new' if new else 'no longer called'}{end}"
    if old == new:
        return f", called as often as before{end}"
    return f", called {new:g} time{'s' * (new != 1)} against {old:g} before{end}"
