"""Text of any usual encoding as UTF-8 with plain line ends, and the numbers of its lines."""

from __future__ import annotations

import io
import json

import numpy as np


def as_utf8(data: bytes) -> bytes:
    """A byte of another encoding stays as its escape. Names are only compared with each other."""
    stream = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "backslashreplace")
    return stream.read().removesuffix("\x1a").encode()


def line_at(data: bytes, offset: int) -> int:
    return data.count(b"\n", 0, offset) + 1


def line_of_row(data: bytes, row: int) -> int:
    """Rows count from 0 and leave out empty lines."""
    ends = np.flatnonzero(np.frombuffer(data + b"\n", np.uint8) == ord("\n"))
    filled = np.flatnonzero(np.diff(ends, prepend=-1) > 1)
    return int(filled[min(row, len(filled) - 1)]) + 1


def shown(text: bytes | str) -> str:
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    return repr(text if len(text) <= 60 else text[:57] + "...")
