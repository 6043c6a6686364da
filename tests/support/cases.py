"""Cases that misbehave. They are here so that a fresh process can import them."""

import itertools
import os
import resource
import signal
import time
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np
import torch

from kernelwatch.measure import compat, devices, interleaved, meters
from kernelwatch.measure.record import Reading
from kernelwatch.workloads import graphs
from kernelwatch.workloads.allreduce.case import AllReduceCase
from kernelwatch.workloads.dtypes.copies import CloneCase
from kernelwatch.workloads.launches.case import GraphCase
from kernelwatch.workloads.operators import Operator
from kernelwatch.workloads.spmm import backends
from kernelwatch.workloads.spmm.case import SpmmCase
from kernelwatch.workloads.spmm.problems import Problem


def _creep():
    hoard = []
    for _ in range(40):
        hoard.append(torch.ones(25_000_000))


def _fragment():
    """700 MB at once, and 1,350 MB of a heap that gives nothing back."""
    blocks = [b"x" * size for size in (650_000_000, 30_000_000)]
    del blocks[0]
    blocks.append(b"x" * 670_000_000)
    time.sleep(0.6)  # until the host has looked


MISDEEDS = {
    "creep": _creep,
    "fragment": _fragment,
    "huge": lambda: torch.empty(2**50),
    "huge on cuda": lambda: torch.empty(2**40, device="cuda"),
    "hang": lambda: time.sleep(60),
    "segfault": lambda: os.kill(os.getpid(), signal.SIGSEGV),
    "exit": lambda: os._exit(7),
    "raise": lambda: open("/no/such/folder/file.txt"),  # noqa: SIM115
    "unimplemented": lambda: torch.ones(2, dtype=torch.bool).softmax(0),
    "forget": lambda: None,
}


@dataclass(frozen=True)
class Misbehaving:
    misdeed: str
    metrics = ("before", "after")

    def measure(self):
        yield "before", Reading(1.0)
        MISDEEDS[self.misdeed]()


@dataclass(frozen=True)
class Allocating:
    device: str
    size: int
    metrics = ("temporary", "numpy", "in_turn", "leaked", "clean", "replaced")

    def measure(self):
        device = devices.open_device(self.device)

        def allocate(size=self.size):
            return torch.ones(size, dtype=torch.uint8, device=self.device)

        def in_turn():  # the first is freed before the second is made
            allocate(self.size // 2)
            allocate()

        kept = [allocate(30_000_000)]  # an input, which must not count
        allocate(400_000_000)[0].item()  # nor must an earlier peak
        yield "temporary", meters.peak_memory(device, lambda: allocate()[0].item())
        yield "numpy", meters.peak_memory(device, lambda: np.ones(self.size, np.uint8))
        yield "in_turn", meters.peak_memory(device, in_turn)
        yield "leaked", meters.memory(device, lambda: kept.append(allocate()))[1]
        yield "clean", meters.memory(device, allocate)[1]
        yield "replaced", meters.memory(device, lambda: kept.__setitem__(0, allocate()))[1]


@dataclass(frozen=True)
class FreshPages:
    """Fills 100 MB, and allocates 300 MB that it never touches."""

    metrics = ("faults",)

    def measure(self):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        blocks = [b"x" * 100_000_000, torch.empty(300_000_000, dtype=torch.uint8)]
        yield "faults", Reading(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
        blocks.clear()


@dataclass(frozen=True)
class OnGpu:
    """Kernels that spin for so many cycles, launched in some way."""

    how: str
    device = "cuda"
    metrics = ("time", "device_time")

    def measure(self):
        device, side = devices.open_device("cuda"), torch.cuda.Stream()

        def call():
            if self.how == "on another stream":
                with torch.cuda.stream(side):
                    torch.cuda._sleep(10**7)
            elif self.how == "after the host's work":
                time.sleep(0.002)
                torch.cuda._sleep(10**4)
            else:
                torch.cuda._sleep(10**7)
                if self.how == "and waited for":
                    torch.cuda.synchronize()

        call()
        yield from meters.times(device, call)


@dataclass(frozen=True)
class Sabotaged(SpmmCase):
    """The COO backend with one element of one result spoiled."""

    target: str = "output"

    def measure(self):
        honest = backends.load("torch_coo")

        def spoil(tensor):
            error = torch.zeros_like(tensor)
            error[7, 3] = 0.01
            return tensor + error

        def prepare(matrix):
            prepared = honest(matrix)
            if self.target == "values":
                prepared.leaf.register_hook(lambda gradient: gradient * 1.001)

            def multiply(dense):
                if self.target == "dense" and dense.requires_grad:
                    dense.register_hook(spoil)
                out = prepared.multiply(dense)
                return spoil(out) if self.target == "output" else out

            return backends.Prepared(multiply, prepared.leaf)

        with mock.patch.object(backends, "load", return_value=prepare):
            yield from super().measure()


@dataclass(frozen=True)
class InexactClone(CloneCase):
    def kernel(self):
        honest = super().kernel()

        def call():
            copy = honest.call()
            copy.view(torch.int32)[5, 5] ^= 1
            return copy

        return replace(honest, call=call)


@dataclass(frozen=True)
class SkippedReplay(GraphCase):
    """The third replay does nothing, so the second one's result would still be there."""

    def measure(self):
        replay, count = torch.cuda.CUDAGraph.replay, itertools.count()
        with mock.patch.object(
            torch.cuda.CUDAGraph, "replay", lambda graph: next(count) == 2 or replay(graph)
        ):
            yield from super().measure()


@dataclass(frozen=True)
class OlderTorchGraph(GraphCase):
    def measure(self):
        with mock.patch.object(compat, "defers_instantiation", return_value=False):
            yield from super().measure()


class Lookup(Operator):
    """Integer and nested arguments, two outputs, dropout and batch statistics."""

    version = "1"
    dtypes = ("float32", "bfloat16")

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding(9, 8)
            self.rest = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.BatchNorm1d(8))

        def forward(self, ids, extra):
            out = self.rest(self.table(ids) + extra["shift"])
            return {"out": out, "mean": out.mean()}

    def build(self, size):
        return self.Network(), torch.randint(9, (32,)), {"shift": torch.randn(32, 8)}


class Mistaken(Operator):
    version = "1"

    def build(self, size):
        return torch.cos, torch.randn(32)

    def reference(self, operator, x):
        return x.sin()


@dataclass(frozen=True)
class FaultyRanks:
    """An all-reduce whose ranks inherit what this code does to `dist`."""

    code: str
    metrics = AllReduceCase.metrics

    def measure(self):
        exec(self.code, {"os": os, "dist": torch.distributed})
        return AllReduceCase("cpu", 2, "1x1024", "int64").measure()


@dataclass
class TakingTurns:
    """Logs its name for each core of each sample, and in upper case before a series.

    A sample is the number of its turn, and in the `delayed` ones it has waited for a core.
    """

    name: str
    log: object
    series: list
    delayed: list

    metrics = ("0", "1")

    def measure(self):
        waited = 0
        interleaved._waited_for_cores = lambda: waited

        def write(text):
            with open(self.log, "a") as file:
                file.write(text)

        def sample():
            nonlocal waited
            write(self.name * len(os.sched_getaffinity(0)))
            turn = next(turns)
            waited += turn in self.delayed
            return turn

        for at, fate in enumerate(self.series):
            write(self.name.upper())
            if fate == "die":
                os._exit(1)
            turns = itertools.count()
            taken = interleaved.take_turns(sample)
            yield str(at), Reading(1, samples=taken.samples, details=taken.details)


@dataclass(frozen=True)
class Drawing:
    """Tells whether it had to draw its graph, and which edges it has."""

    problem: Problem
    metrics = ("drawn", "edges")

    def measure(self):
        family = mock.Mock(wraps=graphs.FAMILIES[self.problem.family])
        with mock.patch.dict(graphs.FAMILIES, {self.problem.family: family}):
            matrix = self.problem.inputs("cpu").matrix
        yield "drawn", Reading(family.call_count)
        yield "edges", Reading(details={"ends": [matrix.rows.tolist(), matrix.cols.tolist()]})
