"""Data as scripts of plain JSON, since a page that is opened from disk may not fetch."""

from __future__ import annotations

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


def without_empty(fields: Json) -> Json:
    """There are many thousands of records, and a script takes what is missing for empty."""
    return {key: value for key, value in fields.items() if value or type(value) is int}
