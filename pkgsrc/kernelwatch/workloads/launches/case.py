"""The two ways to launch each piece of work."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import partial
from typing import Callable, ClassVar, Iterator

import torch

from kernelwatch.measure import compat, devices, meters
from kernelwatch.measure.record import STANDARD_METRICS, Outcome, Reading, time_reading
from kernelwatch.workloads.launches.replays import Replays
from kernelwatch.workloads.launches.work import Chain, FanOut, SpmmStep, Work


def _diamond() -> Work:
    from kernelwatch.workloads.launches.diamond import Diamond  # needs NVIDIA's bindings

    return Diamond()


WORK: dict[str, Callable[[], Work]] = {
    "diamond": _diamond,
    **{
        f"{shape}-k{kernels}-n{size}": partial(make, kernels, size)
        for shape, make in (("chain", Chain), ("fanout", FanOut))
        for kernels in (5, 100, 1000)
        for size in (8, 16_384, 262_144)
    },
    **{f"spmm-{name}": partial(SpmmStep, name) for name in ("torch_composed", "tunedops")},
}


@dataclass(frozen=True)
class StreamCase:
    device: str
    work: str

    metrics: ClassVar[tuple[str, ...]] = (*STANDARD_METRICS, "host_time", "device_time")

    @property
    def preset(self) -> str:
        return "quick" if self.work == "diamond" else "default"

    def measure(self) -> Iterator[tuple[str, Reading]]:
        device = devices.open_device(self.device)
        # The default stream cannot be captured, so both modes use another.
        with torch.cuda.stream(torch.cuda.Stream()):
            yield from self._measure(device, WORK[self.work]())

    def _measure(self, device: devices.Device, work: Work) -> Iterator[tuple[str, Reading]]:
        replays = Replays(device, work, work.launch)
        yield "first_call_time", Reading(replays.once()[1])
        yield from replays.readings()
        work.release()
        yield "peak_memory", meters.peak_memory(device, work.launch)


@dataclass(frozen=True)
class GraphCase(StreamCase):
    metrics = (*StreamCase.metrics, "definition_time", "instantiation_time", "graph_memory")

    def _measure(self, device: devices.Device, work: Work) -> Iterator[tuple[str, Reading]]:
        separable = compat.defers_instantiation()
        Replays(device, work, work.launch).once()  # a capture may not load kernels or libraries
        work.release()
        torch.cuda.empty_cache()
        free = torch.cuda.mem_get_info()[0]
        graph = _Capture.from_work(work, separable).graph
        replays = Replays(device, work, graph.replay)
        first = replays.once()[1]
        torch.cuda.empty_cache()
        held = max(free - torch.cuda.mem_get_info()[0], 0)

        yield "first_call_time", Reading(first)
        yield "graph_memory", Reading(held, floor=2**21)  # the driver's unit of allocation
        yield from replays.readings()
        yield "peak_memory", meters.peak_memory(device, graph.replay)

        if not separable:
            reason = "before torch 2.8, defining a graph and instantiating it are one step"
            for metric in ("definition_time", "instantiation_time"):
                yield metric, Reading(outcome=Outcome.UNSUPPORTED, reason=reason)
            return
        captures = [_Capture.from_work(work, separable) for _ in range(5)]
        definition = time_reading([capture.definition for capture in captures])
        if self.work == "diamond":
            from kernelwatch.workloads.launches.diamond import to_dot

            definition = definition.with_details(dot=to_dot(graph))
        yield "definition_time", definition
        yield "instantiation_time", time_reading([c.instantiation for c in captures])


@dataclass(frozen=True)
class _Capture:
    graph: torch.cuda.CUDAGraph
    definition: float
    instantiation: float

    @classmethod
    def from_work(cls, work: Work, separable: bool) -> _Capture:
        graph = torch.cuda.CUDAGraph(keep_graph=True) if separable else torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        start = time.perf_counter()
        graph.capture_begin()
        work.launch()
        graph.capture_end()
        defined = time.perf_counter()
        if separable:
            graph.instantiate()
        return cls(graph, defined - start, time.perf_counter() - defined)
