"""`kernelwatch inspect`, and the options of every command that reads a graph."""

from __future__ import annotations

import dataclasses
import json
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from kernelwatch.graphfiles.options import ADJACENCY, Options
from kernelwatch.reporting import terminal

if TYPE_CHECKING:
    from kernelwatch.graphfiles.graph import FileGraph
    from kernelwatch.graphfiles.summary import Summary


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add("inspect", help="say what a graph file holds, and how it was understood")
    add_arguments(parser)
    parser.set_defaults(run=_inspect)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", type=Path, help="text, .mtx, .npz, .npy, .mat, .pt or .parquet; may be gzipped"
    )
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--undirected", action="store_true", help="add each edge's missing reverse")
    parser.add_argument("--unweighted", action="store_true", help="take every value as 1")
    parser.add_argument(
        "--bipartite",
        action=BooleanOptionalAction,
        help="whether sources and targets are two sets of nodes, as users and items are",
    )
    parser.add_argument("--relation", help="of a PyG HeteroData, such as user,rates,item")
    add = parser.add_argument_group("text and Parquet").add_argument
    add("--keep-ids", action="store_true", help="use the ids as indices; do not renumber")
    add("--names", action="store_true", help="read ids as names, even those that look like numbers")
    add("--matrix", action=BooleanOptionalAction, help="whether the table is a whole matrix")
    add("--delimiter", help="its text, `tab` or `space`")
    add(
        "--adjacency",
        choices=ADJACENCY,
        help="each line is a node, and then its neighbours or its items",
    )
    add("--header", action=BooleanOptionalAction, help="whether the first row is a header")
    add("--skip-lines", type=int, metavar="N", help="lines to skip at the top")
    add("--columns", metavar="SOURCE,TARGET[,WEIGHT]", help="by name, or by number from 1")
    add("--decimal", choices=(".", ","), metavar="MARK", help="of the weights: . or ,")
    add("--comments", metavar="MARK", help="what starts a comment, or `none` (default: # %% //)")


def read(options: Namespace) -> FileGraph:
    from kernelwatch.graphfiles import reading  # its libraries take a second to import

    chosen = {field.name: getattr(options, field.name) for field in dataclasses.fields(Options)}
    return reading.read(options.file, Options(**chosen))


def _inspect(options: Namespace) -> None:
    from kernelwatch.graphfiles import summary

    found = summary.summarise(read(options))
    if options.json:
        print(json.dumps(dataclasses.asdict(found), indent=1))
    else:
        terminal.print_lines(_summary_lines(found))


def _summary_lines(found: Summary) -> list[str]:
    total = "overflows" if found.value_sum is None else f"is {found.value_sum:.12g}"
    least, most = found.value_range
    spread = f"from {least:g} to {most:g}" if found.weighted else "all 1"
    symmetry = "symmetric" if found.symmetric else "not symmetric"
    first_entries = [f"({row}, {col}) = {value:g}" for row, col, value in found.first_entries]
    facts = {
        "format": found.format,
        "shape": f"{found.rows:,} × {found.cols:,}, {symmetry} in structure",
        "nnz": f"{found.entries:,}; {found.duplicates:,} duplicates add up;"
        f" {found.self_loops:,} self loops",
        "values": f"{spread}; their sum {total}",
        "rows": f"{found.empty_rows:,} are empty; the longest has {found.longest_row:,} nonzeros",
        "first": ", ".join(first_entries),
    }
    lines = [f"{name:9}{fact}" for name, fact in facts.items()]
    lines += [f"- {note}" for note in found.notes]
    return lines
