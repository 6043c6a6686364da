"""Other ways to write edges, rewritten as plain rows. Each line keeps its number."""

from __future__ import annotations

import re

import numpy as np
from numpy.typing import NDArray

_ID = rb'(?:"[^"\n]*"|[^\s,;|"]+?)'
_JOINER = rb"[ \t]*(?:::|-{1,2}>|=>|\xe2\x86\x92|(?<= )--(?= ))[ \t]*"
_WEIGHT = rb"\{.*?['\"]weight['\"]: (?:np\.\w+\()?([^,(){}\n]+).*\}$"


def as_rows(data: bytes) -> bytes:
    """From `(0, 1)`, `0 -> 1`, `0::1`, and networkx's `0 1 {'weight': 2}`."""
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


def from_adjacency(data: bytes) -> tuple[bytes, NDArray[np.bool_]]:
    """A row for each neighbour, and which rows are edges. One that is not keeps a lone node."""
    lists = [re.findall(rb"[^\s,;:]+", line) for line in re.findall(rb"(?m)^[^#%\n]+", data)]
    anyone = next((fields[1:2] for fields in lists if fields[1:]), [])
    pairs = [(row[0], end, bool(row[1:])) for row in lists if row for end in row[1:] or anyone]
    return b"\n".join(b"%s %s" % pair[:2] for pair in pairs), np.array([p[2] for p in pairs], bool)
