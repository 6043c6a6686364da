"""Run by the host in a stack, with a job in JSON. Prints one line of JSON for each step."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import multiprocessing
import os
import sys
from dataclasses import dataclass
from typing import Callable, Iterator

import torch

from kernelwatch.measure import compat, devices, isolation, meters, record, settings
from kernelwatch.measure.record import NoNumber, Reading
from kernelwatch.workloads.advice import case, layers
from kernelwatch.workloads.advice.job import Job
from kernelwatch.workloads.dtypes.ceilings import CeilingCase
from kernelwatch.workloads.spmm import backends
from kernelwatch.workloads.spmm.problems import inputs_from


@dataclass(frozen=True)
class _Bandwidth:
    device: str
    threads: int

    preset = None
    metrics = ("bandwidth",)

    def measure(self) -> Iterator[tuple[str, Reading]]:
        torch.set_num_threads(self.threads)
        device, rates = devices.open_device(self.device), []
        for limit in ("copy", "read"):
            kernel = CeilingCase(self.device, limit).kernel()
            rates.append(kernel.bytes / min(meters.steady_time(device, kernel.call).samples))
        yield "bandwidth", Reading(max(rates))


def main() -> None:
    isolation.die_with_parent()
    job, threads = Job(**json.loads(sys.argv[1])), torch.get_num_threads()
    names = list(layers.USAGES if job.layer else backends.NAMES)
    kind = layers.LayerCase if job.layer else case.AdviceCase
    torch.set_num_threads(1)  # a thread pool would not survive the forks
    compat.preload()
    compat.silence_notices()
    # What the libraries print must not reach the host's pipe.
    pipe = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def tell(name: str, readings: dict[str, Reading]) -> None:
        plain = {metric: dataclasses.asdict(reading) for metric, reading in readings.items()}
        print(json.dumps([name, len(names), plain]), file=pipe, flush=True)

    tell("", isolation.measure(_Bandwidth(job.device, threads)))
    inputs = case.rounded(inputs_from(job.graph, job.width, torch.float64), job)
    expected = case.expected_of(inputs, job) if job.device == "cpu" and not job.layer else None
    with contextlib.suppress(NoNumber):
        compat.require_tunedops("cpu")  # it may compile, as the others did when they were installed
    os.environ["KERNELWATCH_TIMEOUT"] = str(job.seconds)

    def measure(name: str) -> dict[str, Reading]:
        return isolation.measure(kind(job, name, inputs, expected, threads))

    for name in names:
        tell(name, measure(name))
    # Then the host may ask for further processes, which take turns. Each answers in a named pipe.
    for line in sys.stdin:
        name, request = json.loads(line)
        multiprocessing.get_context("fork").Process(
            target=_answer, args=(measure, name, request)
        ).start()


def _answer(measure: Callable[[str], dict[str, Reading]], name: str, request: str) -> None:
    isolation.die_with_parent()
    os.environ[settings.REQUEST] = request
    with open(f"{request}.answer", "w") as pipe:
        pipe.write(record.to_line(measure(name)))


if __name__ == "__main__":
    main()
