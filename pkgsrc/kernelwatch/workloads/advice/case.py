"""One backend's sparse product on the user's graph, for `kernelwatch advise`.

Run alone, it is checked against float64 and gives all its metrics. In turns it gives only its time.
Some backends make a dense copy of the graph, which could exhaust the machine. So two small probes
first show how its memory grows, and one that would not fit is never tried.
"""

from __future__ import annotations

import dataclasses
import sys
from dataclasses import dataclass
from typing import Callable, Iterator

import torch
from torch import Tensor

from kernelwatch.measure import accuracy, devices, interleaved, libraries, meters, settings
from kernelwatch.measure.record import NoNumber, Outcome, Reading
from kernelwatch.workloads.advice.job import (
    BACKEND_METRICS,
    BYTES_MOVED,
    ERROR,
    MEMORY,
    ONE_CALL_TIME,
    PREPARE_TIME,
    TIME,
    USAGE,
    Job,
)
from kernelwatch.workloads.dtypes import data
from kernelwatch.workloads.spmm import backends, reference
from kernelwatch.workloads.spmm.backends import Prepared
from kernelwatch.workloads.spmm.case import SpmmCalls
from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.spmm.problems import Inputs, Problem

_ERROR_LIMITS = {"float64": 1e-10, "float32": 1e-4, "float16": 5e-2, "bfloat16": 2e-1}
_RESULT_NAMES = ("the output", "the features' gradient", "the edge weights' gradient")
_MANY_NODES = Problem("uniform", 2048, 2048, 4)
_MANY_EDGES = Problem("uniform", 512, 32_768, 64)
_LEAST_COPY = 0.5  # less than this of a probe's peak is other memory, and no copy

Prepare = Callable[[Matrix], Prepared]


@dataclass(frozen=True)
class LoadedJob:
    """What all the backends' processes inherit."""

    job: Job
    inputs: Inputs  # on the CPU
    expected: list[Tensor] | None  # None where each process computes its own, as on a GPU
    threads: int


def rounded(inputs: Inputs, job: Job) -> Inputs:
    """Duplicates are added up before the values are rounded, so that all backends get the same."""
    merged = inputs.matrix.coalesced()
    if len(merged.values) < len(inputs.matrix.values):
        inputs = dataclasses.replace(inputs, matrix=merged)
    return _moved(inputs, "cpu", job.dtype)


def reference_results(inputs: Inputs, job: Job) -> list[Tensor]:
    """As many of `_RESULT_NAMES` as the job computes."""
    results = [reference.product(inputs.matrix, inputs.dense)]
    if job.training:
        results.append(reference.dense_gradient(inputs.matrix, inputs.grad_output))
    if job.trains_weights:
        results.append(reference.value_gradient(inputs.matrix, inputs.dense, inputs.grad_output))
    return results


def preparation_reading(
    setting_up: float, first_call: float, later_call: float, usage: str | None
) -> Reading:
    """From seconds. Some backends put part of their preparation off until the first call."""
    return Reading(setting_up + max(first_call - later_call, 0), details={USAGE: usage})


@dataclass(frozen=True)
class AdviceCase:
    loaded: LoadedJob
    backend: str

    preset = None
    metrics = BACKEND_METRICS

    @property
    def _job(self) -> Job:
        return self.loaded.job

    def measure(self) -> Iterator[tuple[str, Reading]]:
        torch.set_num_threads(self.loaded.threads)
        device = devices.open_device(self._job.device)
        libraries.hide_helpers_from_pyg(backends.LIBRARIES.get(self.backend, "").split())
        prepare = backends.load(self.backend)
        if interleaved.is_joined():  # it has been checked, in a process before this one
            call = self._timed_call(self._prepared(prepare, self._on_device(self.loaded.inputs)))
            call()
            yield TIME, meters.steady_time(device, call)
        else:
            self._require_room(device, prepare)
            yield from self._all_metrics(device, prepare)

    def _all_metrics(
        self, device: devices.Device, prepare: Prepare
    ) -> Iterator[tuple[str, Reading]]:
        inputs = self._on_device(self.loaded.inputs)
        # A device's clock returns only seconds, so what is timed leaves its result in a list.
        prepared: list[SpmmCalls] = []
        setting_up = device.seconds(lambda: prepared.append(self._prepared(prepare, inputs)))
        call = self._timed_call(prepared[0])
        results = []
        first_call = device.seconds(lambda: results.append(call()))
        error = self._verified_error(prepared[0], results.pop(), inputs)
        later_call = device.seconds(call)

        usage = getattr(sys.modules[prepare.__module__], "USAGE", None)
        yield PREPARE_TIME, preparation_reading(setting_up, first_call, later_call, usage)
        yield ERROR, Reading(error)
        yield ONE_CALL_TIME, Reading(later_call, details={BYTES_MOVED: self._bytes_moved(inputs)})
        yield MEMORY, meters.peak_memory(device, call)
        yield TIME, meters.steady_time(device, call)

    def _on_device(self, inputs: Inputs) -> Inputs:
        return _moved(inputs, self._job.device, self._job.dtype)

    def _prepared(self, prepare: Prepare, inputs: Inputs) -> SpmmCalls:
        prepared = prepare(inputs.matrix)
        prepared.leaf.requires_grad_(self._job.trains_weights)
        return SpmmCalls(prepared, inputs)

    def _timed_call(self, calls: SpmmCalls) -> Callable[[], tuple[Tensor | None, ...]]:
        """It returns the output, the weights' gradient and the features' gradient."""
        if self._job.training:
            return calls.forward_backward
        return lambda: (calls.forward(), None, None)

    def _verified_error(
        self, calls: SpmmCalls, result: tuple[Tensor | None, ...], inputs: Inputs
    ) -> float:
        """The largest relative error. Raises NoNumber if it is above the limit."""
        output, weights_gradient, features_gradient = result
        if weights_gradient is not None:
            weights_gradient = calls.at_edges(weights_gradient)
        actual = (output, features_gradient, weights_gradient)
        expected = self.loaded.expected or reference_results(inputs, self._job)
        limit = _ERROR_LIMITS[self._job.dtype]
        return max(
            accuracy.verify(name, found, exact, limit).relative
            for name, found, exact in zip(_RESULT_NAMES, actual, expected)
        )

    def _bytes_moved(self, inputs: Inputs) -> float:
        moved, _ = inputs.work(backward=self._job.trains_weights)
        if self._job.training and self._job.fixed_weights:
            return 2 * moved  # the backward pass is one more product
        return moved

    def _require_room(self, device: devices.Device, prepare: Prepare) -> None:
        """The probes also spare the first real call the loading of libraries."""
        elements = self._foreseen_elements(device, prepare)
        needed = self._bytes_an_element * sum(elements.values())
        room = torch.cuda.mem_get_info()[0] if device.name == "cuda" else settings.memory_limit()
        if needed > room:
            largest = max(elements, key=lambda growth: elements[growth])
            raise NoNumber(
                Outcome.OUT_OF_MEMORY,
                f"not tried: it would need about {needed / 1e9:,.1f} GB, growing with {largest},"
                f" and there are {room / 1e9:.1f} GB",
            )

    def _foreseen_elements(self, device: devices.Device, prepare: Prepare) -> dict[str, float]:
        """The tensor elements that a call would allocate, by what they grow with."""
        peak = self._peak_elements(device, prepare, _MANY_NODES)
        dense_copies = _copies(peak, _MANY_NODES.nodes**2)
        peak = self._peak_elements(device, prepare, _MANY_EDGES)
        peak -= dense_copies * _MANY_EDGES.nodes**2
        gathered_copies = _copies(peak, _MANY_EDGES.edges * _MANY_EDGES.width)

        matrix, width = self.loaded.inputs.matrix, self._job.width
        rows, columns = matrix.shape
        return {
            "rows × columns": dense_copies * rows * columns,
            "edges × width": gathered_copies * len(matrix.values) * width,
            "nodes × width": (rows + columns) * width,
        }

    def _peak_elements(self, device: devices.Device, prepare: Prepare, probe: Problem) -> float:
        call = self._timed_call(self._prepared(prepare, self._on_device(probe.inputs("cpu"))))
        call()
        return (meters.peak_memory(device, call).value or 0) / self._bytes_an_element

    @property
    def _bytes_an_element(self) -> int:
        return torch.finfo(data.torch_dtype(self._job.dtype)).bits // 8


def _copies(peak_elements: float, elements_a_copy: int) -> float:
    copies = peak_elements / elements_a_copy
    return copies if copies > _LEAST_COPY else 0


def _moved(inputs: Inputs, device: str, dtype_name: str) -> Inputs:
    dtype = data.torch_dtype(dtype_name)
    old = inputs.matrix
    matrix = Matrix(
        old.rows.to(device), old.cols.to(device), old.values.to(device, dtype), old.shape
    )
    return Inputs(matrix, inputs.dense.to(device, dtype), inputs.grad_output.to(device, dtype))
