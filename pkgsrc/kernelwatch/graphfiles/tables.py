"""Columns of text with their names: from rows below any titles and header, or from Parquet."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from kernelwatch.errors import UserError
from kernelwatch.graphfiles import roles
from kernelwatch.graphfiles.graph import BYTES_AN_ENTRY, Indices, require_memory
from kernelwatch.graphfiles.options import ADJACENCY, Options
from kernelwatch.graphfiles.rows import SAMPLE, SPACE, Rows, split
from kernelwatch.graphfiles.text import is_number, shown

_MOST_TITLES = 30
_TAG, _ERROR_CELL = r"[#%/]*+\S", r"#(N/A|NAME\?|[A-Z/0]+!)"  # may start an edge, not a comment


@dataclass
class TextTable:
    columns: list[Any]  # Arrow's arrays of strings
    names: list[str] | None
    lines: Indices | None = None  # of its rows, in a text
    is_counted: bool = False  # a line above its rows holds nothing but their number
    states_weights: bool = False  # its format says that a third column is the weight

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, row: int) -> list[str]:
        return [column[row].as_py() for column in self.columns]

    def where(self, row: int) -> str:
        return f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"

    def holds(self, field: str, start: int = 0) -> bool:
        return any(pc.index(column[start:], field).as_py() >= 0 for column in self.columns[:3])


def from_parquet(data: bytes) -> TextTable:
    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
        plain = [field.name for field in file.schema_arrow if not pa.types.is_nested(field.type)]
        names = [name for name in plain if not name.startswith("__index_level_")]  # pandas' own
        require_memory(BYTES_AN_ENTRY * file.metadata.num_rows * len(names))
        columns = [column.cast(pa.large_string()).fill_null("") for column in file.read(names)]
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"it is no valid Parquet file ({error})") from None
    if len(names) < 2 or not len(columns[0]):
        raise UserError("it holds no two columns of ids")
    return TextTable([column.combine_chunks() for column in columns], names)


def from_rows(rows: Rows, options: Options, notes: list[str]) -> TextTable:
    """Most rows of the file's beginning tell what an edge looks like."""
    head = [rows[at] for at in range(min(len(rows), SAMPLE, 4 + 10**5 // rows.widths.max()))]
    later = head[len(head) // 2 :]
    width = Counter(map(len, reversed(later))).most_common(1)[0][0]
    _require_no_lists(head, width)
    if width < 2:
        raise UserError(
            f"{rows.quoted(len(head) - 1)} has one field, and an edge needs two. If another sign"
            " separates them, name it with --delimiter"
        )
    numeric = [_is_mostly_numbers(later, at) for at in range(width)]
    if options.names:
        numeric[:2] = [False, False]
    start, header = _start(head, numeric, rows.separator, options)
    if start == len(rows):
        raise UserError("it holds a header and no edges")
    ragged = np.flatnonzero((rows.widths[start:] > width) | (rows.lengths[start:] < width))
    if len(ragged):
        at = start + int(ragged[0])
        counts = at == start and are_counts(rows[at], len(rows) - at - 1)
        raise UserError(
            f"{rows.quoted(at)} has {rows.widths[at]} fields where the others have {width}. "
            + (f"It looks like sizes; pass --skip-lines {rows.lines[at]}" if counts else "Mend it")
        )
    columns = [rows.fields.take(rows.starts[start:] + at) for at in range(width)]
    table = TextTable(columns, header or _commented_header(rows, start, width), rows.lines[start:])
    table.is_counted = [str(len(table))] in head[:start]
    titles = head[: start - 1] if header else head[:start]
    for at, row in enumerate(titles):
        could_be_an_edge = rows.lengths[at] > 1 and all(map(table.holds, row[:2]))
        if could_be_an_edge and not table.names:
            raise UserError(f"{rows.quoted(at)} is neither a whole edge nor a title. Mend it")
        notes.append(f"{rows.quoted(at)} is skipped as a title")
    if options.comments is None:
        _require_no_edge_as_comment(rows, width, has_numeric_ids=all(numeric[:2]))
    return table


def _is_mostly_numbers(sample: list[list[str]], column: int) -> bool:
    numbers = [row for row in sample if column < len(row) and is_number(row[column])]
    return 2 * len(numbers) > len(sample)


def _require_no_edge_as_comment(rows: Rows, width: int, *, has_numeric_ids: bool) -> None:
    """A hashtag, or a spreadsheet's #N/A, starts as a comment does."""
    start_of_edge = _ERROR_CELL if has_numeric_ids else _TAG
    for line, comment in rows.comments[:SAMPLE]:
        row = split(comment[:1000], rows.separator)
        is_edge = len(row) == width and not roles.is_header(row)
        if is_edge and re.match(start_of_edge, comment):
            raise UserError(
                f"line {line}, {shown(comment)}, could be a comment or an edge. Say which with"
                f" --comments '{comment[:1]}' or --comments none"
            )


def are_counts(row: list[str], edges: int) -> bool:
    """Of nodes and edges, or of rows, columns and entries."""
    return len(row) < 4 and all(map(str.isdecimal, row)) and row[-1] == str(edges)


def _start(
    head: list[list[str]], numeric: list[bool], separator: str, options: Options
) -> tuple[int, list[str] | None]:
    """The position of the first edge, and any header."""
    if options.header is not None:
        return int(options.header), head[0] if options.header else None
    width, above = len(numeric), head[: _MOST_TITLES if options.skip_lines is None else 1]

    # As pandas heads a frame's columns, after its index.
    numbered = [str(number) for number in range(width - 1)]
    frames = [["", *numbered], numbered] if width > 3 or not numeric[1] else [["", *numbered]]

    def has_numbers(row: list[str]) -> bool:
        """Where the edges have them. A missing weight counts."""
        cells = enumerate(zip(row, numeric, strict=False))
        return any(
            wanted and (is_number(cell) or (at > 1 and cell.lower() in roles.MISSING))
            for at, (cell, wanted) in cells
        )

    def is_edge(row: list[str]) -> bool:
        if all(numeric[:2]) and len(row) != width:
            return len(row) > 1 and all(map(is_number, row[:2]))
        return len(row) == width and (has_numbers(row) or not any(numeric))

    def fits(row: list[str]) -> bool:
        """R names no index, and last columns may be empty. Among spaces, more is a sentence."""
        return max(2, width - 1) <= len(row) and (len(row) <= width or separator != SPACE)

    for at, row in enumerate(above):
        if fits(row) and (roles.is_header(row[:width]) or row in frames):
            return at + 1, row
        if all(numeric[:2]) and is_edge(row):
            break
    start = next((at for at, row in enumerate(head) if is_edge(row)), 0)
    last = head[start - 1] if 0 < start <= len(above) else []
    is_header = any(numeric) and len(last) in (width, max(2, width - 1)) and not has_numbers(last)
    is_header &= len(last) == width or all(numeric[1:])
    if is_header:
        return start, last
    if options.skip_lines is not None:  # the user has said where the titles end
        return 0, None
    return start, None


def _commented_header(rows: Rows, start: int, width: int) -> list[str] | None:
    above = [text for line, text in rows.comments[:SAMPLE] if line < rows.lines[start]]
    texts = (text[:1000].lstrip("#%/ \t") for text in reversed(above))
    found = (split(text, between) for text in texts for between in (rows.separator, SPACE))
    return next((row for row in found if len(row) == width and roles.is_header(row)), None)


def _require_no_lists(head: list[list[str]], width: int) -> None:
    """Each line starts with another node, and their lengths vary."""
    lists = []
    for row in filter(None, head):
        lists.append([field.rstrip(":,") for field in row])
    heads, varying = {row[0] for row in lists}, sum(len(row) != width for row in lists[1:])
    if all(field.isdecimal() for row in lists for field in row):
        is_uneven = len(lists) > 2 and 3 * varying >= len(lists)
    else:  # words may be a title, so it takes more
        is_uneven = len(lists) > 3 and 3 * varying > len(lists)
    if len(heads) == len(lists) and is_uneven:
        others = {field for row in lists for field in row[1:]}
        is_whole = len(head) < SAMPLE and 5 * len(others - heads) > len(others)
        kinds = ADJACENCY[::-1] if is_whole or any(f[0] in f[1:] for f in lists) else ADJACENCY
        raise UserError(
            "its lines differ in length, as an adjacency list's do. Say what they list after their"
            " first field with --adjacency {} or --adjacency {}".format(*kinds)
        )


def from_lists(rows: Rows) -> tuple[TextTable, Any]:
    """A row for each neighbour, and which rows are edges. One that is not keeps a lone node."""
    owner = np.repeat(np.arange(len(rows)), rows.lengths)
    is_edge = np.arange(len(owner)) != rows.starts[owner]
    if not is_edge.any():
        raise UserError("it holds no edges")
    targets = np.where(is_edge, np.arange(len(owner)), is_edge.argmax())
    kept = is_edge | (rows.lengths[owner] == 1)
    columns = [rows.fields.take(at[kept]) for at in (rows.starts[owner], targets)]
    return TextTable(columns, None, rows.lines[owner[kept]]), is_edge[kept]
