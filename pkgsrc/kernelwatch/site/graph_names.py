"""The shape of a generated graph, read back from its name."""

from __future__ import annotations

import re
from dataclasses import dataclass

FAMILIES = {"uniform": "uniform", "powerlaw": "power-law"}
_COUNT = r"([\d.]+[kM]?)"


@dataclass(frozen=True)
class Shape:
    family: str
    nodes: int
    edges: int
    width: int


def shape_of(name: str) -> Shape | None:
    """None for a user's own graph."""
    match = re.fullmatch(rf"({'|'.join(FAMILIES)})-n{_COUNT}-e{_COUNT}-w(\d+)", name)
    if not match:
        return None
    counts = (float(text.replace("k", "e3").replace("M", "e6")) for text in match.groups()[1:])
    return Shape(FAMILIES[match[1]], *map(round, counts))
