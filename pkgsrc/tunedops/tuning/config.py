"""What the decider looks at, and what it decides."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Profile:
    """A matrix as one pass sees it: each row gathers the dense rows that its columns name."""

    __module__ = "tunedops"  # as a pickle names it

    height: int
    sources: int  # columns
    entries: int  # nnz, under the name that earlier releases gave it
    longest: int  # the largest degree
    skew: float  # the degrees' standard deviation over their mean
    span: float  # an entry's mean distance from the diagonal, as a share of the columns
    column_major: bool = False  # the caller's edges are sorted by column, and not by row

    @property
    def nnz(self) -> int:
        return self.entries

    @property
    def degree(self) -> float:
        return self.nnz / max(self.height, 1)


@dataclass(frozen=True)
class Config:
    """The parameters of one pass. Any valid values give the same result, up to rounding."""

    __module__ = "tunedops"

    group: int  # a longer row is split: among a block's teams on a GPU, among threads on a CPU
    vector: int  # the most elements in one load
    panels: int = 1  # gather from this many slices of the dense matrix in turn, each in cache
    fused: bool = True  # both gradients from one pass
    lanes: int = 32  # GPU: threads in the team that takes a row; a warp holds 32 / lanes rows
    unroll: int = 4  # GPU: rows that a team gathers at once
    sort_rows: bool = False  # GPU: rows of like length share a warp
    prefetch: int = 0  # CPU: how many entries ahead to ask for their rows
    huge_pages: bool = True  # CPU: ask for them where an output is large
    window: int = 0  # GPU: `sort_rows` keeps a row among this many neighbours; 0 is no limit
    columns: int = 0  # GPU: a product takes this many at a time, from an aligned copy; 0 is no copy
    tile: int = 0  # GPU: a product takes about this many columns at a time, in place; 0 is all

    def __post_init__(self) -> None:
        for name, allowed in _ALLOWED.items():
            value = getattr(self, name)
            if not isinstance(value, int) or value not in allowed:
                raise ValueError(f"{name} must be in {allowed}, not {value!r}")


_ALLOWED: dict[str, range | tuple[int, ...]] = {
    "group": range(1, 2**31),
    "vector": (1, 2, 4, 8, 16),
    "panels": range(1, 65),
    "lanes": (1, 2, 4, 8, 16, 32),
    "unroll": (1, 2, 4, 8),
    "prefetch": range(257),
    "window": range(2**31),
    "columns": range(2**31),
    "tile": range(2**31),
}


@dataclass(frozen=True)
class Decision:
    __module__ = "tunedops"

    config: Config
    reasons: tuple[str, ...]

    def __str__(self) -> str:
        return "\n".join(self.reasons)
