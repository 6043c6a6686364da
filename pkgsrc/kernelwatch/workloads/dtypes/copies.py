"""Copies on a device and between host and device, which must be exact."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from kernelwatch.workloads.checked_calls import CheckedCall, CheckedCase
from kernelwatch.workloads.dtypes import data

SHAPES = {"128x256": (128, 256), "10240x20480": (10240, 20480)}
DIRECTIONS = ("to_device", "to_host")
HOST_MEMORY = ("pageable", "pinned")
TRANSFER_SIZES = ("1e6", "1e8")


@dataclass(frozen=True)
class CloneCase(CheckedCase):
    shape: str
    dtype: str

    @property
    def preset(self) -> str:
        if self.shape != "128x256":
            return "full"
        return "quick" if self.dtype == "float32" else "default"

    def kernel(self) -> CheckedCall:
        shape, dtype = SHAPES[self.shape], data.torch_dtype(self.dtype)
        data.require_room(self.device, 2 * math.prod(shape), dtype)
        source = data.tensor(1, shape, dtype, self.device)
        return CheckedCall(source.clone, lambda: source, 0, dtype, bytes=2 * bytes_in(source))


@dataclass(frozen=True)
class TransferCase(CheckedCase):
    size: str
    dtype: str
    direction: str
    host_memory: str

    @property
    def preset(self) -> str:
        return "default" if self.size == "1e6" else "full"

    def kernel(self) -> CheckedCall:
        count, dtype = int(float(self.size)), data.torch_dtype(self.dtype)
        values = data.tensor(1, (count,), dtype, self.device)
        host = torch.zeros(count, dtype=dtype, pin_memory=self.host_memory == "pinned")
        if self.direction == "to_device":
            source, target = host.copy_(values), torch.zeros_like(values)
        else:
            source, target = values, host
        return CheckedCall(
            lambda: target.copy_(source),
            lambda: values,
            limit=0,
            dtype=dtype,
            bytes=bytes_in(source),
            details={"crosses_link": True},
        )


def bytes_in(tensor: Tensor) -> int:
    return tensor.numel() * tensor.element_size()
