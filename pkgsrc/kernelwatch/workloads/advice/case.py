"""One backend on the user's graph, unless small probes show that it would not fit."""

from __future__ import annotations

import dataclasses
import sys
from dataclasses import dataclass
from typing import Callable, Iterator

import torch
from torch import Tensor

from kernelwatch.measure import accuracy, devices, interleaved, libraries, meters, settings
from kernelwatch.measure.record import NoNumber, Outcome, Reading
from kernelwatch.workloads.advice.job import Job
from kernelwatch.workloads.dtypes import data
from kernelwatch.workloads.spmm import backends, reference
from kernelwatch.workloads.spmm.backends import Prepared
from kernelwatch.workloads.spmm.case import SpmmCalls
from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.spmm.problems import Inputs, Problem

_LIMITS = {"float64": 1e-10, "float32": 1e-4, "float16": 5e-2, "bfloat16": 2e-1}
_NAMES = ("the output", "Y's gradient", "the values' gradient")
_MANY_NODES, _MANY_EDGES = Problem("uniform", 2048, 2048, 4), Problem("uniform", 512, 32_768, 64)

Prepare = Callable[[Matrix], Prepared]


def expected_of(inputs: Inputs, job: Job) -> list[Tensor]:
    matrix, dense, grad_output = inputs.matrix, inputs.dense, inputs.grad_output
    found = [reference.product(matrix, dense)]
    if job.training:
        found.append(reference.dense_gradient(matrix, grad_output))
    if job.training and not job.fixed_weights:
        found.append(reference.value_gradient(matrix, dense, grad_output))
    return found


def placed(inputs: Inputs, device: str, dtype: torch.dtype) -> Inputs:
    old = inputs.matrix
    matrix = Matrix(
        old.rows.to(device), old.cols.to(device), old.values.to(device, dtype), old.shape
    )
    return Inputs(matrix, inputs.dense.to(device, dtype), inputs.grad_output.to(device, dtype))


@dataclass(frozen=True)
class AdviceCase:
    job: Job
    backend: str
    inputs: Inputs  # on the CPU
    expected: list[Tensor] | None  # a GPU computes its own
    threads: int

    preset = None
    metrics = ("prepare_time", "error", "one_time", "memory", "time")

    def measure(self) -> Iterator[tuple[str, Reading]]:
        torch.set_num_threads(self.threads)
        job, device = self.job, devices.open_device(self.job.device)
        libraries.hide_helpers_from_pyg(backends.LIBRARIES.get(self.backend, "").split())
        prepare = backends.load(self.backend)
        usage = getattr(sys.modules[prepare.__module__], "USAGE", None)
        if interleaved.is_joined():  # it has been checked, in a process before this one
            call = self._call(self._step(prepare, self._placed()))
            call()
            yield "time", meters.steady_time(device, call)
            return
        self._require_room(device, prepare)

        inputs = self._placed()
        steps: list[SpmmCalls] = []
        seconds = device.seconds(lambda: steps.append(self._step(prepare, inputs)))
        call, results = self._call(steps[0]), []
        first = device.seconds(lambda: results.append(call()))
        error = self._verify(steps[0], results.pop(), self.expected or expected_of(inputs, job))
        later = device.seconds(call)
        # Some backends put part of their preparation off until the first call.
        yield "prepare_time", Reading(seconds + max(first - later, 0), details={"usage": usage})
        yield "error", Reading(error)
        moved, _ = inputs.work(backward=job.training)
        if job.training and job.fixed_weights:
            moved = 2 * inputs.work(backward=False)[0]
        yield "one_time", Reading(later, details={"bytes": moved})
        yield "memory", meters.peak_memory(device, call)
        yield "time", meters.steady_time(device, call)

    def _placed(self) -> Inputs:
        return placed(self.inputs, self.job.device, data.dtype_of(self.job.dtype))

    def _step(self, prepare: Prepare, inputs: Inputs) -> SpmmCalls:
        prepared = prepare(inputs.matrix)
        prepared.leaf.requires_grad_(self.job.training and not self.job.fixed_weights)
        return SpmmCalls(prepared, inputs)

    def _call(self, step: SpmmCalls) -> Callable[[], tuple[Tensor | None, ...]]:
        return step.forward_backward if self.job.training else lambda: (step.forward(), None, None)

    def _verify(
        self, step: SpmmCalls, result: tuple[Tensor | None, ...], expected: list[Tensor]
    ) -> float:
        out, of_values, of_dense = result
        actual = (out, of_dense, None if of_values is None else step.at_edges(of_values))
        limit = _LIMITS[self.job.dtype]
        return max(
            accuracy.verify(*check, limit).relative for check in zip(_NAMES, actual, expected)
        )

    def _require_room(self, device: devices.Device, prepare: Prepare) -> None:
        """Its temporaries may grow with rows × columns, or with nnz × width. Probe both.

        The probes also spare the first real call the loading of libraries.
        """
        dtype = data.dtype_of(self.job.dtype)
        size, shape = torch.finfo(dtype).bits // 8, self.inputs.matrix.shape

        def copies(problem: Problem, elements: int, known: float = 0) -> float:
            call = self._call(
                self._step(prepare, placed(problem.inputs("cpu"), device.name, dtype))
            )
            call()
            peak = meters.peak_memory(device, call).value or 0
            found = (peak / size - known) / elements
            return found if found > 0.5 else 0

        squares = copies(_MANY_NODES, _MANY_NODES.nodes**2)
        gathers = copies(
            _MANY_EDGES, _MANY_EDGES.edges * _MANY_EDGES.width, squares * _MANY_EDGES.nodes**2
        )
        laws = {
            "rows × columns": squares * shape[0] * shape[1],
            "nnz × width": gathers * len(self.inputs.matrix.values) * self.job.width,
            "nodes × width": sum(shape) * self.job.width,
        }
        needed = size * sum(laws.values())
        room = torch.cuda.mem_get_info()[0] if device.name == "cuda" else settings.memory_limit()
        if needed > room:
            raise NoNumber(
                Outcome.OUT_OF_MEMORY,
                f"not tried: it would need about {needed / 1e9:,.1f} GB, growing with"
                f" {max(laws, key=laws.__getitem__)}, and there are {room / 1e9:.1f} GB",
            )


def rounded(inputs: Inputs, job: Job) -> Inputs:
    """Duplicates are added up before the values are rounded, so that all backends get the same."""
    merged = inputs.matrix.coalesced()
    if len(merged.values) < len(inputs.matrix.values):
        inputs = dataclasses.replace(inputs, matrix=merged)
    return placed(inputs, "cpu", data.dtype_of(job.dtype))
