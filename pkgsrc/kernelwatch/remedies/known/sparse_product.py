"""tunedops' product in place of torch's on a COO matrix, as in `torch.spmm(adj, x)`."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from kernelwatch.remedies.changes import Change, FileChange
from kernelwatch.remedies.remedy import Offer, Remedy, Slot
from kernelwatch.remedies.script import Script
from kernelwatch.remedies.sources import edits
from kernelwatch.remedies.sources.files import ScriptFile, last_name

_PRODUCTS = ("spmm", "mm", "matmul")

_Product = tuple[ast.expr, ast.expr, ast.expr]  # the whole, and its two factors


def offers(script: Script) -> Iterator[Offer]:
    changes: list[Change] = []
    for call in script.calls:
        file = script.source(call.line.path)
        if not file or not call.coo_shape:
            continue
        products = _products_at(file, call.line.number, call.function)
        if len(products) == 1:
            product, matrix, dense = products[0]
            code = f"tunedops.matmul({file.code_of(matrix)}, {file.code_of(dense)})"
            changes.append(FileChange(file, edits.replaced(product, code), ("tunedops",)))
    if not changes:
        return
    for sparse in script.multiplied_matrices:  # or else each product would sort its entries anew
        if not sparse.is_coalesced and (conversion := script.converted(sparse, "coalesce")):
            changes.append(conversion)
    yield Remedy("tunedops-matmul", "tunedops.matmul", Slot.SPARSE_PRODUCT, changes)


def _products_at(file: ScriptFile, line: int, function: str) -> list[_Product]:
    """Those that are written as that function are preferred."""
    named: list[_Product] = []
    others: list[_Product] = []
    for node in file.expressions_at(line):
        if factors := _factors(node):
            written = last_name(node.func) if isinstance(node, ast.Call) else "matmul"
            is_named = written == function.rpartition(".")[2].strip("_")
            if is_named:
                named.append((node, *factors))
            else:
                others.append((node, *factors))
    return named or others


def _factors(node: ast.expr) -> tuple[ast.expr, ast.expr] | None:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
        return node.left, node.right
    if not isinstance(node, ast.Call) or last_name(node.func) not in _PRODUCTS or node.keywords:
        return None
    if len(node.args) == 2:
        return node.args[0], node.args[1]
    if len(node.args) == 1 and isinstance(node.func, ast.Attribute):
        return node.func.value, node.args[0]
    return None
