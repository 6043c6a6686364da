"""The two versions of a file in which git has left a conflict.

Two branches that measured the same commit both rewrite its result file. Where our merge driver is
not set up, git then leaves its markers in the file. Both versions are still there, and both count.
"""

from __future__ import annotations

import re

_CONFLICT = re.compile(
    rb"^<{7} .*?\n(?P<ours>.*?)"
    rb"(?:^\|{7}.*?\n.*?)?"  # their common ancestor, with `merge.conflictStyle = diff3`
    rb"^={7}\r?\n(?P<theirs>.*?)"
    rb"^>{7} [^\n]*\n?",
    re.MULTILINE | re.DOTALL,
)


def sides(content: bytes) -> list[bytes]:
    """Our version and theirs, or just the content if it has no conflict."""
    if b"<<<<<<< " not in content:
        return [content]
    return [_CONFLICT.sub(rb"\g<ours>", content), _CONFLICT.sub(rb"\g<theirs>", content)]
