"""Keeps a command running when the reader of its output has gone, as in `kernelwatch … | head`."""

from __future__ import annotations

import io
import sys
from typing import Any


class _IgnoringBrokenPipe(io.FileIO):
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
            raw = io.BufferedWriter(_IgnoringBrokenPipe(stream.fileno(), "w", closefd=False))
            text = io.TextIOWrapper(raw, stream.encoding, "backslashreplace", line_buffering=True)
            setattr(sys, name, text)
