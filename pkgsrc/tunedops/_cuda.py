"""Launches of the CUDA kernels."""

from __future__ import annotations

import math
import struct

import torch
from torch import Tensor

from tunedops._config import Config
from tunedops._driver import Driver, Kernel
from tunedops._kernels import address
from tunedops._layout import Layout
from tunedops._schedule import accumulator, schedule

_TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.float16: "Half",
    torch.bfloat16: "Brain",
}
_BLOCK = 128
_MOST_LOADS = 4  # for each lane and row; a wider row takes several tiles
_DISTANCE_BLOCK, _DISTANCE_BLOCKS = 256, 2048


class CudaKernels:
    def __init__(self) -> None:
        self._driver = Driver()

    def bind(self, layout: Layout, width: int, dtype: torch.dtype, config: Config) -> _Pass:
        return _Pass(self._driver, layout, width, dtype, config)

    def distance(self, a: Tensor, b: Tensor, p: float) -> Tensor:
        (rows, length), size = a.shape, a.element_size()
        strides = (a.stride(0), b.stride(0)) if rows > 1 else (0, 0)
        misfit = a.data_ptr() | b.data_ptr() | (strides[0] | strides[1]) * size
        vector = 1 if misfit % 16 else 16 // size
        # A short row gets a warp, and a long one enough blocks to fill the device.
        team = 32 if length <= 2048 else _DISTANCE_BLOCK
        parts = max(1, min(_DISTANCE_BLOCKS // rows, length // (4 * vector * _DISTANCE_BLOCK)))
        parts = 1 if team == 32 else parts
        power = "SQUARE" if p == 2 else "LARGEST" if p == math.inf else "GENERAL"
        defines = (
            f"ELEMENT={_TYPES[a.dtype]}",
            f"VECTOR={vector}",
            f"TEAM={team}",
            f"POWER={power}",
        )
        device = a.device.index
        out = a.new_empty(rows)
        sums = a.new_empty(rows * parts, dtype=torch.float64) if parts > 1 else None
        arguments = struct.pack(
            "9qd", *map(address, (a, b, out, sums)), rows, length, *strides, parts, p
        )
        blocks = -(-rows * parts * team // _DISTANCE_BLOCK)
        kernel = self._driver.kernel(device, "distance.cu", "distance", *defines)
        kernel.launch(blocks, _DISTANCE_BLOCK, arguments)
        if sums is not None:
            kernel = self._driver.kernel(device, "distance.cu", "finish", *defines)
            kernel.launch(rows, _DISTANCE_BLOCK, arguments)
        return out


class _Pass:
    def __init__(
        self, driver: Driver, layout: Layout, width: int, dtype: torch.dtype, config: Config
    ) -> None:
        if getattr(torch.cuda, "is_current_stream_capturing", bool)():
            raise RuntimeError("run tunedops once at this width and dtype before capturing it")
        self.config = config
        self._driver, self._device = driver, layout.cols.device.index
        self._shape, self._entries = (layout.profile.height, width), layout.profile.entries
        size = torch.finfo(dtype).bits // 8
        vector = math.gcd(width, min(config.vector, 16 // size))
        loads = -(-width // (vector * config.lanes))
        tiles = -(-loads // _MOST_LOADS)
        self._alignment = vector * size
        # Over several tiles the dot products are added up in memory.
        self._dots_dtype = dtype if tiles == 1 else accumulator(dtype)
        self._defines = (
            *(f"ELEMENT={_TYPES[dtype]}", f"DOT={_TYPES[self._dots_dtype]}", f"VECTOR={vector}"),
            *(f"LANES={config.lanes}", f"LOADS={-(-loads // tiles)}", f"UNROLL={config.unroll}"),
            f"BLOCK={_BLOCK}",
        )
        self._kernels: dict[tuple[bool, bool], tuple[Kernel, Kernel]] = {}

        teams = _BLOCK // config.lanes
        self._schedule = plan = schedule(layout, config, dtype, piece=config.group * teams)
        self._slots = plan.slots
        self._sweeps = [
            (
                sweep.pieces - (sweep.pieces - len(sweep.tasks)) // teams,
                len(sweep.splits),
                struct.pack(  # the start of `struct Arguments` in kernels/cuda/spmm.cu
                    "8q",
                    *map(address, (sweep.tasks, sweep.splits, plan.cols, plan.edges)),
                    *(sweep.pieces, len(sweep.tasks), width, sweep.accumulate),
                ),
            )
            for sweep in plan.sweeps
            if len(sweep.tasks)
        ]
        torch.cuda.synchronize(self._device)  # the next call may come on another stream

    def __call__(
        self, values: Tensor | None, gathered: Tensor, own: Tensor | None, product: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        mode = (product, own is not None)
        multiply, combine = self._kernels.get(mode) or self._compile(mode)
        if gathered.data_ptr() % self._alignment:
            gathered = gathered.clone()
        if own is not None and own.data_ptr() % self._alignment:
            own = own.clone()
        out = gathered.new_empty(self._shape) if product else None
        dots = None if own is None else gathered.new_empty(self._entries, dtype=self._dots_dtype)
        slots = None
        if product and self._slots:
            wide = accumulator(gathered.dtype)
            slots = gathered.new_empty((self._slots, self._shape[1]), dtype=wide)
        operands = struct.pack("6q", *map(address, (values, gathered, own, out, dots, slots)))
        for blocks, splits, start in self._sweeps:
            multiply.launch(blocks, _BLOCK, start + operands)
            if product and splits:
                combine.launch(splits, _BLOCK, start + operands)
        return out, None if dots is None else dots.to(gathered.dtype)

    def _compile(self, mode: tuple[bool, bool]) -> tuple[Kernel, Kernel]:
        defines = (*self._defines, f"PRODUCT={mode[0]:d}", f"DOTS={mode[1]:d}")
        multiply, combine = (
            self._driver.kernel(self._device, "spmm.cu", name, *defines)
            for name in ("multiply", "combine")
        )
        self._kernels[mode] = multiply, combine
        return multiply, combine

    def tensors(self) -> list[Tensor | None]:
        return self._schedule.tensors()
