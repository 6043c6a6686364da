"""Several graphs as one, by kernels/cpu/merge.cpp and kernels/cuda/merge.cu."""

from __future__ import annotations

import struct
from functools import lru_cache
from typing import NamedTuple, Sequence

import torch
from torch import Tensor

from tunedops.backends.dispatch import cpu_library, cuda_driver
from tunedops.backends.driver import CudaKernel
from tunedops.backends.kernels import address

_BLOCK, _MOST_BLOCKS = 256, 1024
_PARTS_A_LAUNCH = 32  # `kMostParts`
_PART, _HEADER = struct.Struct("11q"), struct.Struct("3q")  # `struct Part`, `struct Arguments`


class GraphPart(NamedTuple):
    """Its edge (s, t) becomes (first_source + s, first_target + t · target_step)."""

    edge_index: Tensor | None  # int64, with any strides; None for a loop on each node
    edges: int
    sources: int
    targets: int
    first_source: int
    first_target: int
    target_step: int
    relation: int


def merged(parts: Sequence[GraphPart], device: torch.device) -> Tensor:
    """One edge_index. Each part's indices are checked against its own numbers of nodes."""
    edge_index = _new_edge_index(parts, device)
    _merge(parts, edge_index, None)
    return edge_index


def merged_with_relations(
    parts: Sequence[GraphPart], device: torch.device
) -> tuple[Tensor, Tensor]:
    edge_index = _new_edge_index(parts, device)
    edge_type = edge_index.new_empty(edge_index.shape[1])
    _merge(parts, edge_index, edge_type)
    return edge_index, edge_type


def _new_edge_index(parts: Sequence[GraphPart], device: torch.device) -> Tensor:
    return torch.empty((2, sum([part.edges for part in parts])), dtype=torch.int64, device=device)


def _merge(parts: Sequence[GraphPart], edge_index: Tensor, edge_type: Tensor | None) -> None:
    described, nnz = [], 0
    for part in parts:
        index = part.edge_index
        where = (0, 0, 0) if index is None else (index.data_ptr(), *index.stride())
        described.append(_PART.pack(*where, *part[1:], nnz))
        nnz += part.edges
    if not nnz:
        return
    results = (edge_index.data_ptr(), address(edge_type), nnz)
    if not edge_index.is_cuda:
        failed = cpu_library().merge(b"".join(described), len(parts), *results)
        if failed >= 0:
            raise IndexError(
                f"an edge_index between {parts[failed].sources} sources and {parts[failed].targets}"
                " targets holds an index that is negative, or past the last node"
            )
        return
    longest = max([part.edges for part in parts])
    kernel, blocks = _kernel(edge_index.get_device()), min(_MOST_BLOCKS, -(-longest // _BLOCK))
    for first in range(0, len(parts), _PARTS_A_LAUNCH):
        some = described[first : first + _PARTS_A_LAUNCH]
        table = b"".join(some).ljust(_PARTS_A_LAUNCH * _PART.size, b"\0")
        kernel.launch(blocks, _BLOCK, _HEADER.pack(*results) + table, len(some))


@lru_cache(maxsize=None)
def _kernel(device: int) -> CudaKernel:
    return cuda_driver().kernel(device, "merge.cu", "merge")
