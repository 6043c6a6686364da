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
    top = not names and options.header is None and first_row[0] == ""
    labels = (first_row if top else names or [])[1 - width :]
    is_labelled = labels == first_column[top:]
    left = is_labelled or top or bool(names and not names[0]) or len(names or "") == width - 1
    left = left or not matches(table.columns[0], NUMBER).any()
    if not (options.matrix or names or top or left):  # numbers as labels, on one side alone
        top = len(table) == width + 1 and len(set(first_row)) == width
        left = len(table) == width - 1 and len(set(first_column)) == len(table)
    if left and labels and not is_labelled and sorted(labels) == sorted(first_column[top:]):
        raise UserError("its rows and its columns are labelled in different orders. Sort both")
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
    notes += ["its first row holds labels"] * bool(top or names)
    notes += ["its first column holds labels"] * left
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
