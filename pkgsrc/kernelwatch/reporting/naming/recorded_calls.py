"""A row of the table of recorded calls, in a reader's words."""

from __future__ import annotations

from collections import Counter

from kernelwatch.measure.calls.notation import BadRow
from kernelwatch.measure.calls.records import (
    SHAPED,
    Argument,
    ArrayArgument,
    LiteralArgument,
    RecordedCall,
    SequenceArgument,
    SparseArgument,
    TensorArgument,
)
from kernelwatch.reporting import markup
from kernelwatch.reporting.text import listed
from kernelwatch.workloads.recorded import forms
from kernelwatch.workloads.recorded.forms import Form

_BACKWARD = "its backward pass"
_BY_INDEX = {"__getitem__", "__setitem__", "index_select", "gather", "scatter_add", "index_add"}
# An option that is a word, a tensor or True tends to choose a kernel, and so do these numbers.
_NUMBERS_THAT_CHOOSE = {"groups", "dilation", "dropout_p", "label_smoothing"}
_OPTIONS_THAT_DO_NOT = {"device", "keepdim"}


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


def variant(form: Form) -> str:
    """As `operation`, with what chooses among the function's kernels, since only one may change.

    Such as "`Tensor.pow` with an exponent of 0.3".
    """
    call = form.call
    name = operation(form).removesuffix(f" with {_BACKWARD}")
    dimensions = [len(tensor.shape) for tensor in call.tensors()]
    if call.bare_name in _BY_INDEX and dimensions[:1] == [1]:
        name += " of a vector"
    details = [*_telling_arguments(call), *_telling_options(call)]
    if form.has_backward:
        details.append(_BACKWARD)
    return f"{name} with {listed(details)}" if details else name


def _telling_arguments(call: RecordedCall) -> list[str]:
    tensors = call.tensors()
    literals = [one.source for one in call.arguments if isinstance(one, LiteralArgument)]
    if call.bare_name == "pow" and literals:
        return [f"an exponent of {literals[-1]}"]
    if call.bare_name == "scaled_dot_product_attention" and tensors:
        return [f"{len(tensors[0].shape)}-dimensional tensors"]
    if call.bare_name in ("__getitem__", "__setitem__"):
        dtypes = {tensor.dtype for tensor in tensors[1:]}
        if "bool" in dtypes:
            return ["a mask"]
        return ["a tensor of indices"] if dtypes & {"int64", "int32"} else ["a slice"]
    if len([one for one in tensors if isinstance(one, SparseArgument)]) == 2:
        return ["two sparse matrices"]
    return [markup.code(source) for source in literals if _is_a_word(source)]


def _telling_options(call: RecordedCall) -> list[str]:
    found = []
    for key, value in call.options.items():
        if isinstance(value, SHAPED):
            found.append(markup.code(key))
        elif isinstance(value, LiteralArgument) and key not in _OPTIONS_THAT_DO_NOT:
            is_a_switch = value.source == "True" or _is_a_word(value.source)
            if is_a_switch or key in _NUMBERS_THAT_CHOOSE:
                found.append(markup.code(f"{key}={value.source}"))
    return found


def _is_a_word(source: str) -> bool:
    return source.startswith(("'", '"'))


def inputs(form: Form) -> str:
    """Such as "2 float32 tensors of shape [4096, 64], and dim=1"."""
    call = form.call
    kinds = Counter(_kind_and_shape(one) for one in call.leaves() if isinstance(one, SHAPED))
    tensors = [_so_many(count, kind, shape) for (kind, shape), count in kinds.items()]
    values = [_source(one) for one in call.arguments if not _has_tensors(one)]
    others = []
    if values:
        noun = "argument" if len(values) == 1 else "arguments"
        others.append(f"the {noun} {', '.join(values)}")
    for key, value in call.options.items():
        if key != "device" and not _has_tensors(value):
            others.append(f"{key}={_source(value)}")
    return ", and ".join(filter(None, [listed(tensors), ", ".join(others)]))


def _kind_and_shape(
    argument: TensorArgument | SparseArgument | ArrayArgument,
) -> tuple[str, tuple[int, ...]]:
    if isinstance(argument, SparseArgument):
        return f"{argument.dtype} {argument.layout.upper()} tensor", argument.shape
    noun = "array" if isinstance(argument, ArrayArgument) else "tensor"
    layout = "non-contiguous " if argument.strides else ""
    return f"{layout}{argument.dtype} {noun}", argument.shape


def _so_many(count: int, kind: str, shape: tuple[int, ...]) -> str:
    if count > 1:
        return f"{count} {kind}s of shape {list(shape)}"
    article = "an" if kind.startswith("int") else "a"
    return f"{article} {kind} of shape {list(shape)}"


def _has_tensors(argument: Argument) -> bool:
    if isinstance(argument, SequenceArgument):
        return any(map(_has_tensors, argument.items))
    return isinstance(argument, SHAPED)


def _source(argument: Argument) -> str:
    if isinstance(argument, LiteralArgument):
        return argument.source
    if isinstance(argument, SequenceArgument):
        return f"({', '.join(map(_source, argument.items))})"
    return argument.kind
