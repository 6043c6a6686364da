"""A history's table of calls: a text file with one row on each line, and comments after `#`."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Sequence

from kernelwatch.measure.calls import notation
from kernelwatch.measure.calls.records import RecordedCall

FILE_NAME = "calls.txt"
VARIABLE = "KERNELWATCH_TABLE"  # through which the host tells a stack's processes its path


def read(path: Path) -> Sequence[RecordedCall]:
    """It raises `notation.BadRow`."""
    return _rows(path.read_text(encoding="utf-8-sig"))


def rows_of_this_history() -> Sequence[RecordedCall]:
    """In a stack's process."""
    path = os.environ.get(VARIABLE)
    return read(Path(path)) if path else ()


@functools.lru_cache(maxsize=1)
def _rows(text: str) -> Sequence[RecordedCall]:
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        if row := line.partition("#")[0].strip():
            try:
                rows.append(notation.parse_row(row))
            except notation.BadRow as error:
                raise notation.BadRow(f"line {number}: {error}") from None
    return tuple(rows)
