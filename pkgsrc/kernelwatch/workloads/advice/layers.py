"""One of PyG's layers on the user's graph: on an edge_index, on CSR, and accelerated."""

from __future__ import annotations

import copy
from typing import Any, Callable, Iterator

import torch
from torch import Tensor

from kernelwatch.measure import accuracy, devices, interleaved, meters
from kernelwatch.measure.libraries import require_library
from kernelwatch.measure.record import NoNumber, Outcome, Reading
from kernelwatch.workloads.advice.case import AdviceCase
from kernelwatch.workloads.dtypes import data
from kernelwatch.workloads.message_passing.models import require_accelerate
from kernelwatch.workloads.spmm.matrix import Matrix

USAGES = {
    "pyg_layer_edge_index": "out = layer(x, edge_index)",
    "pyg_layer_csr": """
from torch_geometric.utils import to_torch_csr_tensor
adj_t = to_torch_csr_tensor(edge_index.flip(0), size=len(x))  # once
out = layer(x, adj_t)""",
    "tunedops_accelerate": """
import tunedops
layer = tunedops.accelerate(layer)  # once, or on the whole model
out = layer(x, edge_index)""",
}
_CHECKED_EDGES = 100_000  # the reference holds several tensors of edges × width, in float64
_LIMITS = {"float64": 1e-10, "float32": 1e-2, "float16": 0.1, "bfloat16": 0.3}


class LayerCase(AdviceCase):
    def measure(self) -> Iterator[tuple[str, Reading]]:
        torch.set_num_threads(self.threads)
        device, (edge_index, x, grad_output) = devices.open_device(self.job.device), self._graph()
        torch.manual_seed(0)
        layer = self._layer().to(x.dtype)
        checks = not interleaved.is_joined()
        if checks:
            yield "error", Reading(self._error(layer, edge_index, x, grad_output))
        calls: list[Callable[[], Tensor]] = []
        operands = [tensor.to(device.name) for tensor in (edge_index, x, grad_output)]
        seconds = device.seconds(lambda: calls.append(self._step_of(layer, *operands)))
        first, later = device.seconds(calls[0]), device.seconds(calls[0])
        if checks:
            given = "edge_index, edge_attr)" if self.job.layer == "gine" else "edge_index)"
            details = {"usage": USAGES[self.backend].replace("x, edge_index)", f"x, {given}")}
            yield "prepare_time", Reading(seconds + max(first - later, 0), details=details)
            yield "one_time", Reading(later)
            yield "memory", meters.peak_memory(device, calls[0])
        yield "time", meters.steady_time(device, calls[0])

    def _graph(self) -> tuple[Tensor, Tensor, Tensor]:
        """Without loops or weights. Two sets of nodes become one, the targets after the sources."""
        matrix, dtype = self.inputs.matrix, data.dtype_of(self.job.dtype)
        first = matrix.shape[0] if matrix.shape[0] != matrix.shape[1] else 0
        edge_index = torch.stack([matrix.rows, matrix.cols + first])
        shape = (first + matrix.shape[1], self.job.width)
        generator = torch.Generator().manual_seed(0)
        x, grad_output = (torch.randn(shape, generator=generator).to(dtype) for _ in range(2))
        return edge_index[:, edge_index[0] != edge_index[1]], x, grad_output

    def _layer(self) -> Any:
        pyg, width = require_library("torch_geometric").nn, self.job.width
        heads = 8 if width % 8 == 0 else 1
        return {
            "gcn": lambda: pyg.GCNConv(width, width),
            "gin": lambda: pyg.GINConv(torch.nn.Linear(width, width)),
            "sage": lambda: pyg.SAGEConv(width, width),
            "sage-max": lambda: pyg.SAGEConv(width, width, aggr="max"),
            "gat": lambda: pyg.GATConv(width, width // heads, heads=heads),
            "gatv2": lambda: pyg.GATv2Conv(width, width // heads, heads=heads),
            "transformer": lambda: pyg.TransformerConv(width, width // heads, heads=heads),
            "graphconv": lambda: pyg.GraphConv(width, width),
            "gine": lambda: pyg.GINEConv(torch.nn.Linear(width, width)),
        }[self.job.layer]()

    def _error(self, layer: Any, edge_index: Tensor, x: Tensor, grad_output: Tensor) -> float:
        some = edge_index[:, :: -(-edge_index.shape[1] // _CHECKED_EDGES) or 1]
        operands = [tensor.to(self.job.device) for tensor in (some, x, grad_output)]
        found = self._step_of(layer, *operands)()
        exact = self._stepper(copy.deepcopy(layer).double(), some, x.double(), grad_output.double())
        error = accuracy.finite_error("the result", found, exact())
        if error.relative > _LIMITS[self.job.dtype]:
            raise NoNumber(Outcome.WRONG, f"the relative error is {error.relative:.2g}")
        return error.relative

    def _step_of(
        self, layer: Any, edge_index: Tensor, x: Tensor, grad_output: Tensor
    ) -> Callable[[], Tensor]:
        layer, graph = copy.deepcopy(layer).to(x.device), edge_index
        if self.backend == "pyg_layer_csr":
            if self.job.layer == "gine":
                raise NoNumber(Outcome.UNSUPPORTED, "GINE's edge features follow an edge_index")
            ones = x.new_ones(edge_index.shape[1])
            graph = Matrix(edge_index[1], edge_index[0], ones, (len(x), len(x))).csr(torch.int64)
        elif self.backend == "tunedops_accelerate":
            require_accelerate(x.device.type).accelerate(layer)
        if self.job.layer == "gcn":
            layer.cached = True
        return self._stepper(layer, graph, x, grad_output)

    def _stepper(
        self, layer: Any, graph: Tensor, x: Tensor, grad_output: Tensor
    ) -> Callable[[], Tensor]:
        """The step returns the output, or in training the features' gradient."""
        training = self.job.training
        x, features = x.detach().requires_grad_(training), []
        if self.job.layer == "gine":
            features.append(x.detach()[graph[1]].flip(1))

        def step() -> Tensor:
            with torch.set_grad_enabled(training):
                out: Tensor = layer(x, graph, *features)
            leaves = [x, *layer.parameters()]
            return torch.autograd.grad(out, leaves, grad_output)[0] if training else out

        return step
