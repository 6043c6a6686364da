"""The choices that settle how a file is read. Importing this loads no reader."""

from __future__ import annotations

from dataclasses import dataclass

ADJACENCY = ("nodes", "items")


@dataclass(frozen=True)
class Options:
    """None leaves a choice to the file. Those from `keep_ids` on are for edge lists."""

    undirected: bool = False
    unweighted: bool = False
    bipartite: bool | None = None
    relation: str | None = None  # of a HeteroData
    keep_ids: bool = False
    names: bool = False
    matrix: bool | None = None  # the table is a whole matrix, and no list of edges
    delimiter: str | None = None
    header: bool | None = None
    skip_lines: int | None = None
    columns: str | None = None
    decimal: str | None = None
    comments: str | None = None
    adjacency: str | None = None  # one of ADJACENCY: what each line lists after its node
