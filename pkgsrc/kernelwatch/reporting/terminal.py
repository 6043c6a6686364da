"""Tables for a terminal, in which users' text stays text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table


def console(*, stderr: bool = False) -> Console:
    """Names stay text: it reads no markup."""
    made = Console(markup=False, highlight=False, emoji=False, stderr=stderr)
    if not made.is_terminal:
        made.width = 220
    return made


def printable(text: str) -> str:
    """No control characters, which a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def print_table(title: str, headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Nothing without rows, and no column that is empty."""
    cells = [list(map(printable, row)) for row in rows]
    used = [at for at in range(len(headers)) if any(row[at] for row in cells)]
    table = Table(*(headers[at] for at in used), box=box.SIMPLE_HEAD, collapse_padding=True)
    for column in table.columns:
        column.overflow = "fold"
    for row in cells:
        table.add_row(*(row[at] for at in used))
    if cells:
        console().print(*filter(None, [title]), table)


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line), flush=True)
