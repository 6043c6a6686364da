"""Edge lists. Where one could be read in two ways, the error names the flag that settles it."""

from __future__ import annotations

import dataclasses
import re

import pyarrow.compute as pc

from kernelwatch.errors import UserError
from kernelwatch.graphfiles import contents, dialect, fields, roles, tables
from kernelwatch.graphfiles.dialect import Dialect
from kernelwatch.graphfiles.graph import Graph, Indices, require_size
from kernelwatch.graphfiles.options import Options
from kernelwatch.graphfiles.tables import Table
from kernelwatch.graphfiles.text import shown

_SEPARATORS = {" ": "spaces or tabs", "\t": "tabs", ",": "commas", ";": "semicolons"}
_KONECT = re.compile(rb"% *(bip|a?sym)\b")


def parse(data: bytes, options: Options, notes: list[str], *, is_mtx: bool = False) -> Graph:
    if not 0 <= (options.skip_lines or 0) <= len(data):
        raise UserError(f"--skip-lines cannot be {options.skip_lines} for this file")
    konect, is_edge = _KONECT.match(data), None
    is_mtx = is_mtx and options.skip_lines is None
    data, options = _as_rows(tables.blank_lines(data, options.skip_lines or 0), options)
    if options.adjacency:
        data, is_edge = dialect.from_adjacency(data)
        two_sets = options.adjacency == "items" or options.bipartite
        options = dataclasses.replace(options, bipartite=two_sets, header=False, delimiter=None)
    elif konect and options.bipartite is None:
        options = dataclasses.replace(options, bipartite=konect[1] == b"bip")
    form = dialect.sniff(data, options)
    table = tables.read(data, form)
    require_size(len(table))
    notes.append(f"fields are separated by {_SEPARATORS.get(form.separator, repr(form.separator))}")
    _require_true_comments(table, form, options)
    _require_true_titles(table, form, notes)
    names = _header(table, form, options)
    used = _columns(table, names, options)[: 2 if options.unweighted else 3]
    parts = dict(zip(used, ("the source", "the target", "the weight"), strict=False))
    labels = [shown(name) for name in names or ()] or range(1, form.width + 1)
    notes.append(
        "columns: " + ", ".join(f"{n} is {parts.get(at, 'ignored')}" for at, n in enumerate(labels))
    )
    if names and not form.numeric and options.header is None:
        repeats = pc.and_(*(pc.equal(table.columns[at], names[at]) for at in used[:2]))
        if (row := pc.index(repeats, True).as_py()) >= 0:
            raise UserError(f"{table.where(row)} repeats the header. Remove it, or pass --header")

    bipartite = options.bipartite
    if bipartite is None:
        bipartite = roles.are_two_sets([names[at] for at in used[:2]] if names else [])
    groups = [used[:1], used[1:2]] if bipartite else [used[:2]]
    numbers, counts = zip(*(fields.nodes(table, g, options, notes) for g in groups), strict=True)
    rows, cols = numbers if bipartite else numbers[0].reshape(2, -1)
    values = fields.weights(table, used[2], options.decimal, notes) if used[2:] else None
    if options.header is None and not konect:
        has_counts = not names and _starts_with_counts(table, rows, cols, counts[0])
        if is_mtx:  # which would say whether it is symmetric
            raise _header_or_not(
                "it lacks the %%MatrixMarket line", bool(has_counts or form.titles)
            )
        if has_counts:
            raise _header_or_not(f"{table.where(0)} could be the numbers of nodes and edges", True)
    if is_edge is not None:
        rows, cols = rows[is_edge], cols[is_edge]
    one_set = "one set of nodes; for users and items, pass --bipartite"
    notes.append(f"sources and targets are {'two sets of nodes' if bipartite else one_set}")
    shape = (counts[0], counts[-1])
    is_symmetric = bool(konect and konect[1] == b"sym" and not bipartite)
    return Graph(rows, cols, values, shape, "an edge list", notes, bipartite, is_symmetric)


def _as_rows(data: bytes, options: Options) -> tuple[bytes, Options]:
    """With a separator of one character, which is all that pyarrow takes."""
    if not options.delimiter:
        return dialect.as_rows(data), options
    if len(options.delimiter) == 1 or options.delimiter in dialect.ALIASES:
        return data, options
    tabbed = data.replace(options.delimiter.encode(), b"\t")
    return tabbed, dataclasses.replace(options, delimiter="tab")


def _columns(table: Table, names: list[str] | None, options: Options) -> list[int]:
    columns = table.columns
    if options.columns:
        return roles.chosen(options.columns, names, len(columns))
    if names:
        used = roles.by_names(names, fields.counts_rows(columns[0]))
        likeliest = contents.likeliest(columns)
        is_known = roles.is_header(names) or any(map(roles.is_weight, names))
        if used[:2] == [0, 1] != likeliest[:2] and not is_known:
            raise roles.ambiguous("its header does not name the two ends", names, likeliest)
        is_remark = used[2:] and contents.is_text(columns[used[2]])
        return used[:2] if is_remark and not roles.is_weight(names[used[2]]) else used
    if contents.is_rated(columns) and options.bipartite is None:
        # Ids that two sets share meet by chance, and within one set a node seldom rates itself.
        has_loops = pc.any(pc.equal(*columns[:2])).as_py()
        overlap = pc.any(pc.is_in(columns[0], columns[1].combine_chunks())).as_py()
        flags = ["--bipartite", "--no-bipartite"][:: 1 if has_loops or not overlap else -1]
        raise UserError(
            "it has two ids, a value and a time. Say whether the ids are of two sets, as users and"
            " items are, with {} or {}".format(*flags)
        )
    return contents.chosen(columns, unweighted=options.unweighted, bipartite=options.bipartite)


def _header_or_not(doubt: str, is_likely: bool) -> UserError:
    flags = ["--header", "--no-header"][:: 1 if is_likely else -1]
    return UserError(
        "{}. Say whether its first row is a header with {} or {}".format(doubt, *flags)
    )


def _occurs(table: Table, field: str, start: int = 0) -> bool:
    return any(pc.index(column[start:], field).as_py() >= 0 for column in table.columns[:3])


def _require_true_comments(table: Table, form: Dialect, options: Options) -> None:
    """Nodes can be hashtags."""
    for line, comment in table.comments if options.comments is None else ():
        row = dialect.split(comment.decode(errors="replace"), form.separator)
        if len(row) == form.width and not roles.is_header(row):
            raise UserError(
                f"line {line}, {shown(comment)}, could be a comment or an edge. Say which with"
                f" --comments '{comment[:1].decode()}' or --comments none"
            )


def _require_true_titles(table: Table, form: Dialect, notes: list[str]) -> None:
    for title in form.titles:
        text = shown(form.separator.join(title.fields))
        is_cut = title.is_cut and form.numeric
        if (
            (is_cut or not form.numeric)
            and not form.names
            and all(_occurs(table, f) for f in title.fields[:2])
        ):
            raise UserError(
                f"line {title.line}, {text}, has {len(title.fields)} fields where the others have"
                f" {form.width}. Mend it, or pass --skip-lines {title.line}"
            )
        notes.append(f"line {title.line}, {text}, is skipped as a title")


def _header(table: Table, form: Dialect, options: Options) -> list[str] | None:
    """A name for each column, if the file has them."""
    names = form.names
    if names is None and options.header is None:
        _require_first_edge(table, form)
    if names is None or len(names) == form.width:
        return names
    if len(names) == form.width - 1 and fields.counts_rows(table.columns[0]):
        return ["", *names]  # R gives its row names no header
    if len(names) > form.width:
        return names[: form.width]
    if options.columns or options.header or not roles.is_header(names):
        return None
    raise roles.ambiguous(
        f"its header has {len(names)} names and its rows have {form.width} fields, as when a"
        " decimal comma is not quoted",
        form.width,
        [0, 1],
    )


def _require_first_edge(table: Table, form: Dialect) -> None:
    """The first row may be a header after all, if nothing in it occurs again."""
    first, line = form.first.fields, f"line {form.first.line}"
    is_pandas = len(table) > 3 and first == list("01234")[: form.width]
    if form.numeric and not is_pandas:
        return
    recurs = any(_occurs(table, field, 1) for field in first)
    if is_pandas:
        is_odd = pc.index(table.columns[2][1:], "2").as_py() < 0 if first[2:] else not recurs
        if is_odd:
            raise _header_or_not(f"{line} could be the header that pandas writes", True)
    if len(table) > 1 and not recurs and not any(map(dialect.is_number, first)):
        is_wordy = all(re.fullmatch(r"[\w .-]+", field) for field in first)
        row = shown(form.separator.join(first))
        raise _header_or_not(f"{line}, {row}, could be an edge", is_wordy)


def _starts_with_counts(table: Table, rows: Indices, cols: Indices, count: int) -> bool:
    first = [column[0].as_py() for column in table.columns]
    if len(table) <= 3 or not all(field.isdecimal() and len(field) < 19 for field in first):
        return False
    nodes, edges = int(first[0]), int(first[-1] if first[0] == first[1] else first[1])
    largest = rows[0] >= max(rows[1:].max(), cols[1:].max()) or count - 2 <= nodes <= count
    return edges == len(table) - 1 and bool(largest)
