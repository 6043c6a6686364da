"""Code that a user can put in the place of a measured call.

A case's name is shorthand: `index` is a vector in one name and an expanded matrix in the next. So
both sides of a replacement are written out here, in the same variables. A backend of spmm gives its
own side as the `drop_in` of its record, and a row of a table has its `equivalents`.
"""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from kernelwatch.measure.calls import sources
from kernelwatch.measure.calls.notation import BadRow
from kernelwatch.measure.calls.records import BLOCK_LAYOUTS, RecordedCall, SparseArgument
from kernelwatch.workloads import backend_records
from kernelwatch.workloads.message_passing.call import BACKWARD_ENDING
from kernelwatch.workloads.recorded import equivalents, forms


@dataclass(frozen=True)
class Replacement:
    original: str
    code: str
    measured_as: str  # the case that ran `code`: a call, or a backend of spmm
    given: str = ""  # what must hold of the variables
    only_on: str | None = None  # a device; on any other, `code` runs the original
    is_timed: bool = True  # False if its case shows only that the result is right


def _each_for_the_others(codes: dict[str, str], given: str) -> Iterator[tuple[str, Replacement]]:
    for name, other in itertools.permutations(codes, 2):
        yield name, Replacement(codes[name], codes[other], other, given)


_ROWS = {
    "x[index]": "x[index]",
    "x.index_select(0, index)": "x.index_select(0, index)",
    "x.gather(0, index)": "x.gather(0, index[:, None].expand(-1, x.size(1)))",
    "F.embedding(index, x)": "F.embedding(index, x)",
}
_ELEMENTS = ("vector[index]", "vector.index_select(0, index)", "vector.gather(0, index)")
_ZEROS, _EXPANDED = "src.new_zeros(shape)", "index[:, None].expand_as(src)"
_SUMS = {
    "out.index_add_(0, index, src)": f"{_ZEROS}.index_add_(0, index, src)",
    "out.scatter_add_(0, index, src)": f"{_ZEROS}.scatter_add_(0, {_EXPANDED}, src)",
    'out.scatter_reduce_(0, index, src, "sum")': (
        f'{_ZEROS}.scatter_reduce_(0, {_EXPANDED}, src, "sum", include_self=False)'
    ),
}
_MEANS = {
    "out.index_add_(0, index, src) / degree": f"{_ZEROS}.index_add_(0, index, src) / degree",
    'out.scatter_reduce_(0, index, src, "mean")': (
        f'{_ZEROS}.scatter_reduce_(0, {_EXPANDED}, src, "mean", include_self=False)'
    ),
}
_LAYOUTS = {
    name: backend.drop_in
    for name, backend in backend_records.spmm_backends().items()
    if backend.drop_in
}
_CONVERTED_ONCE = "the matrix is converted to that layout once"
_A_VECTOR = "`index` is a vector of row numbers"
_DEGREE = "`degree` is `index.bincount(minlength=shape[0]).clamp(min=1)[:, None]`, computed once"
_DROPOUT, _MASK = "F.dropout(x, p, training)", "x * (torch.rand_like(x) > p) / (1 - p)"
# A recorded call's source numbers its float tensors. These are by a pattern for its bare name.
_USUAL_NAMES = {
    r"scaled_dot_product_attention": {"x": "query", "x2": "key", "x3": "value"},
    r"conv.*|linear|group_norm": {"x2": "weight", "x3": "bias"},
    r".*": {"x2": "y", "x3": "z"},
}

# By the case whose call is replaced. A 32-bit index is never advised: some releases get it wrong.
ALL: list[tuple[str, Replacement]] = [
    *_each_for_the_others(_ROWS, _A_VECTOR),
    *_each_for_the_others({code: code for code in _ELEMENTS}, _A_VECTOR),
    *_each_for_the_others(_SUMS, _A_VECTOR),
    *_each_for_the_others(_MEANS, _DEGREE),
    *_each_for_the_others(_LAYOUTS, _CONVERTED_ONCE),
    (
        "F.dropout(x, 0.5)",
        Replacement(
            _DROPOUT,
            f'{_MASK} if training and p < 1 and x.device.type == "cpu" else {_DROPOUT}',
            "x * (torch.rand_like(x) > 0.5) / 0.5",
            only_on="cpu",
        ),
    ),
    (
        "x * (torch.rand_like(x) > 0.5) / 0.5",
        Replacement(_MASK, "F.dropout(x, p)", "F.dropout(x, 0.5)"),
    ),
    (
        "x.gather(0, int32_index)",
        Replacement(
            "x.gather(0, int32_index)",
            "x.gather(0, int32_index.long())",
            "x.gather(0, index)",
            is_timed=False,
        ),
    ),
    (
        "out.scatter_add_(0, int32_index, scores)",
        Replacement(
            "out.scatter_add_(0, int32_index.expand_as(scores), scores)",
            "out.scatter_add_(0, int32_index.long().expand_as(scores), scores)",
            "out.scatter_add_(0, int32_index.long(), scores)",
        ),
    ),
    (
        "SimpleConv()(narrow, int32_edge_index)",
        Replacement(
            "SimpleConv()(narrow, int32_edge_index)",
            "SimpleConv()(narrow, int32_edge_index.long())",
            "SimpleConv()(narrow, int32_edge_index.long())",
        ),
    ),
]


def replacements_for(case: str) -> list[Replacement]:
    """A backward pass is mended by replacing its forward call."""
    forward = case.removesuffix(BACKWARD_ENDING)
    ending = case.removeprefix(forward)
    return [
        dataclasses.replace(one, measured_as=one.measured_as + ending)
        for name, one in ALL
        if name == forward
    ]


def replacements_for_row(case: str) -> list[Replacement]:
    """Of a case of a table, with its variables named as a user would name them."""
    try:
        form = forms.parse(case)
    except BadRow:  # of another release of kernelwatch
        return []
    if form.written_as:
        return []
    original = sources.call_source(form.call.without_gradients()).expression
    given = _A_VECTOR if form.call.bare_name == "__getitem__" else ""
    found = [Replacement(original, one.written_as, one.name, given) for one in form.rewritten()]
    for other in equivalents.in_other_layouts(form.call):
        (matrix,) = (one for one in other.tensors() if isinstance(one, SparseArgument))
        code = original.replace("matrix", f"matrix{_conversion_to(matrix)}")
        found.append(Replacement(original, code, forms.Form(other).name, _CONVERTED_ONCE))
    return [_with_usual_names(one, form.call) for one in found]


def _with_usual_names(replacement: Replacement, call: RecordedCall) -> Replacement:
    usual = next(own for key, own in _USUAL_NAMES.items() if re.fullmatch(key, call.bare_name))

    def renamed(code: str) -> str:
        return re.sub(r"(?<![\w.'])x\d?\b", lambda name: usual.get(name[0], name[0]), code)

    original, code = renamed(replacement.original), renamed(replacement.code)
    return dataclasses.replace(replacement, original=original, code=code)


def _conversion_to(matrix: SparseArgument) -> str:
    if matrix.layout == "coo":
        return ".to_sparse_coo().coalesce()"
    if matrix.layout in BLOCK_LAYOUTS:
        return f".to_sparse_{matrix.layout}(({matrix.block}, {matrix.block}))"
    return f".to_sparse_{matrix.layout}()"
