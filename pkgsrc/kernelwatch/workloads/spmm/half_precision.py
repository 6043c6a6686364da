"""A forward pass in half precision, where one row is long enough for a sum to stall.

float16 cannot add 1 to 2,048, nor bfloat16 to 256, so a kernel must accumulate in float32.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Iterator

import torch

from kernelwatch.measure import metrics
from kernelwatch.measure.record import NoNumber, Outcome, Reading, publishable
from kernelwatch.measure.settings import ON_REQUEST
from kernelwatch.workloads.checked_calls import CheckedCall, CheckedCase
from kernelwatch.workloads.dtypes import data
from kernelwatch.workloads.spmm import backends, reference
from kernelwatch.workloads.spmm.matrix import Matrix

LIMITS = {"float16": 2e-2, "bfloat16": 1e-1}
NODES, HUB, OTHERS, WIDTH = 10_000, 6_500, 3, 64  # row 0 has the hub's entries, and the rest few
_NO_SUCH_DTYPE = re.compile(r"half|float16|bfloat|data ?type|dtype|can only be", re.IGNORECASE)


@dataclass(frozen=True)
class HubCase(CheckedCase):
    dtype: str
    backend: str

    metrics = metrics.names(*metrics.ONLY_CALL.all)

    @property
    def preset(self) -> str:
        return "default" if self.dtype == "float16" else ON_REQUEST

    def measure(self) -> Iterator[tuple[str, Reading]]:
        """Each library words its refusal of a dtype in its own way."""
        try:
            yield from super().measure()
        except NoNumber:
            raise
        except Exception as error:
            if _NO_SUCH_DTYPE.search(str(error)):
                raise NoNumber(Outcome.UNSUPPORTED, publishable(str(error))) from None
            raise

    def kernel(self) -> CheckedCall:
        backend, dtype = backends.load(self.backend), data.torch_dtype(self.dtype)
        generator = torch.Generator().manual_seed(0)
        others = torch.arange(1, NODES).repeat_interleave(OTHERS)
        rows = torch.cat([torch.zeros(HUB, dtype=torch.int64), others])
        # One column in each third, so that no entry occurs twice.
        part = NODES // OTHERS
        drawn = torch.randint(part, others.shape, generator=generator)
        cols = torch.cat([torch.arange(HUB), drawn + part * (torch.arange(len(others)) % OTHERS)])
        ones = torch.ones(len(rows)).to(self.device, dtype)
        matrix = Matrix(rows.to(self.device), cols.to(self.device), ones, (NODES, NODES))
        dense = (torch.rand(NODES, WIDTH, generator=generator) + 0.5).to(self.device, dtype)
        multiply = torch.no_grad()(backend(matrix).multiply)
        return CheckedCall(
            lambda: multiply(dense),
            lambda: reference.product(matrix, dense),
            LIMITS[self.dtype],
            dtype,
            bytes=6 * len(rows) + 4 * dense.numel(),
            operations=2 * len(rows) * WIDTH,
        )
