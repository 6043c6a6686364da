"""How an edge list is written: its separator, its comments, and the rows before its edges."""

from __future__ import annotations

import csv
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kernelwatch.errors import UserError
from kernelwatch.graphfiles import roles
from kernelwatch.graphfiles.options import ADJACENCY, Options
from kernelwatch.graphfiles.text import shown

SPACE = " "  # any run of spaces and tabs
_SEPARATORS = ("\t", ";", "|", ",", SPACE)
ALIASES = {"tab": "\t", "\\t": "\t", "space": SPACE, "comma": ",", "semicolon": ";"}
_MARKERS = ("#", "%", "//")
_SAMPLE_LINES, _LONGEST_LINE = 400, 2**16
_TRAILING_COMMENT = re.compile(r'(?<=\S)[ \t]+#(?:[ \t][^"]*)?$')
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_ID = rb'(?:"[^"\n]*"|[^\s,;|"]+?)'
_JOINER = rb"[ \t]*(?:::|-{1,2}>|=>|\xe2\x86\x92|(?<= )--(?= ))[ \t]*"
_WEIGHT = rb"\{.*?['\"]weight['\"]: (?:np\.\w+\()?([^,(){}\n]+).*\}$"


@dataclass(frozen=True)
class Row:
    line: int
    fields: list[str]  # without the empty ones at its end
    is_cut: bool = False  # it ends with a separator


@dataclass(frozen=True)
class Dialect:
    separator: str
    markers: tuple[str, ...]  # that start a comment
    width: int  # filled fields of an edge
    first: Row  # the first row of edges, unless it turns out to be a header
    names: list[str] | None  # from a header that is certain
    titles: list[Row]  # skipped before those
    numeric: bool  # the ids look like numbers


def is_number(field: str) -> bool:
    return bool(_NUMBER.fullmatch(field))


def split(line: str, separator: str) -> list[str]:
    if separator == SPACE:
        line = line.replace("\t", " ").strip()
    try:
        fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        fields = [line]
    fields = [field.strip() for field in fields]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def as_rows(data: bytes) -> bytes:
    """From `(0, 1)`, `0 -> 1`, `0::1` and networkx's `0 1 {'weight': 2}`, line for line."""
    lines = re.findall(rb"(?m)^[ \t]*([^#%/\s].*)", data[: 2**16])
    middle = lines[(len(lines) - 1) // 2] if lines else b""
    if re.match(rb"\[?[(\[][^()\[\]]*,(?:[^()\[\]]|\w\([^()]*\))*[)\]](?:[\],]|\s*$)", middle):
        data = re.sub(rb"(?<=[)\]]),[ \t]*(?=[(\[])", b"\n", data)  # a list on one line
        data = re.sub(rb"(?m)^[ \t]*[(\[]+|[)\]]+,?[ \t]*$", b"", data)
        data = re.sub(rb"(?m)(?:^|(?<=[ ,]))'([^'\n]*)'(?=,|$)", rb'"\1"', data)
    elif re.match(_ID + _JOINER + _ID + rb"(?:%s|\s|;?$)" % _JOINER, middle):
        data = re.sub(rb"(?m);[ \t]*$", b"", re.sub(_JOINER, b" ", data))
    if b"{" in data[: 2**16]:
        data = re.sub(rb"(?m),? ?.\{\}$", b"", re.sub(b"(?m)" + _WEIGHT, rb"\1", data))
    return data


def from_adjacency(data: bytes) -> tuple[bytes, NDArray[np.bool_]]:
    """A row for each neighbour, and which rows are edges. One that is not keeps a lone node."""
    lists = [re.findall(rb"[^\s,;:]+", line) for line in re.findall(rb"(?m)^[^#%\n]+", data)]
    anyone = next((fields[1:2] for fields in lists if fields[1:]), [])
    pairs = [(row[0], end, bool(row[1:])) for row in lists if row for end in row[1:] or anyone]
    return b"\n".join(b"%s %s" % pair[:2] for pair in pairs), np.array([p[2] for p in pairs], bool)


def sniff(data: bytes, options: Options) -> Dialect:
    markers = _markers(options.comments)
    lines, comments = _sample(data, markers)
    if not lines:
        raise UserError("it holds no edges")
    separator = _separator([line for _, line in lines], options.delimiter)
    rows = [
        Row(number, fields, line.endswith((separator.strip(" ") or "\t", "\t")))
        for number, line in lines
        if (fields := split(line, separator))
    ]
    if not (later := rows[len(rows) // 2 :]):
        raise UserError("it holds no edges")
    width = Counter(len(row.fields) for row in reversed(later)).most_common(1)[0][0]
    _require_no_lists(rows, width)
    if width < 2:
        raise UserError(
            f"line {later[-1].line} has one field, {shown(later[-1].fields[0])}, and an edge needs"
            " two. Name the separator with --delimiter"
        )
    numeric = not options.names and 2 * sum(map(_has_numeric_ids, later)) > len(later)
    if options.header is not None:
        start, header = int(options.header), rows[0] if options.header else None
    else:
        start, header = _start(
            rows, width, numeric, spaced=separator == SPACE, exact=options.skip_lines is not None
        )
    if start == len(rows):
        raise UserError("it holds a header and no edges")
    names = header.fields if header else _commented_header(comments, separator, width, rows[start])
    titles = [row for row in rows[:start] if row is not header]
    return Dialect(separator, markers, width, rows[start], names, titles, numeric)


def _require_no_lists(rows: list[Row], width: int) -> None:
    """Each line starts with another node, and their lengths vary."""
    lists = [[field.rstrip(":,") for field in row.fields] for row in rows]
    heads, varying = (
        {fields[0] for fields in lists},
        sum(len(fields) != width for fields in lists[1:]),
    )
    numeric = all(field.isdecimal() for fields in lists for field in fields)
    if len(heads) == len(lists) > 3 - numeric and 3 * varying > len(lists) - 1 + (not numeric):
        others = {field for fields in lists for field in fields[1:]}
        is_whole = len(rows) < _SAMPLE_LINES and 5 * len(others - heads) > len(others)
        kinds = ADJACENCY[::-1] if is_whole or any(f[0] in f[1:] for f in lists) else ADJACENCY
        raise UserError(
            "its lines differ in length, as an adjacency list's do. Say what they list after their"
            " first field with --adjacency {} or --adjacency {}".format(*kinds)
        )


def _markers(chosen: str | None) -> tuple[str, ...]:
    return _MARKERS if chosen is None else () if chosen in ("", "none") else (chosen,)


def _sample(data: bytes, markers: tuple[str, ...]) -> tuple[list[tuple[int, str]], ...]:
    """The first lines that are not blank, and the comments among them, with their numbers."""
    lines: list[tuple[int, str]] = []
    comments: list[tuple[int, str]] = []
    number, seen = 1, 0
    for match in re.finditer(rb"[^\n]+", data):
        number, seen = number + data.count(b"\n", seen, match.start()), match.start()
        if match.end() - seen > _LONGEST_LINE:
            raise UserError(f"line {number} is far too long to be an edge")
        line = unicodedata.normalize("NFC", match[0].decode())
        if line.lstrip().startswith(markers):
            comments = [*comments[-20:], (number, line)] if not lines else comments
        elif line.strip(" \t,;|\"'"):
            lines.append((number, _TRAILING_COMMENT.sub("", line) if "#" in markers else line))
            if len(lines) == _SAMPLE_LINES:
                break
    return lines, comments


def _separator(lines: list[str], chosen: str | None) -> str:
    if chosen is not None:
        chosen = ALIASES.get(chosen, chosen)
        if len(chosen.encode()) != 1 or chosen in '"\n\r':
            raise UserError(f"--delimiter cannot be {chosen!r}")
        return chosen
    later = lines[len(lines) // 2 :]
    spaced = [split(line, SPACE) for line in later]
    for separator in _SEPARATORS[:-1]:
        parts = [split(line, separator) for line in later]
        if 2 * sum(len(fields) > 1 for fields in parts) <= len(later):
            continue
        mixed = separator == "\t" and any(" " in field for fields in parts for field in fields)
        if mixed and all(is_number(field) for fields in spaced for field in fields):
            return SPACE
        # The only commas are the decimal ones of weights.
        if separator == "," and all(
            len(fields) > 2
            and is_number(fields[-1])
            and not any(field.endswith(",") for field in fields)
            and all(is_number(field) or "," not in field for field in fields)
            for fields in spaced
        ):
            return SPACE
        return separator
    return SPACE


def _has_numeric_ids(row: Row) -> bool:
    return len(row.fields) > 1 and all(map(is_number, row.fields[:2]))


def _start(
    rows: list[Row], width: int, numeric: bool, *, spaced: bool, exact: bool
) -> tuple[int, Row | None]:
    """The position of the first edge, and the header if there surely is one."""
    for at, row in enumerate(rows[: 1 if exact else 30]):
        # More names than fields: its last columns are empty. Among spaces, that is a sentence.
        fits = len(row.fields) in (width, width - 1) or (not spaced and width < len(row.fields))
        if fits and roles.is_header(row.fields[:width]):
            return at + 1, row
        if numeric and _has_numeric_ids(row):
            break
    start = 0
    while not exact and start < len(rows) - 1 and _is_title(rows[start], width, numeric):
        start += 1
    if start and numeric and len(rows[start - 1].fields) in (width, max(2, width - 1)):
        return start, rows[start - 1]
    # Words above a column of numbers.
    below = rows[start + 1 :]
    for at, field in enumerate(rows[start].fields if below else ()):
        weights = all(is_number("".join(row.fields[at : at + 1])) for row in below)
        wordy = not any(map(is_number, rows[start].fields)) and field.lower() not in roles.MISSING
        if weights and wordy and (numeric or at > 1):
            return start + 1, rows[start]
    return start, None


def _is_title(row: Row, width: int, numeric: bool) -> bool:
    if len(row.fields) == 1:
        return True
    if not numeric:
        return len(row.fields) != width
    # A header of a saved frame may be ",0,1". One number beside a word is a damaged edge.
    words = [not is_number(field) for field in row.fields]
    is_frame = row.fields == ["", *map(str, range(len(words) - 1))]
    return words[0] and (words[1] or is_frame or (len(words) != width and bool(row.fields[0])))


def _commented_header(
    comments: list[tuple[int, str]], separator: str, width: int, first: Row
) -> list[str] | None:
    for line, comment in reversed(comments):
        for between in (separator, SPACE):
            fields = split(comment.strip().lstrip("#%/ \t"), between)
            if line < first.line and len(fields) == width and roles.is_header(fields):
                return fields
    return None
