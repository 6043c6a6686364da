"""The ways to run a step. They are rivals: all train the same model on the same data."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Way:
    name: str
    label: str  # for people, after "PyG" or "tunedops"
    on_csr: bool = False  # the graph is a sparse matrix, and not an `edge_index`
    compiles: bool = False
    has_workers: bool = False  # in PyG's loader
    accelerates: bool = False  # by `tunedops.accelerate`
    captures: bool = False  # by `tunedops.capture`; batches come from `tunedops.DataLoader`


EAGER = Way("PyG", "eager")
CSR = Way("PyG-CSR", "on CSR", on_csr=True)
COMPILED = Way("PyG-compiled", "compiled", compiles=True)
WORKERS = Way("PyG-workers", "with workers", has_workers=True)
COMPILED_WORKERS = Way(
    "PyG-compiled-workers", "compiled with workers", compiles=True, has_workers=True
)
ACCELERATED = Way("tunedops", "`accelerate`", accelerates=True)
ACCELERATED_COMPILED = Way(
    "tunedops-compiled", "`accelerate`, compiled", accelerates=True, compiles=True
)
CAPTURED = Way("tunedops-captured", "`accelerate`, `capture`", accelerates=True, captures=True)

WAYS = {
    way.name: way
    for way in [
        EAGER,
        CSR,
        COMPILED,
        WORKERS,
        COMPILED_WORKERS,
        ACCELERATED,
        ACCELERATED_COMPILED,
        CAPTURED,
    ]
}
