"""tunedops with one technique at a time switched off."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Callable

from kernelwatch.workloads.spmm.backends import Prepared
from kernelwatch.workloads.spmm.backends.tunedops import prepare_with
from kernelwatch.workloads.spmm.case import SpmmCase
from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.spmm.problems import Problem

GRAPHS = {
    problem.name: problem
    for problem in [
        Problem("uniform", 60_000, 2_000_000, 200),
        Problem("powerlaw", 400_000, 5_000_000, 16),
    ]
}

# The device that has the technique, and the options that switch it off.
VARIANTS: dict[str, tuple[str, dict[str, object]]] = {
    "everything": ("any", {}),
    "no_sorted_edges": ("any", {}),
    "no_row_splitting": ("any", {"group": 2**31 - 1}),
    "no_vector_loads": ("any", {"vector": 1}),
    "no_fused_backward": ("any", {"fused": False}),
    "no_warp_sharing": ("cuda", {"lanes": 32}),
    "no_row_sorting": ("cuda", {"sort_rows": False}),
    "no_panels": ("cpu", {"panels": 1}),
    "no_prefetch": ("cpu", {"prefetch": 0}),
    "no_huge_pages": ("cpu", {"huge_pages": False}),
}


@dataclass(frozen=True)
class AblationCase(SpmmCase):
    """`backend` names a variant."""

    @property
    def preset(self) -> str | None:
        return "full" if VARIANTS[self.backend][0] in ("any", self.device) else None

    def problem(self) -> Problem:
        return GRAPHS[self.graph]

    def preparer(self) -> Callable[[Matrix], Prepared]:
        if self.backend == "no_sorted_edges":
            return lambda matrix: dataclasses.replace(prepare_with(matrix), in_edge_order=True)
        return lambda matrix: prepare_with(matrix.coalesced(), **VARIANTS[self.backend][1])
