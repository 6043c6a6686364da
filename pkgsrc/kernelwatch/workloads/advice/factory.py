"""What the engine calls in the measured interpreter for `kernelwatch advise`.

Reading a large graph and computing its float64 reference takes longer than measuring a backend. So
`load` does that once, in a worker, and every backend's process is a fork that inherits the result.
Each function is given the job as JSON.
"""

from __future__ import annotations

import contextlib
import functools
from dataclasses import dataclass
from typing import Iterator

import torch

from kernelwatch.measure import compat, devices, meters
from kernelwatch.measure.record import Measurable, NoNumber, Reading
from kernelwatch.workloads.advice import case, layers
from kernelwatch.workloads.advice.case import LoadedJob
from kernelwatch.workloads.advice.job import BANDWIDTH, Job
from kernelwatch.workloads.dtypes.ceilings import CeilingCase
from kernelwatch.workloads.spmm import backends
from kernelwatch.workloads.spmm.problems import inputs_from


def load(job_json: str) -> list[str]:
    """Return the names of the backends to rank."""
    if _loaded(job_json).job.layer:
        return list(layers.USAGES)
    return list(backends.NAMES)


def backend_case(job_json: str, backend: str) -> Measurable:
    loaded = _loaded(job_json)
    if loaded.job.layer:
        return layers.LayerCase(loaded, backend)
    return case.AdviceCase(loaded, backend)


def bandwidth_case(job_json: str) -> Measurable:
    loaded = _loaded(job_json)
    return _BandwidthCase(loaded.job.device, loaded.threads)


@functools.lru_cache(maxsize=None)
def _loaded(job_json: str) -> LoadedJob:
    job = Job.from_json(job_json)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # a thread pool would not survive the forks
    inputs = case.rounded(inputs_from(job.graph, job.width, torch.float64), job)
    expected = None
    if job.device == "cpu" and not job.layer:
        expected = case.reference_results(inputs, job)
    with contextlib.suppress(NoNumber):
        compat.require_tunedops("cpu")  # it may compile, as the others did when they were installed
    return LoadedJob(job, inputs, expected, threads)


@dataclass(frozen=True)
class _BandwidthCase:
    """The device's best rate at copying or reading memory."""

    device: str
    threads: int

    preset = None
    metrics = (BANDWIDTH,)

    def measure(self) -> Iterator[tuple[str, Reading]]:
        torch.set_num_threads(self.threads)
        device = devices.open_device(self.device)
        rates = []
        for limit in ("copy", "read"):
            kernel = CeilingCase(self.device, limit).kernel()
            rates.append(kernel.bytes / min(meters.steady_time(device, kernel.call).samples))
        yield BANDWIDTH, Reading(max(rates))
