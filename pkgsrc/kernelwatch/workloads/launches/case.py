"""The two ways to launch each piece of work: kernel by kernel on a stream, or as a CUDA graph."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import partial
from typing import Callable, ClassVar, Iterator

import torch

from kernelwatch.measure import accuracy, compat, devices, meters, metrics
from kernelwatch.measure.metrics import Metric
from kernelwatch.measure.record import Outcome, Reading, time_reading
from kernelwatch.workloads.launches.replays import REPLAY_METRICS, Replays
from kernelwatch.workloads.launches.work import Chain, FanOut, SpmmStep, Work
from kernelwatch.workloads.scripted import ScriptedCase
from kernelwatch.workloads.spmm import backends


def _diamond() -> Work:
    from kernelwatch.workloads.launches.diamond import Diamond  # needs NVIDIA's bindings

    return Diamond()


WORK: dict[str, Callable[[], Work]] = {
    "diamond": _diamond,
    "chain-k5-n8": partial(Chain, 5, 8),
    "chain-k5-n16384": partial(Chain, 5, 16_384),
    "chain-k5-n262144": partial(Chain, 5, 262_144),
    "chain-k100-n8": partial(Chain, 100, 8),
    "chain-k100-n16384": partial(Chain, 100, 16_384),
    "chain-k100-n262144": partial(Chain, 100, 262_144),
    "chain-k1000-n8": partial(Chain, 1000, 8),
    "chain-k1000-n16384": partial(Chain, 1000, 16_384),
    "chain-k1000-n262144": partial(Chain, 1000, 262_144),
    "fanout-k5-n8": partial(FanOut, 5, 8),
    "fanout-k5-n16384": partial(FanOut, 5, 16_384),
    "fanout-k5-n262144": partial(FanOut, 5, 262_144),
    "fanout-k100-n8": partial(FanOut, 100, 8),
    "fanout-k100-n16384": partial(FanOut, 100, 16_384),
    "fanout-k100-n262144": partial(FanOut, 100, 262_144),
    "fanout-k1000-n8": partial(FanOut, 1000, 8),
    "fanout-k1000-n16384": partial(FanOut, 1000, 16_384),
    "fanout-k1000-n262144": partial(FanOut, 1000, 262_144),
    "spmm-torch_composed": lambda: SpmmStep(backends.load("torch_composed")),
    "spmm-tunedops": lambda: SpmmStep(backends.load("tunedops")),
}


@dataclass(frozen=True)
class StreamCase(ScriptedCase):
    device: str
    work: str

    metrics: ClassVar[tuple[str, ...]] = REPLAY_METRICS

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
        yield meters.first_call(replays.once()[1])
        yield from replays.readings()
        work.release()
        yield from meters.peak_alone(device, work.launch)

    def measured_call(self, metric: Metric) -> Callable[[], object]:
        return self.work_on_a_new_stream().launch

    def measured_error(self, metric: Metric) -> accuracy.Error:
        work = self.work_on_a_new_stream()
        launch = self.launcher(work)
        work.reset()
        torch.cuda.synchronize()
        launch()
        torch.cuda.synchronize()
        return work.check()

    def work_on_a_new_stream(self) -> Work:
        """The default stream cannot be captured."""
        torch.cuda.set_stream(torch.cuda.Stream())
        return WORK[self.work]()

    def launcher(self, work: Work) -> Callable[[], object]:
        return work.launch


_CAPTURE_METRICS = metrics.names(
    metrics.DEFINITION_TIME, metrics.INSTANTIATION_TIME, metrics.GRAPH_MEMORY
)


@dataclass(frozen=True)
class GraphCase(StreamCase):
    metrics = (*StreamCase.metrics, *_CAPTURE_METRICS)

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

        yield meters.first_call(first)
        yield metrics.GRAPH_MEMORY.name, Reading(held, floor=2**21)  # the driver's unit
        yield from replays.readings()
        yield from meters.peak_alone(device, graph.replay)

        if not separable:
            reason = "before torch 2.8, defining a graph and instantiating it are one step"
            for metric in (metrics.DEFINITION_TIME, metrics.INSTANTIATION_TIME):
                yield metric.name, Reading(outcome=Outcome.UNSUPPORTED, reason=reason)
            return
        captures = [_Capture.from_work(work, separable) for _ in range(5)]
        definition = time_reading([capture.definition for capture in captures])
        if self.work == "diamond":
            from kernelwatch.workloads.launches.diamond import to_dot

            definition = definition.with_details(dot=to_dot(graph))
        yield metrics.DEFINITION_TIME.name, definition
        instantiation = time_reading([capture.instantiation for capture in captures])
        yield metrics.INSTANTIATION_TIME.name, instantiation

    def measured_call(self, metric: Metric) -> Callable[[], object]:
        work = self.work_on_a_new_stream()
        if metric in (metrics.DEFINITION_TIME, metrics.INSTANTIATION_TIME, metrics.GRAPH_MEMORY):
            work.launch()  # a capture may not load kernels or libraries
            return lambda: _Capture.from_work(work, compat.defers_instantiation())
        return self.launcher(work)

    def launcher(self, work: Work) -> Callable[[], object]:
        work.launch()  # a capture may not load kernels or libraries
        graph = _Capture.from_work(work, compat.defers_instantiation()).graph

        def replay() -> Work:
            """It returns the work to keep its tensors alive, since the graph uses them."""
            graph.replay()
            return work

        return replay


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
