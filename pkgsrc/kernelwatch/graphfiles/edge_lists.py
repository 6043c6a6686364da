"""Edge lists. Where one could be read in two ways, the error names the flag that settles it."""

from __future__ import annotations

import dataclasses
import re

import pyarrow.compute as pc

from kernelwatch.errors import UserError
from kernelwatch.graphfiles import contents, dense, fields, roles, rows, tables
from kernelwatch.graphfiles.graph import FileGraph, require_size
from kernelwatch.graphfiles.options import Options
from kernelwatch.graphfiles.tables import TextTable
from kernelwatch.graphfiles.text import is_number, shown

_SEPARATORS = {" ": "spaces or tabs", "\t": "tabs", ",": "commas", ";": "semicolons"}
_KONECT = re.compile(rb"% *(bip|a?sym)\b")


def from_parquet(data: bytes, options: Options, notes: list[str]) -> FileGraph:
    table = tables.from_parquet(data)
    graph = dense.parse(table, options, notes) or _edges(table, options, notes)
    return dataclasses.replace(graph, format=f"{graph.format} in Parquet")


def from_text(
    data: bytes, options: Options, notes: list[str], *, is_mtx: bool = False
) -> FileGraph:
    found, konect = rows.read(data, options), _KONECT.match(data)
    notes.append(
        f"fields are separated by {_SEPARATORS.get(found.separator, repr(found.separator))}"
    )
    if options.adjacency:
        table, is_edge = tables.from_lists(found)
        two_sets = options.adjacency == "items" or options.bipartite
        graph = _edges(table, dataclasses.replace(options, bipartite=two_sets), notes)
        return dataclasses.replace(graph, rows=graph.rows[is_edge], cols=graph.cols[is_edge])
    table = tables.from_rows(found, options, notes)
    has_titles = len(table) < len(found)
    del found
    if konect and options.bipartite is None:
        options = dataclasses.replace(options, bipartite=konect[1] == b"bip")
    matrix = None if konect else dense.parse(table, options, notes)
    if matrix:
        return matrix
    table.names, table.states_weights = _names(table, options), bool(konect or is_mtx)
    if options.header is None and not konect:
        if is_mtx and options.skip_lines is None:  # which would say whether it is symmetric
            is_sized = has_titles or tables.are_counts(table[0], len(table) - 1)
            raise _header_or_not("it lacks the %%MatrixMarket line", is_sized)
        _require_sure_first_row(table)
    graph = _edges(table, options, notes)
    graph.is_one_triangle = bool(konect and konect[1] == b"sym" and not graph.is_bipartite)
    return graph


def _edges(table: TextTable, options: Options, notes: list[str]) -> FileGraph:
    require_size(len(table))
    names, columns = table.names, table.columns
    used = contents.chosen(table, options)[: 2 if options.unweighted else 3]
    parts = dict(zip(used, ("the source", "the target", "the weight"), strict=False))
    labels = [shown(name) for name in names or ()] or range(1, len(columns) + 1)
    notes.append(
        "columns: " + ", ".join(f"{n} is {parts.get(at, 'ignored')}" for at, n in enumerate(labels))
    )
    if names and options.header is None and not is_number(names[used[0]]):
        repeats = pc.and_(*(pc.equal(columns[at], names[at]) for at in used[:2]))
        row = pc.index(repeats, True).as_py()
        if row >= 0:
            raise UserError(f"{table.where(row)} repeats the header. Remove it")
    bipartite = options.bipartite
    if bipartite is None:
        bipartite = roles.are_two_sets([names[at] for at in used[:2]] if names else [])
    groups = [used[:1], used[1:2]] if bipartite else [used[:2]]
    numbers, counts = zip(*(fields.nodes(table, g, options, notes) for g in groups), strict=True)
    sources, targets = numbers if bipartite else numbers[0].reshape(2, -1)
    values = fields.weights(columns[used[2]], table.where, options, notes) if used[2:] else None
    one_set = "one set of nodes; for users and items, pass --bipartite"
    notes.append(f"sources and targets are {'two sets of nodes' if bipartite else one_set}")
    return FileGraph(
        sources, targets, values, (counts[0], counts[-1]), "an edge list", notes, bipartite
    )


def _names(table: TextTable, options: Options) -> list[str] | None:
    """One for each column, if the file has them."""
    names, width = table.names, len(table.columns)
    if not names or len(names) >= width:
        return names and names[:width]
    if len(names) == width - 1 and fields.counts_rows(table.columns[0]):
        return ["", *names]  # R gives its row names no header
    if options.columns or options.header or not roles.is_header(names):
        return None
    cause = f"its header has {len(names)} names and its rows have {width} fields"
    raise roles.UnclearColumnsError(f"{cause}, as when a decimal comma is not quoted", width, None)


def _require_sure_first_row(table: TextTable) -> None:
    """An edge has a node that occurs again, and a header has none."""
    first, line, names = table[0], table.where(0), table.names
    if names:
        words = [name for name in names[:2] if name and not is_number(name)]
        if not roles.is_header(names) and len(names) < 5 and any(map(table.holds, words)):
            raise _header_or_not(f"the row above {line} could be an edge", False)
    elif len(table) > 3 and first == list("01234")[: len(first)]:
        if len(first) > 2:
            recurs = pc.index(table.columns[2][1:], "2").as_py() >= 0
        else:
            recurs = any(table.holds(field, 1) for field in first)
        if not recurs:
            raise _header_or_not(f"{line} could be the header that pandas writes", True)
    elif len(table) > 3 and tables.are_counts(_possible_counts(first), len(table) - 1):
        distinct = {one for column in table.columns[:2] for one in column[1:].unique().tolist()}
        stated = int(first[0])
        is_largest = all(not one.isdecimal() or int(one) <= stated for one in distinct)
        if is_largest or abs(len(distinct) - stated) <= 2:
            raise _header_or_not(f"{line} could be the numbers of nodes and edges", True)
    elif len(table) > 1 and not any(is_number(field) or table.holds(field, 1) for field in first):
        is_wordy = all(re.fullmatch(r"[\w .-]+", field) for field in first)
        raise _header_or_not(f"{line}, {shown(' '.join(first))}, could be an edge", is_wordy)


def _possible_counts(row: list[str]) -> list[str]:
    """Nodes and edges, or after two equal numbers: rows, columns and entries."""
    return row[:3] if row[0] == row[1] else row[:2]


def _header_or_not(doubt: str, is_likely: bool) -> UserError:
    flags = "--header or --no-header" if is_likely else "--no-header or --header"
    return UserError(f"{doubt}. Say whether its first row is a header with {flags}")
