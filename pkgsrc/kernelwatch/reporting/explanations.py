"""The operators, calls or lines behind a change, in a sentence."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from kernelwatch.measure.calls.sources import short_name
from kernelwatch.reporting import markup, names
from kernelwatch.reporting.checks import causes, words
from kernelwatch.reporting.checks.causes import NAMED_SHARE
from kernelwatch.reporting.text import quantity
from kernelwatch.results.causes import CallChange
from kernelwatch.results.operators import OUTSIDE, LineChange, OperatorChange
from kernelwatch.results.points import Params
from kernelwatch.results.quantities import Quantity
from kernelwatch.results.verdicts import Check, Comparison

_ROUNDING = 0.05  # of the change; a part this close to the whole is all of it
_MOST_OF_IT, _NEARLY_ALL = 0.5, 0.8


def explanation(case: Comparison) -> str:
    said = [_cause(case)]
    if case.gpu:
        said.append(causes.gpu(case.gpu, case.added))
    if case.known:
        said.append(words.from_the_history(case.known))
    return " ".join(filter(None, said))


def blamed_line(case: Comparison) -> LineChange | None:
    """A script's profiles are of a few steps, and the cause may lie anywhere in its run."""
    if case.gpu and case.gpu.has_most_of_change(case.before or 0, case.after or 0):
        return None  # the line would be one that waits for the GPU
    in_torch = (
        share_of_operators(one, case.unit, case.added) for one in (_calls_of(case), case.operators)
    )
    if max(in_torch) >= _MOST_OF_IT or not sentence_of_lines(case.lines, case.added):
        return None
    return _by_function(case.lines)[0]


def blamed_call(case: Comparison) -> CallChange | None:
    """Unless operators that no call was seen to make have more of the change, as compiled ones."""
    calls = _calls_of(case)
    if not share_of_operators(calls, case.unit, case.added) or blamed_line(case):
        return None
    of_all_calls = sum(max(call.added(case.unit) / case.added, 0) for call in calls)
    if of_all_calls < _MOST_OF_IT <= share_of_operators(case.operators, case.unit, case.added):
        return None
    return case.calls[0]


def _cause(case: Comparison) -> str:
    if case.calls and not case.operators:
        return causes.leak(case.calls, case.added)
    if blamed_line(case):
        return sentence_of_lines(case.lines, case.added)
    if blamed_call(case):
        return sentence(_calls_of(case), case.unit, case.added, "step")
    if not case.label:
        return sentence_on_case(case.benchmark, case.params, case.operators, case.unit, case.added)
    if not share_of_operators(case.operators, case.unit, case.added):
        return ""
    return sentence(case.operators, case.unit, case.added, "step")


def _calls_of(case: Comparison) -> list[OperatorChange]:
    return [causes.as_operator(call) for call in case.calls]


def explained(check: Check) -> list[str]:
    return [f"{words.label(case)}: {text}" for case in check.cases if (text := explanation(case))]


def sentence_on_case(
    benchmark: str, params: Params, operators: Sequence[OperatorChange], unit: str, added: float
) -> str:
    """As `sentence`. That NumPy's or SciPy's change lies outside torch goes without saying."""
    if not names.uses_torch(benchmark, params) and not share_of_operators(operators, unit, added):
        return ""
    return sentence(operators, unit, added)


def sentence(
    operators: Sequence[OperatorChange], unit: str, added: float, noun: str = "call"
) -> str:
    """`added` is the whole change of what `noun` names, and negative for a fall.

    Empty without profiles.
    """
    if not operators or not added:
        return ""
    leading = [one for one in operators[:2] if one.added(unit) / added >= NAMED_SHARE]
    if Quantity.from_unit(unit) is Quantity.TIME:
        text = _sentence_on_time(leading, operators[0], added)
    else:
        text = _sentence_on_memory(leading, noun)
    # An operator that took another's place has not cost all that it takes.
    opposite = min(operators, key=lambda one: one.added(unit) / added)
    if leading and opposite.name != OUTSIDE and opposite.added(unit) / added <= -NAMED_SHARE:
        text += f"; the change would be larger, but {_counterweight(opposite, unit)}"
    return f"{text}."


def _counterweight(one: OperatorChange, unit: str) -> str:
    verb = "takes" if Quantity.from_unit(unit) is Quantity.TIME else "allocates"
    direction = "more" if one.added(unit) > 0 else "less"
    return f"{one.name}{_calls(one, ',')} {verb} {quantity(abs(one.added(unit)), unit)} {direction}"


def share_of_operators(operators: Sequence[OperatorChange], unit: str, added: float) -> float:
    """Of the change, that of torch's own operators which `sentence` names."""
    shares = [one.added(unit) / added for one in operators[:2] if added and _is_of_torch(one)]
    return sum(share for share in shares if share >= NAMED_SHARE)


def _is_of_torch(one: OperatorChange) -> bool:
    """torch's profiler also lists stretches of Python, such as `Optimizer.step#Adam.step`."""
    return one.name != OUTSIDE and "#" not in one.name


def sentence_of_lines(lines: Sequence[LineChange], added: float) -> str:
    """Empty if no line has a large part of the change."""
    if not added:
        return ""
    shares = {one: (one.after - one.before) / added for one in _by_function(lines)[:2]}
    # The lines are sampled, so their figures are rough.
    tenths = {one: round(10 * share) for one, share in shares.items() if share >= NAMED_SHARE}
    if not tenths:
        return ""
    if sum(tenths.values()) > 10 or max(shares.values()) > _NEARLY_ALL:
        return f"Of {_whole(added)}, nearly all is {', and '.join(map(_place_of, tenths))}."
    parts = [f"about {10 * count}% is {_place_of(one)}" for one, count in tenths.items()]
    return f"Of {_whole(added)}, {', and '.join(parts)}."


def _place_of(one: LineChange) -> str:
    if one.awaits_loader:
        return (
            f"a wait for the DataLoader's workers ({one.line}), and no work of the training's own"
        )
    callers = [short_name(name) for name in (one.innermost, one.callee) if name]
    if one.written:
        callers.append(markup.code(one.written))
    if one.function.isidentifier():  # and no `<module>` or `<lambda>`
        callers.append(markup.code(one.function))
    return f"in {', called by '.join(callers)} ({one.line})" if callers else f"at {one.line}"


def _by_function(lines: Sequence[LineChange]) -> list[LineChange]:
    """Lines of one function that call the same, or no, library are told as one, at the first."""
    joined: dict[tuple[object, ...], LineChange] = {}
    for one in lines:
        place = one.line.rpartition(":")[0] if one.function.isidentifier() else one.line
        key = (place, one.function, one.callee, one.written, one.awaits_loader)
        if first := joined.get(key):
            before, after = first.before + one.before, first.after + one.after
            joined[key] = dataclasses.replace(first, before=before, after=after)
        else:
            joined[key] = one
    return list(joined.values())


def _whole(added: float) -> str:
    return f"the {quantity(abs(added), 'seconds')} {'added' if added > 0 else 'saved'}"


def _sentence_on_time(leading: list[OperatorChange], largest: OperatorChange, added: float) -> str:
    whole = _whole(added)
    if not leading:
        return f"No one operator has a quarter of {whole}; the largest part is {_where(largest)}"
    # Where other work has moved the other way, or the profiles are off, the parts come to more
    # than the whole. They then explain all of it, and their own sizes would be no shares of it.
    if sum(one.added("seconds") for one in leading) / added > 1 - _ROUNDING:
        places = [f"{_where(one)}{_calls(one)}" for one in leading]
        return f"Of {whole}, all of it is {', and '.join(places)}"
    parts = [
        f"{quantity(abs(one.added('seconds')), 'seconds')} is {_where(one)}{_calls(one)}"
        for one in leading
    ]
    return f"Of {whole}, {', and '.join(parts)}"


def _sentence_on_memory(leading: list[OperatorChange], noun: str) -> str:
    if not leading:
        return (
            "No operator of torch allocates the difference, so either tensors are freed at another"
            " time, or another library allocates it"
        )
    return ", and ".join(
        f"{_named(one)}{_calls(one, ',')} allocates {quantity(one.after.memory, 'bytes')}"
        + f" in a {noun}"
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
    often = "once" if new == 1 else f"{new:g} times"
    return f", called {often} against {old:g} before{end}"
