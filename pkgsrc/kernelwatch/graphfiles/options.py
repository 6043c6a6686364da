"""The choices that settle how a file is read. Importing this loads no reader."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """None leaves a choice to the file. All but the first two are for edge lists."""

    undirected: bool = False
    unweighted: bool = False
    keep_ids: bool = False
    names: bool = False
    delimiter: str | None = None
    header: bool | None = None
    skip_lines: int | None = None
    columns: str | None = None
    decimal: str | None = None
    comments: str | None = None
