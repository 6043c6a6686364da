"""Text of any usual encoding as UTF-8 with plain line ends, and what its fields look like."""

from __future__ import annotations

import io
import json
import re
import unicodedata
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

NUMBER = r"^[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?$"  # with any mark of decimals or thousands


def as_utf8(data: bytes) -> bytes:
    """A byte of another encoding stays as its escape. Names are only compared with each other."""
    stream = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "backslashreplace")
    return unicodedata.normalize("NFC", stream.read().removesuffix("\x1a")).encode()


def is_number(field: str) -> bool:
    return bool(re.match(NUMBER, field))


def matches(column: Any, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(column, pattern), dtype=bool)


def line_at(data: bytes, offset: int) -> int:
    return data.count(b"\n", 0, offset) + 1


def shown(text: bytes | str) -> str:
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    return repr(text if len(text) <= 60 else text[:57] + "...")
