"""The cases of `kernelwatch advise`, whose inputs are built once, before they are forked."""

from __future__ import annotations

import contextlib
import functools
import json
from dataclasses import dataclass
from typing import Iterator

import torch
from torch import Tensor

from kernelwatch.measure import compat, devices, meters
from kernelwatch.measure.record import Measurable, NoNumber, Reading
from kernelwatch.workloads.advice import case, layers
from kernelwatch.workloads.advice.job import BANDWIDTH, Job
from kernelwatch.workloads.dtypes.ceilings import CeilingCase
from kernelwatch.workloads.spmm import backends
from kernelwatch.workloads.spmm.problems import Inputs, inputs_from


@dataclass(frozen=True)
class _Bandwidth:
    device: str
    threads: int

    preset = None
    metrics = (BANDWIDTH,)

    def measure(self) -> Iterator[tuple[str, Reading]]:
        torch.set_num_threads(self.threads)
        device, rates = devices.open_device(self.device), []
        for limit in ("copy", "read"):
            kernel = CeilingCase(self.device, limit).kernel()
            rates.append(kernel.bytes / min(meters.steady_time(device, kernel.call).samples))
        yield BANDWIDTH, Reading(max(rates))


@functools.lru_cache(maxsize=None)
def _shared(text: str) -> tuple[Job, Inputs, list[Tensor] | None, int]:
    job, threads = Job(**json.loads(text)), torch.get_num_threads()
    torch.set_num_threads(1)  # a thread pool would not survive the forks
    inputs = case.rounded(inputs_from(job.graph, job.width, torch.float64), job)
    expected = case.expected_of(inputs, job) if job.device == "cpu" and not job.layer else None
    with contextlib.suppress(NoNumber):
        compat.require_tunedops("cpu")  # it may compile, as the others did when they were installed
    return job, inputs, expected, threads


def load(text: str) -> list[str]:
    """`text` is the job, in JSON. Return the names of its cases."""
    return list(layers.USAGES if _shared(text)[0].layer else backends.NAMES)


def case_of(text: str, name: str) -> Measurable:
    job, inputs, expected, threads = _shared(text)
    if name == BANDWIDTH:
        return _Bandwidth(job.device, threads)
    return (layers.LayerCase if job.layer else case.AdviceCase)(
        job, name, inputs, expected, threads
    )
