"""One module for each backend, named as it is in the results.

A module imports its library at the top, with `require_library`, and defines
`prepare(matrix) -> Prepared`, which does all the work that can be done once for a graph. Its
`USAGE` is what `kernelwatch advise` prints if it wins. A history's own `backends/` adds more.
"""

from __future__ import annotations

import importlib
import os
import pkgutil
from dataclasses import dataclass
from typing import TYPE_CHECKING, Callable

from kernelwatch.measure import libraries, settings
from kernelwatch.workloads.spmm.matrix import Matrix

if TYPE_CHECKING:
    from torch import Tensor

# The user's come first, so that one of theirs keeps a name which a later kernelwatch takes too.
_OWN = list(filter(None, [os.environ.get(settings.OWN_BACKENDS)]))
__path__[:0] = _OWN
NAMES = sorted(module.name for module in pkgutil.iter_modules(__path__))
# By backend, the libraries that it uses beside torch.
LIBRARIES = {
    "dgl": "dgl",
    "pyg": "torch_geometric",
    "pyg_edge_index": "torch_geometric",
    "pyg_torch_sparse": "torch_sparse torch_geometric",
    "scipy": "scipy",
    "torch_sparse_spmm": "torch_sparse",
    "torch_sparse_tensor": "torch_sparse",
    **{module.name: libraries.ANY for module in pkgutil.iter_modules(_OWN)},
}


@dataclass(frozen=True)
class Prepared:
    multiply: Callable[[Tensor], Tensor]  # Y to A @ Y
    leaf: Tensor  # receives the gradient of A's values
    in_edge_order: bool = False  # the leaf follows the caller's edges, not the coalesced entries


def load(name: str) -> Callable[[Matrix], Prepared]:
    prepare: Callable[[Matrix], Prepared] = importlib.import_module(f"{__name__}.{name}").prepare
    return prepare
