"""The libraries' own GCN and GIN layers: one module for each, named as it is in the results.

To add one, add a module here, and change nothing else. It sets `BACKEND`, its record (see
`workloads/backend_records.py`), and defines `make_kit(adjacency, model) -> Kit`, which does all the
work that can be done once for a graph, GCN's normalisation included.
"""

from __future__ import annotations

import importlib
from typing import Callable

from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.training.layers import Kit

MakeKit = Callable[[Matrix, str], Kit]


def load(name: str) -> MakeKit:
    make_kit: MakeKit = importlib.import_module(f"{__name__}.{name}").make_kit
    return make_kit
