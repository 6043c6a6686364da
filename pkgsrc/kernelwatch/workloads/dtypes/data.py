"""The same numbers for every library, dtype and device.

Data repeats a block of a million standard normal values, so that a billion elements take no
time to draw and their float64 reference follows from the block.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from kernelwatch.measure import settings
from kernelwatch.measure.record import DTYPES as DTYPES
from kernelwatch.measure.record import NoNumber, Outcome

BLOCK = 10**6


def torch_dtype(arithmetic: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, "float32" if arithmetic == "tf32" else arithmetic)
    return dtype


@lru_cache(maxsize=None)
def block(seed: int) -> Tensor:
    return torch.from_numpy(np.random.RandomState(seed).standard_normal(BLOCK))


def tensor(seed: int, shape: tuple[int, ...], dtype: torch.dtype, device: str) -> Tensor:
    count = math.prod(shape)
    rounded = block(seed)[:count].to(dtype).to(device)
    out = torch.empty(count, dtype=dtype, device=device)
    for piece in out.split(BLOCK):
        piece.copy_(rounded[: len(piece)])
    return out.view(shape)


def require_room(device: str, elements: int, dtype: torch.dtype) -> None:
    """Spare the CPU the minutes that it takes to fill its memory. A GPU refuses at once."""
    needed, limit = elements * torch.finfo(dtype).bits // 8, settings.memory_limit()
    if device == "cpu" and needed > limit:
        reason = f"needs at least {needed / 1e9:.1f} GB, and the limit is {limit / 1e9:.1f} GB"
        raise NoNumber(Outcome.OUT_OF_MEMORY, reason)
