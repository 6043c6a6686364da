"""A whole matrix as a table, with or without its rows' and columns' labels."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from kernelwatch.errors import UserError
from kernelwatch.graphfiles import fields, roles
from kernelwatch.graphfiles.graph import FileGraph, Values, from_scipy
from kernelwatch.graphfiles.options import Options
from kernelwatch.graphfiles.tables import TextTable
from kernelwatch.graphfiles.text import NUMBER, matches


def parse(table: TextTable, options: Options, notes: list[str]) -> FileGraph | None:
    """None for a table that is not plainly one."""
    names, width = table.names, len(table.columns)
    may_be_square = width > 2 and abs(len(table) - width) < 2
    if options.matrix is False or options.columns or (names and roles.is_header(names)):
        return None
    if not options.matrix and not may_be_square:
        return None
    first_row, first_column = table[0], table.columns[0].to_pylist()
    # Labels above the numbers are in the header, if there is one, or else in the first row.
    has_label_row = not names and options.header is None and first_row[0] == ""
    top_line = first_row if has_label_row else (names or [])
    labels = top_line[1 - width :]
    row_labels = first_column[1:] if has_label_row else first_column
    is_labelled = labels == row_labels
    lacks_first_name = bool(names and (not names[0] or len(names) == width - 1))
    has_label_column = (
        is_labelled
        or has_label_row
        or lacks_first_name
        or not matches(table.columns[0], NUMBER).any()
    )
    if not (options.matrix or names or has_label_row or has_label_column):
        # Numbers may be labels too, on one side alone.
        has_label_row = len(table) == width + 1 and len(set(first_row)) == width
        has_label_column = len(table) == width - 1 and len(set(first_column)) == len(table)
    if has_label_column and labels and not is_labelled and sorted(labels) == sorted(row_labels):
        raise UserError("its rows and its columns are labelled in different orders. Sort both")
    top = 1 if has_label_row else 0
    left = 1 if has_label_column else 0
    body = [column[top:] for column in table.columns[left:]]
    if not options.matrix and (len(body) != len(body[0]) or not _has_numbers(body)):
        return None
    cells = pa.concat_arrays(body)
    values = fields.weights(cells, lambda at: table.where(top + at % len(body[0])), options, notes)
    matrix = values.reshape(len(body), -1).T
    # An index above the same numbers is also how pandas saves a few edges.
    if not options.matrix and not (is_labelled and (width > 5 or labels[0] != "0")):
        if len(matrix) < 3 or not _is_like_an_adjacency(matrix):
            return None
        if width == 3:
            raise UserError("it could be a matrix or edges. Say which with --matrix or --no-matrix")
    if has_label_row or names:
        notes.append("its first row holds labels")
    if has_label_column:
        notes.append("its first column holds labels")
    return from_scipy(matrix, "a dense matrix", notes)


def _has_numbers(columns: list[Any]) -> bool:
    return bool(matches(pa.concat_arrays(columns[:100]), NUMBER).mean() > 0.9)


def _is_like_an_adjacency(matrix: Values) -> bool:
    """Or unlike edges, which are never so wide, and do not start with two fractions."""
    diagonal, is_wide = np.diagonal(matrix), len(matrix) > 3
    return bool(
        np.array_equal(matrix, matrix.T)
        or not diagonal.any()
        or (is_wide and ((diagonal == 1).all() or (matrix == 0).mean() >= 0.5))
        or (matrix[:, :2] % 1).any(0).all()
        or len(matrix) > 20
    )
