"""The cases that a table's rows give, and their names.

A row gives one case, and a second one if it ends "with backward". Each rewriting of its call gives
as many again. A name says all there is to its case, so an edited row begins a new series.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Iterable, Iterator, Sequence

from kernelwatch.measure.calls import notation, sources
from kernelwatch.measure.calls.notation import WITH_BACKWARD, BadRow
from kernelwatch.measure.calls.records import RecordedCall, SparseArgument
from kernelwatch.workloads.recorded import equivalents

MODULE = "calls"  # of the benchmarks
_WRITTEN_AS = " written as "


@dataclass(frozen=True)
class Form:
    """A row's call, as one case makes it."""

    call: RecordedCall
    written_as: str = ""  # one of its rewritings

    @property
    def name(self) -> str:
        row = notation.row_text(self.call)
        if not self.written_as:
            return row
        code = self.written_as.replace("'", '"')
        if self.has_backward:
            return row[: -len(WITH_BACKWARD)] + _WRITTEN_AS + code + WITH_BACKWARD
        return row + _WRITTEN_AS + code

    @property
    def has_backward(self) -> bool:
        return self.call.has_gradients

    @property
    def function(self) -> str:
        """As people write it."""
        return sources.short_name(self.call.function)

    @property
    def topic(self) -> str:
        """Such as "torch.sparse.mm on CSR with its backward pass". It has no sizes."""
        words = [_FOR_PEOPLE.get(self.function, self.function)]
        if self.written_as:
            words.insert(0, "a rewriting of")
        tensors = self.call.tensors()
        if layouts := [one.layout for one in tensors if isinstance(one, SparseArgument)]:
            words.append(f"on {layouts[0].upper()}")
        dtypes = [one.dtype for one in tensors]
        leading = [dtype for dtype in dtypes if "float" in dtype] or dtypes
        if self.call.autocast:
            words.append(f"under {self.call.autocast} autocast")
        elif leading and leading[0] != "float32":
            words.append(f"in {leading[0]}")
        if self.has_backward:
            words.append("with its backward pass")
        return " ".join(words)

    def rewritten(self) -> list[Form]:
        return [Form(self.call, code) for code in equivalents.rewritings(self.call)]


_FOR_PEOPLE = {"Tensor.__getitem__": "indexing", "Tensor.__setitem__": "assignment to an index"}


def is_table_suite(suite: str) -> bool:
    """`suite` is such as "calls.Call"."""
    return suite in (f"{MODULE}.Call", f"{MODULE}.OptimizerStep", f"{MODULE}.AwkwardValues")


@functools.lru_cache(maxsize=4096)
def parse(name: str, device: str = "cuda") -> Form:
    """Of a case's name. It raises `BadRow`."""
    row, is_rewritten, code = name.partition(_WRITTEN_AS)
    if not is_rewritten:
        return Form(notation.parse_row(row, device))
    if code.endswith(WITH_BACKWARD):
        row, code = row + WITH_BACKWARD, code[: -len(WITH_BACKWARD)]
    for form in Form(notation.parse_row(row, device)).rewritten():
        if form.written_as.replace("'", '"') == code:
            return form
    raise BadRow("its rewriting is not one of kernelwatch's")


def case_names(rows: Iterable[RecordedCall]) -> list[str]:
    names = []
    for form in _plain_forms(rows):
        names += [one.name for one in (form, *form.rewritten())]
    return list(dict.fromkeys(names))


def equivalent_names(rows: Iterable[RecordedCall], measured: Sequence[str]) -> list[list[str]]:
    """The groups of cases, among those `measured`, that give the same result."""
    groups = []
    ungrouped = set(measured)
    for form in _plain_forms(rows):
        others = [*form.rewritten(), *map(Form, equivalents.in_other_layouts(form.call))]
        if not others:
            continue
        group = [name for name in (one.name for one in (form, *others)) if name in ungrouped]
        if len(group) > 1:
            groups.append(group)
            ungrouped.difference_update(group)
    return groups


def _plain_forms(rows: Iterable[RecordedCall]) -> Iterator[Form]:
    for call in rows:
        if call.has_gradients:
            yield Form(call.without_gradients())
        yield Form(call)
