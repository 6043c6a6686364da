"""Edge lists. Where one could be read in two ways, the error names the flag that settles it."""

from __future__ import annotations

import pyarrow.compute as pc

from kernelwatch.errors import UserError
from kernelwatch.graphfiles import dialect, fields, roles, tables
from kernelwatch.graphfiles.dialect import Dialect
from kernelwatch.graphfiles.graph import Graph, Indices, require_size
from kernelwatch.graphfiles.options import Options
from kernelwatch.graphfiles.tables import Table
from kernelwatch.graphfiles.text import shown

_SEPARATORS = {" ": "spaces or tabs", "\t": "tabs", ",": "commas", ";": "semicolons"}
_HEADER_OR_NOT = "Say which with --header or --no-header"


def parse(data: bytes, options: Options, notes: list[str]) -> Graph:
    if not 0 <= (options.skip_lines or 0) <= len(data):
        raise UserError(f"--skip-lines cannot be {options.skip_lines} for this file")
    data = tables.without_attribute_dicts(tables.blank_lines(data, options.skip_lines or 0))
    form = dialect.sniff(data, options)
    table = tables.read(data, form)
    require_size(len(table))
    notes.append(f"fields are separated by {_SEPARATORS.get(form.separator, repr(form.separator))}")
    _require_true_comments(table, form, options)
    _require_true_titles(table, form, notes)
    names = _header(table, form, options)

    if options.columns:
        used = roles.chosen(options.columns, names, form.width)
    elif names:
        used = roles.by_names(names, fields.counts_rows(table.columns[0]))
        if (
            used[2:]
            and not roles.is_weight(names[used[2]])
            and fields.is_text(table.columns[used[2]])
        ):
            used.pop()
    else:
        used = fields.by_content(table, options)
    used = used[: 2 if options.unweighted else 3]
    parts = dict(zip(used, ("source", "target", "weight"), strict=False))
    labels = [shown(name) for name in names or ()] or range(1, form.width + 1)
    notes.append(
        "columns: "
        + ", ".join(
            f"{name} is {'the ' + parts[at] if at in parts else 'ignored'}"
            for at, name in enumerate(labels)
        )
    )
    if names:
        repeats = pc.and_(*(pc.equal(table.columns[at], names[at]) for at in used[:2]))
        if (
            not form.numeric
            and (row := pc.index(repeats, True).as_py()) >= 0
            and options.header is None
        ):
            raise UserError(f"{table.where(row)} repeats the header. Remove it, or pass --header")

    numbers, count = fields.nodes(table, used[:2], options, notes)
    values = fields.weights(table, used[2], options.decimal, notes) if used[2:] else None
    if not names and options.header is None:
        _require_no_counts(table, numbers, count)
    rows, cols = numbers.reshape(2, -1)
    return Graph(rows, cols, values, (count, count), "an edge list", notes)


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
        if not form.numeric and not form.names and all(_occurs(table, f) for f in title.fields[:2]):
            raise UserError(
                f"line {title.line}, {text}, has {len(title.fields)} fields where the others have"
                f" {form.width}. Mend it, or pass --skip-lines {title.line}"
            )
        notes.append(f"line {title.line}, {text}, is skipped as a title")


def _header(table: Table, form: Dialect, options: Options) -> list[str] | None:
    """A name for each column, if the file has them."""
    names = form.names
    if names is None and options.header is None and not form.numeric and len(table) > 1:
        first = form.first.fields
        if not any(dialect.is_number(field) or _occurs(table, field, 1) for field in first):
            raise UserError(
                f"line {form.first.line}, {shown(form.separator.join(first))}, could be a header or"
                f" an edge. {_HEADER_OR_NOT}"
            )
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
        None,
        form.width,
    )


def _require_no_counts(table: Table, numbers: Indices, count: int) -> None:
    """Many lists start with their numbers of nodes and edges."""
    first = [column[0].as_py() for column in table.columns]
    if len(table) > 3 and all(field.isdecimal() and len(field) < 19 for field in first):
        nodes, edges = int(first[0]), int(first[-1] if first[0] == first[1] else first[1])
        rest = numbers.reshape(2, -1)[:, 1:]
        largest = numbers[0] >= rest.max() or count - 2 <= nodes <= count
        if edges == len(table) - 1 and largest:
            raise UserError(
                f"{table.where(0)} could be an edge, or the numbers of nodes and edges."
                f" {_HEADER_OR_NOT}"
            )
