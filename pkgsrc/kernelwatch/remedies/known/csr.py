"""A sparse matrix in the CSR layout, converted once, in place of COO."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from kernelwatch.remedies.changes import Change
from kernelwatch.remedies.remedy import Offer, Remedy, Slot
from kernelwatch.remedies.script import Script
from kernelwatch.remedies.sources.files import last_name

_ONLY_COO_HAS = ("_indices", "indices", "coalesce", "is_coalesced", "index_select")


def offers(script: Script) -> Iterator[Offer]:
    changes: list[Change] = []
    for matrix in script.multiplied_matrices:
        conversion = script.converted(matrix, "to_sparse_csr")
        if conversion and not _is_used_as_coo(script, matrix.variable.name):
            changes.append(conversion)
    if changes and script.has_torch("1.13"):
        yield Remedy("csr", "the sparse matrix as CSR", Slot.SPARSE_PRODUCT, changes)


def _is_used_as_coo(script: Script, variable: str) -> bool:
    """Anywhere in the user's files, since such a line may run only after the watched steps."""
    name = variable.rpartition(".")[2]
    for file in filter(None, map(script.source, script.users_files)):
        for node in ast.walk(file.tree):
            if not isinstance(node, ast.Attribute) or node.attr not in _ONLY_COO_HAS:
                continue
            if last_name(node.value) == name:
                return True
    return False
