"""Starting the ranks on this machine, and ending them all when one fails."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

import torch

from kernelwatch.measure import isolation, record
from kernelwatch.measure.record import STANDARD_METRICS, NoNumber, Outcome, Reading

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
        return "quick" if quick else "default"

    def measure(self) -> Iterator[tuple[str, Reading]]:
        """A hang is ended by `isolation`, which kills the whole process group."""
        if self.device == "cuda":
            self._require_gpus()
        with tempfile.TemporaryDirectory() as scratch:
            logs = [Path(scratch, f"{number}.log") for number in range(self.ranks)]
            processes = [self._start(number, log) for number, log in enumerate(logs)]
            try:
                codes = _until_done_or_failed(processes)
            finally:
                for process in processes:
                    process.kill()
                    process.wait()
            outputs = [log.read_text(errors="replace") for log in logs]
        if any(codes):
            raise _first_cause(codes, outputs)
        yield from record.from_output(outputs[0])[0].items()

    def _require_gpus(self) -> None:
        found = torch.cuda.device_count()
        if not found:
            raise NoNumber(Outcome.UNSUPPORTED, record.NO_CUDA)
        if found < self.ranks:
            reason = f"NCCL needs a GPU for each of {self.ranks} ranks, and there are {found}"
            raise NoNumber(Outcome.UNSUPPORTED, reason)
        torch.cuda.init()  # so that the provenance names the GPU and its driver

    def _start(self, number: int, log: Path) -> subprocess.Popen[bytes]:
        # The ranks meet through a file and then listen on free loopback ports of their own choice.
        # torch's TCP store would listen on every interface.
        options = {"device": self.device, "shape": self.shape, "dtype": self.dtype}
        options["rendezvous"] = log.with_name("store").as_uri()
        env = dict(os.environ, RANK=str(number), LOCAL_RANK=str(number), WORLD_SIZE=str(self.ranks))
        env.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
        threads = str(max(1, torch.get_num_threads() // self.ranks))
        env.update(OMP_NUM_THREADS=threads, MKL_NUM_THREADS=threads)
        with log.open("wb") as output:
            return subprocess.Popen(
                [sys.executable, "-m", __package__, *(f"--{k}={v}" for k, v in options.items())],
                env=env,
                stdout=output,
                stderr=subprocess.STDOUT,
                preexec_fn=isolation.die_with_parent,
            )


def _until_done_or_failed(processes: list[subprocess.Popen[bytes]]) -> list[int | None]:
    while True:
        time.sleep(0.05)
        codes = [process.poll() for process in processes]
        if any(codes):
            time.sleep(0.5)  # the rank that is to blame may be slower to exit than its peers
            return [process.poll() for process in processes]
        if None not in codes:
            return codes


def _first_cause(codes: list[int | None], outputs: list[str]) -> NoNumber:
    """When a rank fails the others lose their connection; that is not the cause."""
    causes = []
    for number, (code, output) in enumerate(zip(codes, outputs)):
        said = record.from_output(output)[0].get("time")
        if said and said.outcome is not Outcome.OK:
            order = 2 if said.outcome is Outcome.CRASHED else 1
            causes.append((order, NoNumber(said.outcome, f"rank {number}: {said.reason}")))
        elif code:
            reason = f"rank {number} {isolation.describe_exit(code)}"
            causes.append((0, NoNumber(Outcome.CRASHED, reason)))
    return min(causes, key=lambda cause: cause[0])[1]
