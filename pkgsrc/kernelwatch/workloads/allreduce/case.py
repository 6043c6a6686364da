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
from typing import Callable, Iterator, Sequence

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import start_processes

from kernelwatch.measure import accuracy, compat, hardware, interleaved, provenance, record
from kernelwatch.measure.metrics import Metric
from kernelwatch.measure.record import STANDARD_METRICS, NoNumber, Outcome, Reading
from kernelwatch.measure.serving import host
from kernelwatch.measure.settings import ON_REQUEST
from kernelwatch.workloads.allreduce import rank
from kernelwatch.workloads.scripted import ScriptedCase

RANKS = (2, 4)


@dataclass(frozen=True)
class AllReduceCase(ScriptedCase):
    device: str
    ranks: int
    shape: str
    dtype: str

    metrics = STANDARD_METRICS

    @property
    def preset(self) -> str:
        if self.ranks != 2:
            return ON_REQUEST
        return "quick" if (self.shape, self.dtype) == ("1024x8192", "float32") else "default"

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
            said = [_read_report(path) for path in reports]
        if any(codes):
            raise _first_cause(codes, said)
        yield from said[0].items()

    def _run(self, number: int, report: Path) -> None:
        host.die_with_parent()
        if number:
            interleaved.leave()
        self._become_rank(number)
        try:
            if self.device == "cuda":
                self._require_gpus()
            readings = rank.run(
                self.device, self.shape, self.dtype, report.with_name("store").as_uri()
            )
        except Exception as error:
            end = compat.explain(error)
            report.write_text(
                record.to_line({rank.TIME_NAME: Reading(outcome=end.outcome, reason=end.reason)})
            )
            os._exit(1)
        origin = provenance.collect()
        del origin["threads"]  # the case's are those of all its ranks
        taken = {name: dataclasses.replace(r, provenance=origin) for name, r in readings.items()}
        report.write_text(record.to_line(taken))

    def _become_rank(self, number: int) -> None:
        """Take a share of the cores, and set the variables that torchrun would."""
        cores = hardware.physical_cores()
        os.sched_setaffinity(0, cores[number % len(cores) :: self.ranks])
        torch.set_num_threads(max(1, torch.get_num_threads() // self.ranks))
        os.environ.update(RANK=str(number), LOCAL_RANK=str(number), WORLD_SIZE=str(self.ranks))
        # The ranks meet through a file and then listen on free loopback ports of their own choice.
        # torch's TCP store would listen on every interface.
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")

    def run_script(self, metric: Metric) -> None:
        def run_rank(number: int, store: Path) -> None:
            self._become_rank(number)
            rank.select_gpu(self.device)
            rank.join(self.device, store.as_uri(), patience=60)
            figure = self.script_figure(metric)
            if number == 0:
                print(f"torch {torch.__version__}: {figure}", flush=True)
            rank.leave()

        with tempfile.TemporaryDirectory() as folder:
            arguments = (Path(folder, "store"),)
            start_processes(run_rank, arguments, self.ranks, start_method="fork")

    def measured_call(self, metric: Metric) -> Callable[[], object]:
        buffer = rank.own_and_total(self.device, self.shape, self.dtype)[0].contiguous().clone()
        return lambda: dist.all_reduce(buffer)

    def measured_error(self, metric: Metric) -> accuracy.Error:
        own, total = rank.own_and_total(self.device, self.shape, self.dtype)
        buffer = own.contiguous().clone()
        dist.all_reduce(buffer)
        return accuracy.compare(buffer, total)

    def script_time(self, metric: Metric, prepare: Callable[[], Callable[[], object]]) -> str:
        """All ranks must make the same number of calls."""
        call, times = prepare(), []
        for _ in range(10):
            dist.barrier()
            times.append(self.seconds_a_call(call, 1))
        if metric.is_first_call:
            return f"{times[0] * 1e3:.3g} ms for the first call"
        return f"{min(times) * 1e3:.4g} ms a call"

    def _require_gpus(self) -> None:
        found = torch.cuda.device_count()
        if not found:
            raise NoNumber(Outcome.UNSUPPORTED, record.NO_CUDA)
        if found < self.ranks:
            reason = f"NCCL needs a GPU for each of {self.ranks} ranks, and there are {found}"
            raise NoNumber(Outcome.UNSUPPORTED, reason)


def _read_report(path: Path) -> dict[str, Reading]:
    """A rank that was killed leaves none."""
    if not path.exists():
        return {}
    readings, _ = record.from_output(path.read_text())
    return readings


def _until_done_or_failed(processes: Sequence[BaseProcess]) -> list[int | None]:
    deadline = None
    while running := [process.sentinel for process in processes if process.exitcode is None]:
        if deadline is None and any(process.exitcode for process in processes):
            # The rank that is to blame may be slower to exit than its peers.
            deadline = time.monotonic() + 0.5
        timeout = None if deadline is None else deadline - time.monotonic()
        if not wait(running, timeout):
            break
    return [process.exitcode for process in processes]


def _first_cause(codes: list[int | None], reports: list[dict[str, Reading]]) -> NoNumber:
    """When a rank fails the others lose their connection; that is not the cause."""
    killed, explained, crashed = [], [], []
    for number, (code, report) in enumerate(zip(codes, reports)):
        said = report.get(rank.TIME_NAME)
        if said and said.outcome.skipped:
            return NoNumber(said.outcome, said.reason)
        if said and said.outcome is Outcome.CRASHED:
            crashed.append(NoNumber(said.outcome, f"rank {number}: {said.reason}"))
        elif said and said.outcome is not Outcome.OK:
            explained.append(NoNumber(said.outcome, f"rank {number}: {said.reason}"))
        elif code:
            killed.append(NoNumber(Outcome.CRASHED, f"rank {number} {host.describe_exit(code)}"))
    return (killed or explained or crashed)[0]
