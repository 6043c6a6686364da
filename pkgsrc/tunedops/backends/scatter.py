"""The sums of kernels/cpu/scatter.cpp and kernels/cuda/scatter.cu, outside autograd.

Operands are checked, and of one dtype. There is at least one edge, node and channel.
"""

from __future__ import annotations

import enum
import struct
from functools import lru_cache
from typing import NamedTuple, Sequence

import torch
from torch import Tensor

from tunedops.backends.cpu import DTYPES
from tunedops.backends.cuda import ELEMENTS
from tunedops.backends.dispatch import cpu_library, cuda_driver
from tunedops.backends.driver import CudaKernel
from tunedops.backends.kernels import address
from tunedops.backends.operands import contiguous, contiguous_or_none
from tunedops.graphs.inputs import rows_and_cols
from tunedops.graphs.plan import check_index_bounds
from tunedops.tuning.schedule import accumulator

_BLOCK = 256
_pack_arguments = struct.Struct("19q").pack  # `struct Arguments`


class Scaling(enum.IntEnum):
    """What each message is multiplied by, beside its value."""

    NONE = 0
    MEAN = 1  # 1 over its target's degree
    SYMMETRIC = 2  # GCN's, with exactly one loop on each node


class SmallGraph(NamedTuple):
    edge_index: Tensor  # int64
    flipped: bool  # messages flow from its second row to its first
    height: int
    sources: int
    scaling: Scaling


class Terms(NamedTuple):
    """out = bias + (1 + eps) · dense + Σ value · message, where any but `dense` may be None.

    A message is a source's row of `dense`, or with `features` the ReLU of that plus the edge's row.
    """

    dense: Tensor | None
    values: Tensor | None
    features: Tensor | None
    eps: Tensor | None
    bias: Tensor | None


class _ScatterKernels(NamedTuple):
    start: CudaKernel
    count_degrees: CudaKernel
    scatter: CudaKernel
    scatter_back: CudaKernel


def forward(graph: SmallGraph, terms: Terms) -> tuple[Tensor, Tensor | None]:
    """The output, and the degrees if its scaling needs them."""
    dense, values, features, eps, bias = map(contiguous_or_none, terms)
    assert dense is not None
    width, dtype = dense.shape[1], dense.dtype
    out = dense.new_empty((graph.height, width), dtype=accumulator(dtype))
    degrees = dense.new_empty(graph.height, dtype=torch.int32) if graph.scaling else None
    description, edges, lanes = _describe(graph, width)
    arguments = _pack_arguments(
        *description,
        *map(address, (values, dense, features, eps, bias, None, degrees, out, None, None)),
    )
    if dense.is_cuda:
        kernels = _kernels(dense.get_device(), dtype)
        _launch(kernels.start, graph.height * width, arguments)
        if degrees is not None:
            _launch(kernels.count_degrees, edges, arguments)
        _launch(kernels.scatter, edges * lanes, arguments)
    else:
        _run_on_cpu(graph, arguments, dtype)
    return (out if out.dtype is dtype else out.to(dtype)), degrees


def backward(
    graph: SmallGraph,
    terms: Terms,
    degrees: Tensor | None,
    grad_output: Tensor,
    needs: Sequence[bool],
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """The gradients of the first three terms, each if it is needed."""
    dense, values, features, eps, _ = map(contiguous_or_none, terms)
    grad_output = contiguous(grad_output)
    width, dtype, new = grad_output.shape[1], grad_output.dtype, grad_output.new_empty
    description, edges, lanes = _describe(graph, width)
    of_dense = new((graph.sources, width), dtype=accumulator(dtype)) if needs[0] else None
    of_values = new(edges) if needs[1] else None
    of_features = new((edges, width)) if needs[2] else None
    arguments = _pack_arguments(
        *description,
        *map(address, (values, dense, features, eps, None, grad_output, degrees)),
        *map(address, (of_dense, of_values, of_features)),
    )
    if grad_output.is_cuda:
        kernels = _kernels(grad_output.get_device(), dtype)
        if of_dense is not None:
            _launch(kernels.start, graph.sources * width, arguments)
        _launch(kernels.scatter_back, edges * lanes, arguments)
    else:
        _run_on_cpu(graph, arguments, dtype)
    if of_dense is not None and of_dense.dtype is not dtype:
        of_dense = of_dense.to(dtype)
    return of_dense, of_values, of_features


def _describe(graph: SmallGraph, width: int) -> tuple[tuple[int, ...], int, int]:
    """The start of `struct Arguments`, the edges with any loops, and a GPU's threads for each."""
    edge_index, flipped, height, sources, scaling = graph
    row_stride, step = edge_index.stride()
    cols = edge_index.data_ptr()
    rows = cols + 8 * row_stride
    if flipped:
        rows, cols = cols, rows
    nnz = edge_index.shape[1]
    lanes = 32 if width > 16 else 1 << (width - 1).bit_length()
    edges = nnz + height if scaling is Scaling.SYMMETRIC else nnz
    return (rows, cols, step, nnz, height, sources, width, scaling, lanes), edges, lanes


def _run_on_cpu(graph: SmallGraph, arguments: bytes, dtype: torch.dtype) -> None:
    if cpu_library().scatter(arguments, DTYPES.index(dtype)):
        rows, cols = rows_and_cols(graph.edge_index, graph.flipped)
        check_index_bounds(rows, cols, (graph.height, graph.sources))


def _launch(kernel: CudaKernel, threads: int, arguments: bytes) -> None:
    kernel.launch(-(-threads // _BLOCK), _BLOCK, arguments)


@lru_cache(maxsize=None)
def _kernels(device: int, dtype: torch.dtype) -> _ScatterKernels:
    driver, defines = cuda_driver(), (f"ELEMENT={ELEMENTS[dtype]}", "VECTOR=1")
    names = ("start", "count", "scatter", "scatter_back")
    return _ScatterKernels(*(driver.kernel(device, "scatter.cu", name, *defines) for name in names))
