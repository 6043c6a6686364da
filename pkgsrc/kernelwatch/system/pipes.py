"""Output that a reader may stop reading, as `head` does."""

from __future__ import annotations

import io
import sys
from typing import Any


class _Unfailing(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def outlast_readers() -> None:
    """Go on to the end, whose exit status is the verdict, and drop what nobody reads."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream and stream is getattr(sys, f"__{name}__") and not stream.isatty():
            stream.flush()
            raw = io.BufferedWriter(_Unfailing(stream.fileno(), "w", closefd=False))
            setattr(
                sys,
                name,
                io.TextIOWrapper(raw, stream.encoding, "backslashreplace", line_buffering=True),
            )
