"""Adding rows to a history's table of calls, and choosing those that it lacks."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path

from kernelwatch.errors import UserError
from kernelwatch.measure.calls.records import (
    Argument,
    LiteralArgument,
    RecordedCall,
    SparseArgument,
    TensorArgument,
)
from kernelwatch.project import asv_conf, new_history
from kernelwatch.system import files
from kernelwatch.workloads.recorded import forms, table

_HEADING = "# The calls that this history follows, one on each line. You can edit them by hand.\n"
# Smaller whole numbers are dimensions and strides, which choose a kernel.
_SIZE_OR_AMOUNT = re.compile(r"-?\d+(\.\d*)?e[-+]\d+|-?\d+\.\d*|-?(\d\d+|[5-9])")


def largest_of_each_form(calls: Iterable[RecordedCall]) -> list[RecordedCall]:
    """In the order of their first calls. One with a backward pass goes before any without."""

    def rank(call: RecordedCall) -> tuple[bool, int]:
        return call.has_gradients, call.elements

    chosen: dict[Hashable, RecordedCall] = {}
    for call in calls:
        form = _form(call)
        if form not in chosen or rank(call) > rank(chosen[form]):
            chosen[form] = call
    return list(chosen.values())


def lacking(calls: Iterable[RecordedCall], rows: Iterable[RecordedCall]) -> list[RecordedCall]:
    """A row of the same form and shapes stands for a call, whatever values it was seen with."""
    known = {(_form(row), _shapes(row)) for row in rows}
    return [call for call in calls if (_form(call), _shapes(call)) not in known]


def _form(call: RecordedCall) -> Hashable:
    """All but its sizes and its values."""
    return call.function, call.autocast, tuple(call.options), tuple(map(_kind, call.leaves()))


def _kind(argument: Argument) -> Hashable:
    if isinstance(argument, TensorArgument):
        return argument.dtype, len(argument.shape), argument.strides is None
    if isinstance(argument, SparseArgument):
        return argument.dtype, argument.layout
    assert isinstance(argument, LiteralArgument)  # a row has no other
    is_name = argument.source.startswith(("torch.", "'"))
    return argument.source if is_name else _SIZE_OR_AMOUNT.sub("", argument.source)


def _shapes(call: RecordedCall) -> Hashable:
    return tuple(tensor.shape for tensor in call.tensors())


def require_addable(project: Path) -> None:
    files.require_writable(project / table.FILE_NAME)
    suite = _suite_file(project)
    if suite.exists() and b"kernelwatch" not in suite.read_bytes():
        raise UserError(f"Rename {suite}: the benchmarks of recorded calls need that name.")


def add(project: Path, rows: Sequence[str], source: str) -> list[Path]:
    """After what the table has, under the name of their `source`. Return the files written."""
    path, suite = project / table.FILE_NAME, _suite_file(project)
    before = path.read_bytes() if path.exists() else _HEADING.encode()
    if before and not before.endswith(b"\n"):
        before += b"\n"
    lines = ["", f"# From {' '.join(source.split())}", *rows, ""]
    files.write_atomically(path, before + "\n".join(lines).encode())
    if suite.exists():
        return [path]
    files.write_atomically(suite, new_history.importing_suite(forms.MODULE).encode())
    suite.with_name("__init__.py").touch()
    return [path, suite]


def _suite_file(project: Path) -> Path:
    return project / str(asv_conf.load(project).benchmark_dir) / f"{forms.MODULE}.py"
