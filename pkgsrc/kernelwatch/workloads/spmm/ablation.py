"""tunedops with one technique at a time switched off."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field

from kernelwatch.workloads.spmm.backends import Prepare
from kernelwatch.workloads.spmm.backends.tunedops import prepare_with
from kernelwatch.workloads.spmm.case import SpmmCase
from kernelwatch.workloads.spmm.problems import Problem

GRAPHS = {
    "uniform-n60k-e2M-w200": Problem("uniform", 60_000, 2_000_000, 200),
    "powerlaw-n400k-e5M-w16": Problem("powerlaw", 400_000, 5_000_000, 16),
}


@dataclass(frozen=True)
class Technique:
    switched_off_by: dict[str, object] = field(default_factory=dict)  # options of tunedops' plan
    devices: tuple[str, ...] = ("cpu", "cuda")  # that have it


VARIANTS = {
    "everything": Technique(),
    "no_sorted_edges": Technique(),  # it has no option: the edges are given unsorted
    "no_row_splitting": Technique({"group": 2**31 - 1}),
    "no_vector_loads": Technique({"vector": 1}),
    "no_fused_backward": Technique({"fused": False}),
    "no_warp_sharing": Technique({"lanes": 32}, devices=("cuda",)),
    "no_row_sorting": Technique({"sort_rows": False}, devices=("cuda",)),
    "no_panels": Technique({"panels": 1}, devices=("cpu",)),
    "no_prefetch": Technique({"prefetch": 0}, devices=("cpu",)),
    "no_huge_pages": Technique({"huge_pages": False}, devices=("cpu",)),
}


@dataclass(frozen=True)
class AblationCase(SpmmCase):
    """`backend` names a variant."""

    @property
    def preset(self) -> str | None:
        return "full" if self.device in VARIANTS[self.backend].devices else None

    def problem(self) -> Problem:
        return GRAPHS[self.graph]

    def preparer(self) -> Prepare:
        if self.backend == "no_sorted_edges":
            return lambda matrix: dataclasses.replace(prepare_with(matrix), in_edge_order=True)
        options = VARIANTS[self.backend].switched_off_by
        return lambda matrix: prepare_with(matrix.coalesced(), **options)
