"""What came of a user's command, in words: how it failed, and how far it was watched."""

from __future__ import annotations

import textwrap

from kernelwatch.measure.serving import host
from kernelwatch.redaction import redacted
from kernelwatch.reporting.text import counted, duration
from kernelwatch.results.traces import EndKind, Round, Trace
from kernelwatch.watcher.messages import StepKind

_MEANINGS = {
    StepKind.MODULE: "it is a call of the model, as no backward pass was seen",
    StepKind.BACKWARD: "it ends with a backward pass, as no optimizer was seen",
}


def failure(trace: Trace) -> str:
    """As "crashed: train.py, line 9: ValueError: ...". It may have several lines."""
    ending = trace.ending
    assert ending
    if ending.kind is EndKind.OUT_OF_MEMORY:
        return f"out of memory: the machine had none left, {_when(trace)}"
    if ending.kind is EndKind.STALLED:
        text = f"timed out: no step ended for {duration(ending.waited)}, {_when(trace)}"
    elif ending.exception:
        where = f"{' → '.join(ending.frames)}: " if ending.frames else ""
        return redacted(f"crashed: {where}{ending.exception}")
    else:
        text = f"crashed: {host.describe_exit(ending.status)}, {_when(trace)}"
    return _with_last_output(text, trace)


def early_end(one: Round) -> str:
    against = f"{one.before.steps:,}" if one.before.ending else f"at least {one.before.steps:,}"
    text = f"ends after {counted(one.after.steps, 'step')}, against {against} on the other side"
    return _with_last_output(text, one.after)


def extent(one: Round) -> str:
    """How far both sides were watched."""
    if one.is_complete and not one.steps:
        return "in the whole run, which has no steps"
    steps = counted(one.steps, "step")
    text = f"in the whole run of {steps}" if one.reach > one.steps else f"in the first {steps}"
    if one.kind is StepKind.MODULE:
        return text
    validations = sum(step < one.reach for step in one.before.validations)
    if validations:
        return f"{text}, with {counted(validations, 'validation')}"
    return text if one.is_complete else f"{text}, before any validation pass"


def meaning_of_a_step(one: Round) -> str:
    """Empty for an optimizer's."""
    return _MEANINGS.get(one.kind, "")


def _when(trace: Trace) -> str:
    """A process that is killed cannot report the steps of its last turn."""
    return (
        f"after at least {counted(trace.steps, 'step')}" if trace.steps else "before its first step"
    )


def _with_last_output(text: str, trace: Trace) -> str:
    if not trace.ending or not trace.ending.last_output:
        return text
    return redacted(f"{text}. It last printed:\n{textwrap.indent(trace.ending.last_output, '  ')}")
