"""The cause of a change in a user's command, in words: its call, its line and its kernels."""

from __future__ import annotations

from kernelwatch.measure.calls.sources import short_name
from kernelwatch.reporting.text import listed, quantity, times
from kernelwatch.results.causes import (
    CallChange,
    Deviation,
    FirstDifference,
    GpuChange,
    KernelChange,
    Limit,
    Reproducer,
)
from kernelwatch.results.operators import OperatorChange

NAMED_SHARE = 0.25  # of a change; what has less is not blamed
_COUNTERPART = 0.05  # of what a kernel has gained or lost
_LONGEST_NAME = 60
_LIMITS = {Limit.HOST: "host", Limit.DEVICE: "GPU"}


def as_operator(call: CallChange) -> OperatorChange:
    """So that it is told in the same sentence."""
    name = function_name(call.function)
    if call.backward_share > 1 - NAMED_SHARE:
        name = f"the backward pass of {name}"
    elif call.backward_share > NAMED_SHARE:
        name += " with its backward pass"
    return OperatorChange(name, call.before, call.after, _place(listed([*call.lines]), call.module))


def function_name(function: str) -> str:
    return "indexing" if function == "torch.Tensor.__getitem__" else short_name(function)


def leak(calls: tuple[CallChange, ...], added: float) -> str:
    """Empty unless a line accounts for a good part of the bytes that each step keeps."""
    places = []
    for call in calls[:2]:
        if call.after.memory - call.before.memory >= NAMED_SHARE * added > 0:
            named = as_operator(call)
            places.append(
                f"by {named.name} ({named.line})" if call.function else f"at {named.line}"
            )
    return f"What stays is allocated {', and '.join(places)}." if places else ""


def gpu(change: GpuChange, added: float) -> str:
    before, after = change.before, change.after
    limit = f"The {_LIMITS[after.limit]} is the limit"
    if before.limit is not after.limit:
        limit += f", where it was the {_LIMITS[before.limit]}"
    text = f"{limit}: kernels run for {after.busy:.0%} of a step, against {before.busy:.0%} before."
    if not change.kernels or abs(change.kernels[0].added) < NAMED_SHARE * abs(added):
        return text
    first, *others = change.kernels
    # A kernel often takes another's place.
    opposite = [one for one in others if -one.added / first.added >= _COUNTERPART]
    told = [first, *opposite[:1]]
    # Kernels run while the host works, so they can lose more time than the step does.
    exceeds_the_step = abs(sum(one.added for one in told)) > abs(added)
    phrases = map(_kernel_in_proportion if exceeds_the_step else _kernel, told)
    return f"{text} Of the kernels, {', and '.join(phrases)}."


def _kernel_name(kernel: KernelChange) -> str:
    if len(kernel.name) > _LONGEST_NAME:
        return f"{kernel.name[:_LONGEST_NAME]}…"
    return kernel.name


def _kernel_in_proportion(kernel: KernelChange) -> str:
    name = _kernel_name(kernel)
    if not kernel.before:
        return f"{name} is new"
    if not kernel.after:
        return f"{name} no longer runs"
    if kernel.added > 0:
        return f"{name} is {times(kernel.after / kernel.before)} slower"
    return f"{name} is {times(kernel.before / kernel.after)} faster"


def _kernel(kernel: KernelChange) -> str:
    name, size = _kernel_name(kernel), quantity(abs(kernel.added), "seconds")
    if not kernel.before:
        return f"{name} is new and takes {size}"
    if not kernel.after:
        return f"{name}, which took {size}, no longer runs"
    return f"{name} takes {size} {'more' if kernel.added > 0 else 'less'}"


def first_difference(found: FirstDifference) -> str:
    subject = function_name(found.function)
    if found.is_backward:
        subject = f"the backward pass of {subject}"
    if place := _place(found.line, found.module):
        subject += f" ({place})"
    if found.deviation is Deviation.NOT_FINITE and not found.inputs_agree:
        return f"The first call that gives NaN or inf from finite inputs is {subject}."
    if not found.inputs_agree:
        return f"No call was seen to differ by itself. The first with other inputs is {subject}."
    effects = {
        Deviation.VALUES: f"is {float(f'{100 * found.distance:.2g}'):g}% off",
        Deviation.SHAPE: "has another shape",
        Deviation.NOT_FINITE: "has NaN or inf",
    }
    return (
        f"The first call that differs is {subject}: from the same inputs, its result"
        f" {effects[found.deviation]}."
    )


def reproducer(made: Reproducer) -> str:
    if made.file is None:
        return f"No reproducer was written: {made.note}."
    outcome = "shows the change" if made.shows_change else "does not show the change"
    return f"Reproducer: {made.file} {outcome}: {made.note}."


def _place(line: str, module: str) -> str:
    return ", ".join(filter(None, [line, f"in {module}" if module else ""]))
