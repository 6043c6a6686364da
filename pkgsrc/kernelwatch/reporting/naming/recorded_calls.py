"""A row of the table of recorded calls, in a reader's words."""

from __future__ import annotations

from kernelwatch.measure.calls.notation import BadRow
from kernelwatch.measure.calls.records import (
    SHAPED,
    Argument,
    LiteralArgument,
    SequenceArgument,
)
from kernelwatch.reporting import markup
from kernelwatch.workloads.recorded import forms
from kernelwatch.workloads.recorded.forms import Form

_MOST_ITEMS = 4  # of a list, such as an optimizer's parameters


def form_of(suite: str, values: tuple[str, ...]) -> Form | None:
    """None for any other case, and for a stored row that today's notation cannot read."""
    if not values or not forms.is_table_suite(suite):
        return None
    try:
        return forms.parse(values[-1])
    except BadRow:
        return None


def operation(form: Form) -> str:
    """Marked, such as "`torch.sparse.mm` on CSR with its backward pass"."""
    return form.topic.replace(form.function, markup.code(form.function), 1)


def inputs(form: Form) -> str:
    """Such as "the arguments float32 [4096, 64], 0, int64 [8192]"."""
    call = form.call
    arguments = list(map(_argument, call.arguments))
    arguments += [f"{key}={_argument(one)}" for key, one in call.options.items() if key != "device"]
    noun = "argument" if len(arguments) == 1 else "arguments"
    return f"the {noun} {', '.join(arguments)}" if arguments else ""


def _argument(argument: Argument) -> str:
    if isinstance(argument, SHAPED):
        return f"{argument.dtype} {list(argument.shape)}"
    if isinstance(argument, LiteralArgument):
        return argument.source
    if not isinstance(argument, SequenceArgument):
        return argument.kind
    items = list(map(_argument, argument.items))
    if len(items) > _MOST_ITEMS:
        items = [*items[:2], f"and {len(items) - 2} more"]
    return f"({', '.join(items)})"
