"""Calls into the CPU library."""

from __future__ import annotations

import ctypes
import os

import torch
from torch import Tensor

from tunedops import _build
from tunedops.backends.kernels import address
from tunedops.graphs.layout import SortedRows
from tunedops.tuning.config import Config
from tunedops.tuning.schedule import Sweep, TaskSchedule, accumulator, schedule

# In the order of `by_dtype` in kernels/cpu/vectors.h.
DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_CHUNK_ELEMENTS = 2**16  # less is not worth handing to a thread
_MOST_CHUNKS = 1024
_in_fork: list[bool] = []
os.register_at_fork(after_in_child=lambda: _in_fork.append(True))


def threads() -> int:
    """After a fork, OpenMP would wait for ever for threads that only the parent has."""
    return 1 if _in_fork else torch.get_num_threads()


class CpuKernels:
    def __init__(self) -> None:
        path = _build.find(_build.best_variant())
        self.library = ctypes.CDLL(str(path))
        pointer, integer, real = ctypes.c_void_p, ctypes.c_int64, ctypes.c_double
        self.library.sweep.argtypes = [*[pointer] * 7, integer]
        self.library.distance.argtypes = [*[pointer] * 3, *[integer] * 6, real]
        self.library.group.argtypes = [*[pointer] * 2, *[integer] * 3, *[pointer] * 3]
        self.library.row_sums.argtypes = [*[pointer] * 6, integer]
        self.library.row_extremes.argtypes = [*[pointer] * 5, integer]
        self.library.row_extremes_backward.argtypes = [pointer] * 7
        self.library.attend.argtypes = [*[pointer] * 7, real, real]
        self.library.attend_backward.argtypes = [*[pointer] * 12, real, real]
        self.library.edge_scores.argtypes = [*[pointer] * 5, real]
        self.library.edge_scores_backward.argtypes = [*[pointer] * 7, real]
        self.library.rectified_sums.argtypes = [pointer] * 5
        self.library.rectified_sums_backward.argtypes = [pointer] * 8
        self.library.segment_product.argtypes = [pointer] * 4
        self.library.segment_outer.argtypes = [pointer] * 4
        self.library.scatter.argtypes = [pointer, integer]
        self.library.merge.argtypes = [pointer, integer, pointer, pointer, integer]

    def bind(self, layout: SortedRows, width: int, dtype: torch.dtype, config: Config) -> _CpuPass:
        return _CpuPass(self.library, layout, width, dtype, config)

    def distance(self, a: Tensor, b: Tensor, p: float) -> Tensor:
        out = a.new_empty(len(a))
        sizes = (*a.shape, a.stride(0), b.stride(0), DTYPES.index(a.dtype), threads())
        if self.library.distance(a.data_ptr(), b.data_ptr(), out.data_ptr(), *sizes, p):
            raise MemoryError("tunedops could not allocate its partial sums")
        return out


class _CpuPass:
    def __init__(
        self,
        library: ctypes.CDLL,
        layout: SortedRows,
        width: int,
        dtype: torch.dtype,
        config: Config,
    ) -> None:
        self.config = config
        self._run = library.sweep
        self._shape, self._nnz = (layout.profile.height, width), layout.profile.nnz
        self._schedule = schedule(layout, config, dtype, piece=config.group)
        self._slots = self._schedule.slots
        self._chunks = [_chunks(sweep, width) for sweep in self._schedule.sweeps]
        self._sweeps = [
            _describe(self._schedule, sweep, chunks, width, dtype, config)
            for sweep, chunks in zip(self._schedule.sweeps, self._chunks)
        ]

    def __call__(
        self, values: Tensor | None, gathered: Tensor, own: Tensor | None, product: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        out = gathered.new_empty(self._shape) if product else None
        sddmm = None if own is None else gathered.new_empty(self._nnz)
        slots = None
        if product and self._slots:
            wide = accumulator(gathered.dtype)
            slots = gathered.new_empty((self._slots, self._shape[1]), dtype=wide)
        operands = list(map(address, (values, gathered, own, out, sddmm, slots)))
        for sweep in self._sweeps:
            if self._run(sweep, *operands, threads()):
                raise MemoryError("tunedops could not allocate a thread's accumulators")
        return out, sddmm

    def tensors(self) -> list[Tensor | None]:
        return [*self._schedule.tensors(), *self._chunks]


def _chunks(sweep: Sweep, width: int) -> Tensor:
    """The boundaries of runs of tasks of about equal work, which threads take as they get free."""
    tasks = sweep.tasks.long()
    work = (tasks[:, 2] - tasks[:, 1] + 2).cumsum(0)
    total = int(work[-1]) if len(work) else 0
    count = min(_MOST_CHUNKS, max(1, total * max(width, 16) // _CHUNK_ELEMENTS))
    marks = torch.tensor([total * index // count for index in range(count + 1)], device="cpu")
    return torch.searchsorted(work, marks, right=True)


def _describe(
    plan: TaskSchedule, sweep: Sweep, chunks: Tensor, width: int, dtype: torch.dtype, config: Config
) -> ctypes.Array[ctypes.c_int64]:
    """`struct Sweep` in kernels/cpu/spmm.cpp."""
    pointers = map(address, (sweep.tasks, sweep.splits, chunks, plan.cols, plan.edges))
    sizes = (len(sweep.tasks), len(sweep.splits), len(chunks) - 1, len(plan.cols), width)
    options = (sweep.accumulate, config.vector, config.prefetch, config.huge_pages)
    fields = [*pointers, *sizes, DTYPES.index(dtype), *options]
    return (ctypes.c_int64 * len(fields))(*fields)
