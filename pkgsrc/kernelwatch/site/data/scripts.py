"""Data as scripts of plain JSON, since a page that is opened from disk may not fetch."""

from __future__ import annotations

import ast
import json
import zlib
from collections.abc import Mapping
from typing import Any

from kernelwatch.reporting import markup

Json = dict[str, Any]
Sentence = list[str]  # every second part is code


def as_files(data_by_name: Mapping[str, object]) -> dict[str, str]:
    """`load` in static/common.js asks for one by its name."""
    files = {}
    for name, data in data_by_name.items():
        text = json.dumps([name, data], separators=(",", ":"), allow_nan=False, ensure_ascii=False)
        files[f"data/{name}.js"] = f"loaded(...{text});"
    return files


def shard_for(key: str, count: int) -> int:
    """Which of so many files holds it. That stays the same as the history grows."""
    return zlib.crc32(key.encode(errors="replace")) % count


def sentence(marked: str) -> Sentence:
    parts: Sentence = []
    for part in markup.parts(marked):
        is_place_of_code = len(parts) % 2 == 1
        if part.is_code != is_place_of_code:
            parts.append("")
        parts.append(part.text)
    return parts


def code_in_lines(code: str) -> str:
    """A conditional expression gets a line for each of its parts, and brackets to keep it valid."""
    try:
        expression = ast.parse(code, mode="eval").body
    except SyntaxError:
        return code
    if not isinstance(expression, ast.IfExp):
        return code
    source = code.encode()  # in which the parser counts its columns
    first, second = expression.body.end_col_offset, expression.test.end_col_offset
    lines = [source[:first], source[first:second], source[second:]]
    return "(" + "\n".join(line.decode() for line in lines) + ")"


def without_empty(fields: Json) -> Json:
    """There are many thousands of records, and a script takes what is missing for empty."""
    return {key: value for key, value in fields.items() if value or type(value) is int}
