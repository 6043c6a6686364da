"""Text of any usual encoding as UTF-8 with plain line ends, and the numbers of its lines."""

from __future__ import annotations

import json

import numpy as np

from kernelwatch.errors import UserError


def as_utf8(data: bytes, notes: list[str]) -> bytes:
    """Bytes that are not UTF-8 may remain. Names are only ever compared with each other."""
    encoding = json.detect_encoding(data)  # by a BOM, or by where the first zeros lie
    if not encoding.startswith("utf-8"):
        try:
            data = data.decode(encoding).encode()
        except UnicodeError:
            raise UserError("it is neither text nor a format that is read") from None
        notes.append(f"encoded in {encoding.upper()}")
    if b"\0" in data:
        raise UserError("it is neither text nor a format that is read")
    data = data.removeprefix("\ufeff".encode()).removesuffix(b"\x1a")
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data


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
