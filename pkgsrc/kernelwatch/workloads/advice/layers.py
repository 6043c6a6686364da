"""One of PyG's layers on the user's graph, for `kernelwatch advise --layer`.

The "backends" here are three ways to run the same layer: on an edge_index, on a CSR matrix, and
accelerated by tunedops. Each is checked against PyG's own layer in float64.
"""

from __future__ import annotations

import copy
import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Callable, Iterator

import torch
from torch import Tensor

from kernelwatch.measure import accuracy, devices, interleaved, meters
from kernelwatch.measure.libraries import require_library
from kernelwatch.measure.record import NoNumber, Outcome, Reading
from kernelwatch.workloads.advice.case import LoadedJob, preparation_reading
from kernelwatch.workloads.advice.job import (
    BACKEND_METRICS,
    ERROR,
    MEMORY,
    ONE_CALL_TIME,
    PREPARE_TIME,
    TIME,
    Job,
)
from kernelwatch.workloads.dtypes import data
from kernelwatch.workloads.message_passing.models import require_accelerate
from kernelwatch.workloads.spmm.matrix import Matrix

_ON_CSR = "pyg_layer_csr"
_ACCELERATED = "tunedops_accelerate"
USAGES = {
    "pyg_layer_edge_index": "out = layer(x, edge_index)",
    _ON_CSR: """
from torch_geometric.utils import to_torch_csr_tensor
adj_t = to_torch_csr_tensor(edge_index.flip(0), size=len(x))  # once
out = layer(x, adj_t)""",
    _ACCELERATED: """
import tunedops
layer = tunedops.accelerate(layer)  # once, or on the whole model
out = layer(x, edge_index)""",
}
_CHECKED_EDGES = 100_000  # the reference holds several tensors of edges × width, in float64
_ERROR_LIMITS = {"float64": 1e-10, "float32": 1e-2, "float16": 0.1, "bfloat16": 0.3}


@dataclass(frozen=True)
class _LayerInputs:
    edge_index: Tensor
    x: Tensor
    grad_output: Tensor

    def on(self, device: str) -> _LayerInputs:
        return _LayerInputs(
            self.edge_index.to(device), self.x.to(device), self.grad_output.to(device)
        )

    def in_float64(self) -> _LayerInputs:
        return _LayerInputs(self.edge_index, self.x.double(), self.grad_output.double())

    def with_at_most(self, edges: int) -> _LayerInputs:
        stride = max(math.ceil(self.edge_index.shape[1] / edges), 1)
        return dataclasses.replace(self, edge_index=self.edge_index[:, ::stride])


@dataclass(frozen=True)
class LayerCase:
    loaded: LoadedJob
    backend: str

    preset = None
    metrics = BACKEND_METRICS

    @property
    def _job(self) -> Job:
        return self.loaded.job

    @property
    def _has_edge_features(self) -> bool:
        return self._job.layer == "gine"

    def measure(self) -> Iterator[tuple[str, Reading]]:
        torch.set_num_threads(self.loaded.threads)
        device = devices.open_device(self._job.device)
        inputs = self._inputs()
        torch.manual_seed(0)
        layer = _new_layer(self._job).to(inputs.x.dtype)
        is_alone = not interleaved.is_joined()  # in turns, a process before this one has checked it
        if is_alone:
            yield ERROR, Reading(self._verified_error(layer, inputs))

        on_device = inputs.on(device.name)
        calls: list[Callable[[], Tensor]] = []
        setting_up = device.seconds(lambda: calls.append(self._prepared_call(layer, on_device)))
        (call,) = calls
        first_call = device.seconds(call)
        later_call = device.seconds(call)
        if is_alone:
            usage = self._usage()
            yield PREPARE_TIME, preparation_reading(setting_up, first_call, later_call, usage)
            yield ONE_CALL_TIME, Reading(later_call)
            yield MEMORY, meters.peak_memory(device, call)
        yield TIME, meters.steady_time(device, call)

    def _usage(self) -> str:
        usage = USAGES[self.backend]
        if self._has_edge_features:
            return usage.replace("x, edge_index)", "x, edge_index, edge_attr)")
        return usage

    def _inputs(self) -> _LayerInputs:
        """Without loops or weights. Two sets of nodes become one, the targets after the sources."""
        matrix = self.loaded.inputs.matrix
        sources, targets = matrix.shape
        first_target = 0 if sources == targets else sources
        edge_index = torch.stack([matrix.rows, matrix.cols + first_target])
        shape = (first_target + targets, self._job.width)
        dtype = data.torch_dtype(self._job.dtype)
        generator = torch.Generator().manual_seed(0)
        return _LayerInputs(
            edge_index[:, edge_index[0] != edge_index[1]],
            x=torch.randn(shape, generator=generator).to(dtype),
            grad_output=torch.randn(shape, generator=generator).to(dtype),
        )

    def _verified_error(self, layer: Any, inputs: _LayerInputs) -> float:
        """The relative error on a sample of the edges. Raises NoNumber if it is above the limit."""
        sample = inputs.with_at_most(_CHECKED_EDGES)
        found = self._prepared_call(layer, sample.on(self._job.device))()
        exact = self._call(copy.deepcopy(layer).double(), sample.edge_index, sample.in_float64())()
        error = accuracy.finite_error("the result", found, exact)
        if error.relative > _ERROR_LIMITS[self._job.dtype]:
            raise NoNumber(Outcome.WRONG, f"the relative error is {error.relative:.2g}")
        return error.relative

    def _prepared_call(self, layer: Any, inputs: _LayerInputs) -> Callable[[], Tensor]:
        """A copy of the layer, run in this backend's way."""
        layer = copy.deepcopy(layer).to(inputs.x.device)
        graph = inputs.edge_index
        if self.backend == _ON_CSR:
            if self._has_edge_features:
                raise NoNumber(Outcome.UNSUPPORTED, "GINE's edge features follow an edge_index")
            graph = _transposed_csr(inputs)
        elif self.backend == _ACCELERATED:
            require_accelerate(inputs.x.device.type).accelerate(layer)
        if self._job.layer == "gcn":
            layer.cached = True
        return self._call(layer, graph, inputs)

    def _call(self, layer: Any, graph: Tensor, inputs: _LayerInputs) -> Callable[[], Tensor]:
        """It returns the output, or in training the features' gradient."""
        training = self._job.training
        x = inputs.x.detach().requires_grad_(training)
        arguments = [x, graph]
        if self._has_edge_features:
            arguments.append(x.detach()[graph[1]].flip(1))

        def call() -> Tensor:
            with torch.set_grad_enabled(training):
                output: Tensor = layer(*arguments)
            if not training:
                return output
            return torch.autograd.grad(output, [x, *layer.parameters()], inputs.grad_output)[0]

        return call


def _transposed_csr(inputs: _LayerInputs) -> Tensor:
    sources, targets = inputs.edge_index[0], inputs.edge_index[1]
    nodes = len(inputs.x)
    ones = inputs.x.new_ones(len(sources))
    return Matrix(targets, sources, ones, (nodes, nodes)).csr(torch.int64)


def _new_layer(job: Job) -> Any:
    pyg = require_library("torch_geometric").nn
    width = job.width
    heads = 8 if width % 8 == 0 else 1
    makers = {
        "gcn": lambda: pyg.GCNConv(width, width),
        "gin": lambda: pyg.GINConv(torch.nn.Linear(width, width)),
        "sage": lambda: pyg.SAGEConv(width, width),
        "sage-max": lambda: pyg.SAGEConv(width, width, aggr="max"),
        "gat": lambda: pyg.GATConv(width, width // heads, heads=heads),
        "gatv2": lambda: pyg.GATv2Conv(width, width // heads, heads=heads),
        "transformer": lambda: pyg.TransformerConv(width, width // heads, heads=heads),
        "graphconv": lambda: pyg.GraphConv(width, width),
        "gine": lambda: pyg.GINEConv(torch.nn.Linear(width, width)),
    }
    assert job.layer
    return makers[job.layer]()
