"""Text as rows of fields, without comments and blank lines. Each row keeps its line's number."""

from __future__ import annotations

import csv
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernelwatch.errors import UserError
from kernelwatch.graphfiles.graph import Indices, require_memory
from kernelwatch.graphfiles.options import Options
from kernelwatch.graphfiles.text import is_number, matches, shown

SPACE = " "  # any run of spaces and tabs
SAMPLE = 400  # rows that tell how a file is written
_ALIASES = {"tab": "\t", "\\t": "\t", "space": SPACE, "comma": ",", "semicolon": ";"}
_BYTES_A_BYTE = 8  # of memory, for each of the text
_ID = rb'(?:"[^"\n]*"|[^\s,;|"]+?)'
_JOINER = rb"[ \t]*(?:::|-{1,2}>|=>|\xe2\x86\x92|(?<= )--(?= ))[ \t]*"
_WEIGHT = rb"\{.*?['\"]weight['\"]: (?:np\.\w+\()?([^,(){}\n]+).*\}$"


@dataclass(frozen=True)
class Rows:
    fields: Any  # Arrow's array of all of them, row after row
    starts: Indices  # of each row, in `fields`
    lengths: Indices
    widths: Indices  # the lengths without the empty fields at a row's end
    lines: Indices
    separator: str
    comments: list[tuple[int, str]]  # with their lines

    def __getitem__(self, at: int) -> list[str]:
        return list(self.fields[self.starts[at] :][: self.widths[at]].to_pylist())

    def __len__(self) -> int:
        return len(self.starts)

    def quoted(self, at: int) -> str:
        return f"line {self.lines[at]}, {shown(self.separator.join(self[at]))},"


def read(data: bytes, options: Options) -> Rows:
    require_memory(_BYTES_A_BYTE * len(data))
    skipped, delimiter = options.skip_lines or 0, options.delimiter
    if not 0 <= skipped <= len(data):
        raise UserError(f"--skip-lines cannot be {skipped} for this file")
    if delimiter is not None and (not delimiter or set(delimiter) & set('"\n\r')):
        raise UserError(f"--delimiter cannot be {delimiter!r}")
    separator = delimiter and _ALIASES.get(delimiter, delimiter)
    if separator and len(separator) > 1:  # the csv module takes one character
        data, separator = data.replace(separator.encode(), b"\t"), "\t"
    if options.adjacency:
        data, separator = re.sub(rb"[,;:]", b" ", data), SPACE
    data = data if delimiter else _without_notation(data)
    lines = pc.split_pattern(pa.array([data], pa.large_string()), "\n").flatten()[skipped:]
    numbers = np.arange(len(lines)) + skipped + 1

    markers = {None: ["#", "%", "//"], "": [], "none": []}.get(options.comments, [options.comments])
    is_comment, indented = np.zeros(len(lines), bool), pc.ascii_ltrim_whitespace(lines)
    for marker in markers:
        is_comment |= np.asarray(pc.starts_with(indented, marker))
    comments = list(zip(numbers[is_comment], indented.filter(is_comment).to_pylist(), strict=True))
    kept = ~is_comment & np.asarray(pc.not_equal(pc.ascii_trim(indented, " \t,;|\"'"), ""))
    lines, numbers = lines.filter(kept), numbers[kept]
    if not len(lines):
        raise UserError("it holds no edges")
    if "#" in markers and data.count(b"#") > sum(text.count("#") for _, text in comments):
        lines = pc.replace_substring_regex(lines, r'(\S)[ \t]+#([ \t][^"]*)?$', r"\1")

    separator = separator or _separator(lines[:SAMPLE].to_pylist())
    fields, offsets = _split(lines, numbers, separator, has_quotes=b'"' in data)
    starts, lengths = offsets[:-1], np.diff(offsets)
    widths = lengths
    filled = np.asarray(pc.not_equal(fields, ""))
    if not filled.all():
        ends = np.maximum.reduceat(np.arange(1, len(filled) + 1) * filled, starts)
        widths = (ends - starts).clip(0)
    return Rows(fields, starts, lengths, widths, numbers, separator, comments)


def split(line: str, separator: str) -> list[str]:
    """Without the empty fields at its end."""
    line = line.replace("\t", " ") if separator == SPACE else line
    fields = next(csv.reader([line.rstrip(separator + " ")], **_dialect(separator)), [])
    return [field.strip() for field in fields]


def _dialect(separator: str) -> dict[str, Any]:
    return {"delimiter": separator, "skipinitialspace": True}


def _split(
    lines: Any, numbers: Indices, separator: str, *, has_quotes: bool
) -> tuple[Any, Indices]:
    """All fields, and where each row's begin and end. Arrow's CSV reader takes no ragged rows."""
    if separator == SPACE:
        lines = pc.ascii_trim_whitespace(lines)
    lists = (
        pc.ascii_split_whitespace(lines)
        if separator == SPACE
        else pc.split_pattern(lines, separator)
    )
    fields = pc.utf8_trim_whitespace(lists.flatten())
    if has_quotes and matches(fields, '^("[^"]*"|[^"]*)$').all():
        fields = pc.utf8_trim_whitespace(pc.ascii_trim(fields, '"'))
    elif has_quotes:  # some hold separators, or quotes
        texts = pc.replace_substring(lines, "\t", " ") if separator == SPACE else lines
        reader, found = csv.reader([*texts.to_pylist(), ""], **_dialect(separator)), []
        for number, row in zip(numbers, reader, strict=False):
            found.append(row)
            if reader.line_num != len(found):
                raise UserError(f"line {number} has a quote that is not closed")
        lists = pa.array(found, pa.list_(pa.large_string()))
        fields = pc.utf8_trim_whitespace(lists.flatten())
    return fields, np.asarray(lists.offsets, np.int64)


def _without_notation(data: bytes) -> bytes:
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


def _separator(lines: list[str]) -> str:
    """The first that splits most lines, unless spaces do so into numbers and plain names."""
    later = [line[:1000] for line in lines[len(lines) // 2 :]]
    spaced = [split(line, SPACE) for line in later]
    for separator in "\t;|,":
        parts = [split(line, separator) for line in later]
        if 2 * sum(len(fields) > 1 for fields in parts) <= len(later):
            continue
        mixed = separator == "\t" and any(" " in field for fields in parts for field in fields)
        has_decimal_commas = separator == "," and all(map(_has_only_decimal_commas, spaced))
        all_numbers = all(is_number(field) for fields in spaced for field in fields)
        return SPACE if has_decimal_commas or (mixed and all_numbers) else separator
    return SPACE


def _has_only_decimal_commas(fields: list[str]) -> bool:
    """Whether a line that was split at spaces ends in a weight, with no comma outside a number."""
    if len(fields) < 3 or not is_number(fields[-1]):
        return False
    return all(is_number(field) and field[-1] != "," for field in fields if "," in field)
