"""Making a user's operator draw the same random numbers in every dtype and on every device."""

from __future__ import annotations

import contextlib
import random
from typing import Callable, Iterator
from unittest import mock

import numpy as np
import torch
from torch import Tensor


@contextlib.contextmanager
def fixed(*, drops: bool) -> Iterator[Callable[[], bool]]:
    """Every global generator is seeded, and dropout takes its masks from one of ours, or is off.

    It yields a test of whether torch's own generators have been drawn from, whose numbers depend
    on the dtype and the device.
    """
    masks = torch.Generator().manual_seed(0)

    def dropout(
        input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Tensor:
        if not (drops and training and p):
            return input
        kept = (torch.rand(input.shape, generator=masks, dtype=torch.float32) >= p).to(input)
        scale = kept / (1 - p) if p < 1 else kept
        return input.mul_(scale) if inplace else input * scale

    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    seeded = _states()
    with mock.patch.object(torch.nn.functional, "dropout", dropout):
        yield lambda: not all(map(torch.equal, seeded, _states()))


def _states() -> list[Tensor]:
    states = [torch.get_rng_state()]
    if torch.cuda.is_initialized():
        states.append(torch.cuda.get_rng_state())
    return states
