"""The two versions of a file in which git has left a conflict."""

from __future__ import annotations

import re

_CONFLICT = re.compile(
    rb"^<{7} .*?\n(.*?)(?:^\|{7}.*?\n.*?)?^={7}\r?\n(.*?)^>{7} [^\n]*\n?", re.MULTILINE | re.DOTALL
)


def sides(content: bytes) -> list[bytes]:
    """Ours and theirs, or just the content if it has no conflict."""
    if b"<<<<<<< " not in content:
        return [content]
    return [_CONFLICT.sub(side, content) for side in (rb"\1", rb"\2")]
