"""Launches of the CUDA kernels."""

from __future__ import annotations

import math
import struct
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from tunedops.backends.driver import CudaKernel, Driver
from tunedops.backends.kernels import BoundPass, address
from tunedops.graphs.layout import SortedRows
from tunedops.tuning.config import Config
from tunedops.tuning.schedule import Sweep, accumulator, schedule

ELEMENTS = {
    torch.float32: "float",
    torch.float64: "double",
    torch.float16: "Half",
    torch.bfloat16: "Brain",
}
_BLOCK = 128
MOST_LAYERS = 2**16 - 1  # of a grid
_STEPS_A_LAUNCH = 16
_MOST_LOADS = 4  # for each lane and row; a wider row takes several tiles
_DISTANCE_BLOCK, _DISTANCE_BLOCKS = 256, 2048
_POWERS = {2: "SQUARE", math.inf: "LARGEST"}
_pack_operands, _pack_distance = struct.Struct("9q").pack, struct.Struct("9qd").pack


class _DistanceLaunch(NamedTuple):
    kernel: CudaKernel
    finish: CudaKernel | None  # adds up the parts of rows that several blocks share
    blocks: int
    scratch_size: int  # in elements of the operands
    sizes: tuple[int, int, int, int, int, float]  # the end of `struct Arguments` in distance.cu


class _SweepLaunch(NamedTuple):
    blocks: int
    split_rows: int
    first_arguments: bytes  # the start of `struct Arguments` in spmm.cu


# On a small input the host's work outlasts the kernel's, so what a call repeats is kept short.
class CudaKernels:
    def __init__(self) -> None:
        self.driver = Driver()
        self._distance_launch = lru_cache(maxsize=256)(self._plan_distance)

    def bind(self, layout: SortedRows, width: int, dtype: torch.dtype, config: Config) -> BoundPass:
        kind = _SlicedPass if config.columns else _CudaPass
        return kind(self.driver, layout, width, dtype, config)

    def distance(self, a: Tensor, b: Tensor, p: float) -> Tensor:
        shape, left, right = a.shape, a.data_ptr(), b.data_ptr()
        has_rows = len(shape) > 1 and shape[0] > 1
        strides = (a.stride(0), b.stride(0)) if has_rows else (0, 0)
        launch = self._distance_launch(
            a.get_device(), a.dtype, shape, strides, (left | right) % 16, p
        )
        kernel, finish, blocks, scratch_size, sizes = launch
        if finish is None:
            out = a.new_empty(shape[:-1])
            arguments = _pack_distance(left, right, out.data_ptr(), 0, *sizes)
            kernel.launch(blocks, _DISTANCE_BLOCK, arguments)
            return out
        scratch = a.new_empty(scratch_size)
        arguments = _pack_distance(left, right, 0, scratch.data_ptr(), *sizes)
        kernel.launch(blocks, _DISTANCE_BLOCK, arguments)
        out = a.new_empty(shape[:-1])  # while the device works
        arguments = _pack_distance(0, 0, out.data_ptr(), scratch.data_ptr(), *sizes)
        finish.launch(sizes[0], _DISTANCE_BLOCK, arguments)
        return out

    def _plan_distance(
        self,
        device: int,
        dtype: torch.dtype,
        shape: tuple[int, ...],
        strides: tuple[int, int],
        misfit: int,
        p: float,
    ) -> _DistanceLaunch:
        """`misfit` is nonzero if either operand begins between two multiples of 16 bytes."""
        rows, length, size = math.prod(shape[:-1]), shape[-1], torch.finfo(dtype).bits // 8
        is_aligned = not misfit and all(stride * size % 16 == 0 for stride in strides)
        vector = 16 // size if is_aligned else 1
        if length <= 2048:  # a short row gets a warp
            team, parts = 32, 1
        else:  # and a long one enough blocks to fill the device
            team = _DISTANCE_BLOCK
            parts = max(1, min(_DISTANCE_BLOCKS // rows, length // (4 * vector * _DISTANCE_BLOCK)))
        defines = (
            f"ELEMENT={ELEMENTS[dtype]}",
            f"VECTOR={vector}",
            f"TEAM={team}",
            f"POWER={_POWERS.get(p, 'GENERAL')}",
        )
        finish = (
            self.driver.kernel(device, "distance.cu", "finish", *defines) if parts > 1 else None
        )
        return _DistanceLaunch(
            kernel=self.driver.kernel(device, "distance.cu", "distance", *defines),
            finish=finish,
            blocks=-(-rows * parts * team // _DISTANCE_BLOCK),
            scratch_size=rows * parts * 8 // size,
            sizes=(rows, length, *strides, parts, p),
        )


class _CudaPass:
    def __init__(
        self, driver: Driver, layout: SortedRows, width: int, dtype: torch.dtype, config: Config
    ) -> None:
        if getattr(torch.cuda, "is_current_stream_capturing", bool)():
            raise RuntimeError("run tunedops once at this width and dtype before capturing it")
        self.config = config
        self._driver, self._device = driver, layout.cols.device.index
        self._shape = (layout.profile.height, width)
        size = torch.finfo(dtype).bits // 8
        vector = math.gcd(width, min(config.vector, 16 // size))
        loads = -(-width // (vector * config.lanes))
        most_loads = -(-config.tile // (vector * config.lanes)) or _MOST_LOADS
        tiles = -(-loads // min(most_loads, _MOST_LOADS))
        self._layers = min(tiles, MOST_LAYERS) if config.tile else 1
        self._alignment = vector * size
        # Over several tiles the dot products are added up in memory.
        sddmm_dtype = dtype if tiles == 1 else accumulator(dtype)
        self._sddmm_are_wider, self._nnz = sddmm_dtype != dtype, layout.profile.nnz
        self._defines = (
            f"ELEMENT={ELEMENTS[dtype]}",
            f"SDDMM_ELEMENT={ELEMENTS[sddmm_dtype]}",
            f"VECTOR={vector}",
            f"LANES={config.lanes}",
            f"LOADS={-(-loads // tiles)}",
            f"UNROLL={config.unroll}",
            f"BLOCK={_BLOCK}",
            f"SLICED={bool(config.columns):d}",
        )
        self._kernels: dict[tuple[bool, bool], tuple[CudaKernel, CudaKernel]] = {}

        teams = _BLOCK // config.lanes
        # A second launch, to combine a split row, costs as much as some dozen steps of a block.
        piece = teams * max(config.group, _STEPS_A_LAUNCH * config.unroll)
        self._schedule = plan = schedule(layout, config, dtype, piece)
        # Each slice or tile reads all values, so they are put in order first.
        self._order = plan.edges if config.columns or self._layers > 1 else None
        self._at_edges = address(plan.edges)
        self._slots_size = plan.slots * width * max(4 // size, 1)  # in elements of `dtype`
        self._sweeps = [self._describe(sweep, teams) for sweep in plan.sweeps if len(sweep.tasks)]
        torch.cuda.synchronize(self._device)  # the next call may come on another stream

    def _describe(self, sweep: Sweep, teams: int) -> _SweepLaunch:
        """A piece of a long row gets a block, and a short row one of a block's teams."""
        short_rows = len(sweep.tasks) - sweep.pieces
        blocks = sweep.pieces + -(-short_rows // teams)
        pointers = map(address, (sweep.tasks, sweep.splits, self._schedule.cols))
        sizes = (sweep.pieces, len(sweep.tasks), self._shape[1], sweep.accumulate)
        return _SweepLaunch(blocks, len(sweep.splits), struct.pack("7q", *pointers, *sizes))

    def __call__(
        self, values: Tensor | None, gathered: Tensor, own: Tensor | None, product: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        if gathered.data_ptr() % self._alignment:
            gathered = gathered.clone()
        out = sddmm = None
        at_own = at_out = at_sddmm = at_slots = 0
        if own is not None:
            if own.data_ptr() % self._alignment:
                own = own.clone()
            if self._sddmm_are_wider:
                sddmm = own.new_empty(self._nnz, dtype=torch.float32)
            else:
                sddmm = own.new_empty(self._nnz)
            at_own, at_sddmm = own.data_ptr(), sddmm.data_ptr()
        if product:
            out = gathered.new_empty(self._shape)
            at_out = out.data_ptr()
            if self._slots_size:
                slots = gathered.new_empty(self._slots_size)
                at_slots = slots.data_ptr()
        at_edges = self._at_edges
        if values is not None and self._order is not None and own is None:
            values, at_edges = values.index_select(0, self._order), 0
        at_values = 0 if values is None else values.data_ptr()
        width = self._shape[1]
        operands = _pack_operands(
            at_edges,
            at_values,
            gathered.data_ptr(),
            at_own,
            at_out,
            at_sddmm,
            at_slots,
            width,
            width,
        )
        self._launch(product, own is not None, operands)
        if sddmm is not None and self._sddmm_are_wider:
            sddmm = sddmm.to(gathered.dtype)
        return out, sddmm

    def _launch(self, product: bool, sddmm: bool, operands: bytes) -> None:
        multiply, combine = self._kernels.get((product, sddmm)) or self._compile(product, sddmm)
        # The tiles of a dot product are added up in turn, by one team.
        layers = 1 if sddmm else self._layers
        for blocks, split_rows, first_arguments in self._sweeps:
            multiply.launch(blocks, _BLOCK, first_arguments + operands, layers)
            if split_rows and product:
                combine.launch(split_rows, _BLOCK, first_arguments + operands)

    def _compile(self, product: bool, sddmm: bool) -> tuple[CudaKernel, CudaKernel]:
        defines = (
            *self._defines,
            f"PRODUCT={product:d}",
            f"SDDMM={sddmm:d}",
            f"TILED={self._layers > 1:d}",
        )
        multiply = self._driver.kernel(self._device, "spmm.cu", "multiply", *defines)
        combine = self._driver.kernel(self._device, "spmm.cu", "combine", *defines)
        self._kernels[product, sddmm] = multiply, combine
        return multiply, combine

    def tensors(self) -> list[Tensor | None]:
        return self._schedule.tensors()


class _SlicedPass(_CudaPass):
    """A product a few columns at a time. Each slice is copied, so that it is aligned whatever the
    width, and stays in L2 while every row gathers from it.
    """

    def __init__(
        self, driver: Driver, layout: SortedRows, width: int, dtype: torch.dtype, config: Config
    ) -> None:
        super().__init__(driver, layout, config.columns, dtype, config)
        self._bind_whole = partial(
            _CudaPass, driver, layout, width, dtype, replace(config, columns=0)
        )
        self._whole: _CudaPass | None = None

    def __call__(
        self, values: Tensor | None, gathered: Tensor, own: Tensor | None, product: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        if own is not None:  # every slice would add to every dot product
            self._whole = self._whole or self._bind_whole()
            return self._whole(values, gathered, own, product)
        (height, columns), (sources, width) = self._shape, gathered.shape
        out, slots = gathered.new_empty((height, width)), gathered.new_empty(self._slots_size)
        if values is not None and self._order is not None:
            values = values.index_select(0, self._order)
        padded = gathered.new_zeros((sources, columns))
        for start in range(0, width, columns):
            count = min(columns, width - start)
            padded[:, :count] = gathered[:, start : start + count]
            at_out = out.data_ptr() + start * out.element_size()
            operands = _pack_operands(
                0, address(values), address(padded), 0, at_out, 0, address(slots), count, width
            )
            self._launch(True, False, operands)
        return out, None

    def tensors(self) -> list[Tensor | None]:
        tensors = super().tensors()
        if self._whole is not None:
            tensors += self._whole.tensors()
        return tensors
