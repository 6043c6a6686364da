"""Prints tables and lines. Names come from users' files, so none may act as markup or an escape."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

WIDTH = 100  # in columns, of wrapped text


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
    if not cells:
        return
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True)
    used_columns = []
    for at, header in enumerate(headers):
        if any(row[at] for row in cells):
            used_columns.append(at)
            table.add_column(header, overflow="fold")
    for row in cells:
        table.add_row(*(row[at] for at in used_columns))
    if title:
        console().print(title, table)
    else:
        console().print(table)


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line), flush=True)


def wrapped(text: str) -> str:
    """Each of its lines within WIDTH columns, and indented as it was."""
    lines = []
    for line in map(printable, text.split("\n")):
        indent = " " * (len(line) - len(line.lstrip()) + 2)
        lines.append(textwrap.fill(line, WIDTH, subsequent_indent=indent, break_on_hyphens=False))
    return "\n".join(lines)
