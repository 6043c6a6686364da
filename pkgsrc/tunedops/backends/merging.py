"""Several graphs as one, by kernels/cpu/merge.cpp and kernels/cuda/merge.cu."""

from __future__ import annotations

import struct
from functools import lru_cache
from typing import NamedTuple, Sequence

from torch import Tensor

from tunedops.backends.dispatch import cpu_library, cuda_driver
from tunedops.backends.driver import CudaKernel
from tunedops.backends.kernels import address

_BLOCK, _MOST_BLOCKS = 256, 1024
_PARTS_A_LAUNCH = 32  # `kMostParts`
_PART, _HEADER = struct.Struct("11q"), struct.Struct("3q")  # `struct Part`, `struct Arguments`


class GraphPart(NamedTuple):
    """Its edge (s, t) becomes (first_source + s, first_target + t · target_step)."""

    edge_index: Tensor  # int64, with any strides
    sources: int
    targets: int
    first_source: int
    first_target: int
    target_step: int
    relation: int


def merged(parts: Sequence[GraphPart]) -> Tensor:
    """One edge_index. Each part's indices are checked against its own numbers of nodes."""
    edge_index = _new_edge_index(parts)
    _merge(parts, edge_index, None)
    return edge_index


def merged_with_relations(parts: Sequence[GraphPart]) -> tuple[Tensor, Tensor]:
    edge_index = _new_edge_index(parts)
    edge_type = edge_index.new_empty(edge_index.shape[1])
    _merge(parts, edge_index, edge_type)
    return edge_index, edge_type


def _new_edge_index(parts: Sequence[GraphPart]) -> Tensor:
    return parts[0].edge_index.new_empty((2, sum([part.edge_index.shape[1] for part in parts])))


def _merge(parts: Sequence[GraphPart], edge_index: Tensor, edge_type: Tensor | None) -> None:
    described, nnz, longest = [], 0, 0
    for part in parts:
        index, count = part.edge_index, part.edge_index.shape[1]
        described.append(_PART.pack(index.data_ptr(), *index.stride(), count, *part[1:], nnz))
        nnz, longest = nnz + count, max(longest, count)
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
    kernel, blocks = _kernel(edge_index.get_device()), min(_MOST_BLOCKS, -(-longest // _BLOCK))
    for first in range(0, len(parts), _PARTS_A_LAUNCH):
        some = described[first : first + _PARTS_A_LAUNCH]
        table = b"".join(some).ljust(_PARTS_A_LAUNCH * _PART.size, b"\0")
        kernel.launch(blocks, _BLOCK, _HEADER.pack(*results) + table, len(some))


@lru_cache(maxsize=None)
def _kernel(device: int) -> CudaKernel:
    return cuda_driver().kernel(device, "merge.cu", "merge")
