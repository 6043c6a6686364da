"""The rows of an edge list as columns of text, each row traceable to its line."""

from __future__ import annotations

import csv
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kernelwatch.errors import UserError
from kernelwatch.graphfiles import dialect, text
from kernelwatch.graphfiles.dialect import SPACE, Dialect
from kernelwatch.graphfiles.graph import require_memory

_BYTES_A_FIELD = 80
_TAG, _ERROR_CELL = rb"[#%/]*+\S", rb"#(N/A|NAME\?|[A-Z/0]+!)"  # may start an edge, not a comment


@dataclass
class Table:
    columns: list[Any]  # Arrow's chunked arrays of strings
    data: bytes  # a line for each row, and empty lines for all else
    comments: list[tuple[int, bytes]]  # line numbers and texts of those that could be edges

    def __len__(self) -> int:
        return len(self.columns[0])

    def where(self, row: int) -> str:
        return f"line {text.line_of_row(self.data, row)}"


def blank_lines(data: bytes, count: int) -> bytes:
    """Empty the first lines, so that the others keep their numbers."""
    start = 0
    for _ in range(count):
        start = data.find(b"\n", start) + 1 or len(data)
    return b"".join([b"\n" * count, memoryview(data)[start:]]) if count else data


def read(data: bytes, form: Dialect) -> Table:
    data, comments = _without_comments(data, form)
    data = blank_lines(data, form.first.line - 1)
    require_memory(_BYTES_A_FIELD * form.width * data.count(b"\n"))
    separator = re.escape(form.separator.encode())
    if form.separator == SPACE:
        data = _single_spaced(data)
    elif b'"' in data and b' "' in data:
        data = re.sub(rb'(?m)(^|%s) +"' % separator, rb'\1"', data)
    try:
        return Table(_parse(data, form), data, comments)
    except _Ragged:
        # Rows of separators alone, and separators at the ends of lines.
        data = re.sub(rb'(?:%s(?:"")?|[ \t])++$' % separator, b"", data, flags=re.MULTILINE)
        data = data.replace(b'\n""\n', b"\n\n")
    try:
        return Table(_parse(data, form), data, comments)
    except _Ragged:
        raise _ragged(data, form) from None


class _Ragged(Exception):
    pass


def _without_comments(data: bytes, form: Dialect) -> tuple[bytes, list[tuple[int, bytes]]]:
    markers = [re.escape(marker.encode()) for marker in form.markers if marker.encode() in data]
    if not markers:
        return data, []
    pieces, end = [], 0
    edge_like: list[tuple[int, bytes]] = []
    for match in re.finditer(rb"(?:%s)[^\n]*" % b"|".join(markers), data):
        start = data.rfind(b"\n", 0, match.start()) + 1
        before, comment = data[start : match.start()], match[0]
        if before.strip():
            spaced = before[-1:].isspace() and not comment[1:2].strip() and b'"' not in comment
            if comment[:1] != b"#" or not spaced:  # after an edge, only ` # ` starts one
                continue
        elif len(edge_like) < 20 and re.match(_ERROR_CELL if form.numeric else _TAG, comment):
            edge_like.append((text.line_at(data, start), comment))
        pieces += [data[end:start], before.rstrip()]
        end = match.end()
    return b"".join([*pieces, data[end:]]), edge_like


def _single_spaced(data: bytes) -> bytes:
    """One space between fields and none around them. Within quotes, all stay."""
    if not any(odd in data for odd in (b"\t", b"  ", b"\n ", b" \n")) and data == data.strip(b" "):
        return data
    codes = np.frombuffer(b"\n" + data + b"\n", np.uint8).copy()
    gap = (codes == ord(" ")) | (codes == ord("\t"))
    if b'"' in data:
        gap &= ~np.logical_xor.accumulate(codes == ord('"'))
    codes[gap] = ord(" ")
    keep = ~(gap & np.roll(gap, 1))
    codes, gap = codes[keep], gap[keep]
    ends = codes == ord("\n")
    return bytes(codes[~(gap & (np.roll(ends, 1) | np.roll(ends, -1)))][1:].tobytes())


def _parse(data: bytes, form: Dialect) -> list[Any]:
    names = [str(at) for at in range(form.width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, block_size=2**22),
            pyarrow.csv.ParseOptions(delimiter=form.separator),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        raise _Ragged from None
    padded = b" " in data and (form.separator != SPACE or b'"' in data)
    padded |= (b"\t" in data and form.separator != "\t") or not data.isascii()
    columns = [pc.utf8_trim_whitespace(c) if padded else c for c in table.columns]
    if not data.isascii():  # é may be one character or two
        columns = [pc.utf8_normalize(column, "NFC") for column in columns]
    broken = b'"' in data and any(pc.any(pc.match_substring(c, "\n")).as_py() for c in columns)
    if broken or pc.any(pc.equal(columns[-1], "")).as_py():
        raise _Ragged
    return columns


def _ragged(data: bytes, form: Dialect) -> UserError:
    for number, match in enumerate(re.finditer(rb"(?m)^.*$", data), 1):
        line = match[0].decode()
        if line.count('"') % 2:
            return UserError(f"line {number} has a quote that is not closed: {text.shown(line)}")
        plain = '"' not in line and line.count(form.separator) == form.width - 1
        if (
            line
            and not plain
            and len(fields := dialect.split(line[: csv.field_size_limit()], form.separator))
            != form.width
        ):
            flags = "--delimiter, --comments or --skip-lines"
            flags = f"--skip-lines {number}" if number == form.first.line else flags
            return UserError(
                f"line {number} has {len(fields)} fields where the others have {form.width}:"
                f" {text.shown(line)}. Mend it, or settle how the file is read with {flags}"
            )
    return UserError("its rows cannot be split into fields. Name the separator with --delimiter")
