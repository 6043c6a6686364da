"""Starting the ranks on this machine, and ending them all when one fails."""

from __future__ import annotations

import dataclasses
import multiprocessing
import os
import tempfile
import time
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Iterator, Sequence

import torch

from kernelwatch.measure import compat, hardware, interleaved, provenance, record
from kernelwatch.measure.record import STANDARD_METRICS, NoNumber, Outcome, Reading
from kernelwatch.measure.serving import host
from kernelwatch.measure.settings import ON_REQUEST
from kernelwatch.workloads.allreduce import rank

RANKS = (2, 4)


@dataclass(frozen=True)
class AllReduceCase:
    device: str
    ranks: int
    shape: str
    dtype: str

    metrics = STANDARD_METRICS

    @property
    def preset(self) -> str:
        quick = (self.ranks, self.shape, self.dtype) == (2, "1024x8192", "float32")
        return "quick" if quick else "default" if self.ranks == 2 else ON_REQUEST

    def measure(self) -> Iterator[tuple[str, Reading]]:
        """The ranks are forked, so this process must use neither CUDA nor torch's threads.

        A hang is ended by the engine, which kills the whole process group.
        """
        fork = multiprocessing.get_context("fork")
        with tempfile.TemporaryDirectory() as scratch:
            reports = [Path(scratch, str(number)) for number in range(self.ranks)]
            processes = [fork.Process(target=self._run, args=pair) for pair in enumerate(reports)]
            try:
                for process in processes:
                    process.start()
                codes = _until_done_or_failed(processes)
            finally:
                for child in multiprocessing.active_children():
                    child.kill()
                    child.join()
            said = [record.from_output(p.read_text())[0] if p.exists() else {} for p in reports]
        if any(codes):
            raise _first_cause(codes, said)
        yield from said[0].items()

    def _run(self, number: int, report: Path) -> None:
        host.die_with_parent()
        if number:
            interleaved.leave()
        cores = hardware.physical_cores()
        os.sched_setaffinity(0, cores[number % len(cores) :: self.ranks])
        torch.set_num_threads(max(1, torch.get_num_threads() // self.ranks))
        os.environ.update(RANK=str(number), LOCAL_RANK=str(number), WORLD_SIZE=str(self.ranks))
        # The ranks meet through a file and then listen on free loopback ports of their own choice.
        # torch's TCP store would listen on every interface.
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
        try:
            if self.device == "cuda":
                self._require_gpus()
            readings = rank.run(
                self.device, self.shape, self.dtype, report.with_name("store").as_uri()
            )
        except Exception as error:
            end = compat.explain(error)
            report.write_text(
                record.to_line({"time": Reading(outcome=end.outcome, reason=end.reason)})
            )
            os._exit(1)
        origin = provenance.collect()
        del origin["threads"]  # the case's are those of all its ranks
        taken = {name: dataclasses.replace(r, provenance=origin) for name, r in readings.items()}
        report.write_text(record.to_line(taken))

    def _require_gpus(self) -> None:
        found = torch.cuda.device_count()
        if not found:
            raise NoNumber(Outcome.UNSUPPORTED, record.NO_CUDA)
        if found < self.ranks:
            reason = f"NCCL needs a GPU for each of {self.ranks} ranks, and there are {found}"
            raise NoNumber(Outcome.UNSUPPORTED, reason)


def _until_done_or_failed(processes: Sequence[BaseProcess]) -> list[int | None]:
    deadline = None
    while running := [process.sentinel for process in processes if process.exitcode is None]:
        if deadline is None and any(process.exitcode for process in processes):
            # The rank that is to blame may be slower to exit than its peers.
            deadline = time.monotonic() + 0.5
        if not wait(running, deadline and deadline - time.monotonic()):
            break
    return [process.exitcode for process in processes]


def _first_cause(codes: list[int | None], reports: list[dict[str, Reading]]) -> NoNumber:
    """When a rank fails the others lose their connection; that is not the cause."""
    causes = []
    for number, (code, report) in enumerate(zip(codes, reports)):
        said = report.get("time")
        if said and said.outcome.skipped:
            return NoNumber(said.outcome, said.reason)
        if said and said.outcome is not Outcome.OK:
            order = 2 if said.outcome is Outcome.CRASHED else 1
            causes.append((order, NoNumber(said.outcome, f"rank {number}: {said.reason}")))
        elif code:
            reason = f"rank {number} {host.describe_exit(code)}"
            causes.append((0, NoNumber(Outcome.CRASHED, reason)))
    return min(causes, key=lambda cause: cause[0])[1]
