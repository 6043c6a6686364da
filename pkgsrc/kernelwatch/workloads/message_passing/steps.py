"""A training step of one of `models.py`, checked against its equations in float64."""

from __future__ import annotations

import importlib
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, ClassVar, Dict, Iterator

import torch
from torch import Tensor, nn

from kernelwatch.measure import compat, metrics
from kernelwatch.measure.libraries import require_library
from kernelwatch.measure.record import NoNumber, Outcome, Reading
from kernelwatch.measure.settings import ON_REQUEST
from kernelwatch.workloads.checked_calls import CheckedCall, CheckedCase
from kernelwatch.workloads.message_passing import models
from kernelwatch.workloads.message_passing.case import METRICS

LIBRARIES = {"PyG": "torch_geometric", "DGL": "dgl", "PyG-tunedops": "torch_geometric"}
_PYG_ONLY_MODELS = ("GraphConv", "GINE", "GATv2", "Transformer")
MODELS = ("GCN", "GraphSAGE", "GAT", *_PYG_ONLY_MODELS)
GRAPHS = {"full-graph": models.full_graph, "sampled-batch": models.sampled_batch}
_LIMIT = 1e-2  # a ReLU whose input rounds across zero changes whole terms of a gradient

Forward = Callable[[Tensor], Tensor]
Weights = Dict[str, Tensor]  # of one layer, under the names that its library gives them


@dataclass(frozen=True)
class StepCase(CheckedCase):
    library: str
    model: str
    graph: str

    metrics: ClassVar[tuple[str, ...]] = METRICS

    @property
    def preset(self) -> str:
        repeats_another = self.graph == "sampled-batch" and self.model != "GraphSAGE"
        is_missing = self.library == "DGL" and self.model in _PYG_ONLY_MODELS
        return ON_REQUEST if repeats_another or is_missing else "default"

    def kernel(self) -> CheckedCall:
        compat.allow_tf32(False)
        library = require_library(LIBRARIES[self.library])
        if self.library == "DGL":
            self._require_dgl()
            importlib.import_module("dgl.nn")
        torch.manual_seed(0)
        layers = GRAPHS[self.graph]()
        x, labels = torch.randn(layers[0][1], 64), torch.randint(8, (layers[1][2],))
        build = models.dgl_model if self.library == "DGL" else models.pyg_model
        model, forward = build(library, self.model, layers, self.device)
        forward = self.improved(model, forward)
        exact = {name: p.detach().double().requires_grad_() for name, p in model.named_parameters()}

        def expected() -> Tensor:
            hops = layers
            if self.library != "DGL":  # both of PyG's layers run on all of the batch
                hops = [(layers[0][0], len(x), len(x))] * 2
            out = self._forward(exact, hops, x.double())
            nn.functional.cross_entropy(out[: len(labels)], labels).backward()
            return _joined([weight.grad for weight in exact.values() if weight.grad is not None])

        placed = (item.to(self.device) for item in (x, labels))
        step = models.training_step(model.to(self.device), forward, *placed)
        # float16 is for its floor of 1e-3, since those ReLUs make the error noisy.
        return CheckedCall(step, expected, _LIMIT, torch.float16, bytes=0, joined=_joined)

    def improved(self, model: nn.Module, forward: Forward) -> Forward:
        if self.library != "PyG-tunedops":
            return forward
        tunedops = models.require_accelerate(self.device)
        _require_every_layer_accelerated(tunedops, model)
        return models.accelerated(tunedops, model, forward, self.graph == "sampled-batch")

    def _require_dgl(self) -> None:
        if self.model in _PYG_ONLY_MODELS:
            raise NoNumber(Outcome.UNSUPPORTED, "this model is measured with PyG alone")
        dgl = require_library("dgl")
        if self.graph == "sampled-batch" and not hasattr(dgl, "create_block"):
            raise NoNumber(Outcome.UNSUPPORTED, "this release has no dgl.create_block")
        try:
            dgl.graph(([0], [0])).to(self.device)
        except dgl.DGLError:
            raise NoNumber(Outcome.NOT_INSTALLED, "this build of DGL has no CUDA kernels") from None

    def _forward(self, exact: Weights, layers: list[tuple[Tensor, int, int]], x: Tensor) -> Tensor:
        layer = {
            "GCN": self._gcn,
            "GraphSAGE": _sage,
            "GAT": _gat,
            "GraphConv": _graph_conv,
            "GINE": _gine,
            "GATv2": _gatv2,
            "Transformer": _transformer,
        }[self.model]
        for number, (edges, _, targets) in enumerate(layers):
            start = f"convs.{number}."
            own = {name[len(start) :]: w for name, w in exact.items() if name.startswith(start)}
            if self.model in ("GCN", "GAT", "GATv2"):
                edges = torch.cat([edges, torch.arange(targets).expand(2, -1)], 1)
            x = layer(own, x.relu() if number else x, edges, targets)
            if self.model == "GAT":
                x = _joined_heads(x, own.get("bias"), average=bool(number))
        return x

    def _gcn(self, weights: Weights, x: Tensor, edges: Tensor, targets: int) -> Tensor:
        """PyG scales both ends by their in-degrees, and DGL a source by its out-degree."""
        if self.library == "DGL":
            h, degrees = x @ weights["weight"], edges[0].bincount()[edges[0]]
        else:
            h, degrees = x @ weights["lin.weight"].t(), edges[1].bincount()[edges[0]]
        scale = (degrees * edges[1].bincount()[edges[1]]).double().rsqrt()
        return _sum(scale[:, None] * h[edges[0]], edges[1], targets) + weights["bias"]


@dataclass(frozen=True)
class CompiledStepCase(StepCase):
    """A side's first process compiles it, and its later ones load the kernels from the disk."""

    metrics = metrics.names(*metrics.COMPILED)

    def improved(self, model: nn.Module, forward: Forward) -> Forward:
        compiled: Forward = compat.compiled(forward, self._cache_folder())
        return compiled

    def _cache_folder(self) -> str:
        cache = Path(tempfile.gettempdir(), f"compiled-{self.device}-{self.model}")
        cache.mkdir(exist_ok=True)
        return str(cache)

    def measure(self) -> Iterator[tuple[str, Reading]]:
        yield from super().measure()
        yield metrics.GRAPH_BREAKS.name, Reading(compat.graph_breaks())


def _require_every_layer_accelerated(tunedops: Any, model: nn.Module) -> None:
    for status in tunedops.accelerated(tunedops.accelerate(model)).values():
        if status.startswith("left"):
            raise NoNumber(Outcome.UNSUPPORTED, f"this commit's layers are {status}")


def _sage(weights: Weights, x: Tensor, edges: Tensor, targets: int) -> Tensor:
    mean = (
        _sum(x[edges[0]], edges[1], targets)
        / edges[1].bincount(minlength=targets).clamp(min=1)[:, None]
    )
    out = mean @ _either(weights, "lin_l.weight", "fc_neigh.weight").t()
    out = out + x[:targets] @ _either(weights, "lin_r.weight", "fc_self.weight").t()
    return out + sum(weight for name, weight in weights.items() if name.endswith("bias"))


def _gat(weights: Weights, x: Tensor, edges: Tensor, targets: int) -> Tensor:
    h = (x @ _either(weights, "lin.weight", "lin_src.weight", "fc.weight").t()).view(len(x), 4, -1)
    source_scores = (h * _either(weights, "att_src", "attn_l")).sum(2)[edges[0]]
    target_scores = (h * _either(weights, "att_dst", "attn_r")).sum(2)[edges[1]]
    return _attended(
        nn.functional.leaky_relu(source_scores + target_scores, 0.2), h, edges, targets
    )


def _attended(scores: Tensor, values: Tensor, edges: Tensor, targets: int) -> Tensor:
    attention = scores.exp() / _sum(scores.exp(), edges[1], targets)[edges[1]]
    return _sum(attention[:, :, None] * values[edges[0]], edges[1], targets)


def _graph_conv(weights: Weights, x: Tensor, edges: Tensor, targets: int) -> Tensor:
    sums = _sum(x[edges[0]], edges[1], targets)
    return _linear(weights, "lin_rel", sums) + _linear(weights, "lin_root", x)


def _gine(weights: Weights, x: Tensor, edges: Tensor, targets: int) -> Tensor:
    messages = (x[edges[0]] + models.edge_features(edges)).relu()
    return _linear(weights, "nn", x + _sum(messages, edges[1], targets))


def _gatv2(weights: Weights, x: Tensor, edges: Tensor, targets: int) -> Tensor:
    left, right = (_linear(weights, name, x).view(len(x), 4, -1) for name in ("lin_l", "lin_r"))
    scores = nn.functional.leaky_relu(left[edges[0]] + right[edges[1]], 0.2) * weights["att"]
    return _attended(scores.sum(2), left, edges, targets).flatten(1) + weights["bias"]


def _transformer(weights: Weights, x: Tensor, edges: Tensor, targets: int) -> Tensor:
    names = ("lin_key", "lin_query", "lin_value")
    keys, queries, values = (_linear(weights, name, x).view(len(x), 4, -1) for name in names)
    scores = (keys[edges[0]] * queries[edges[1]]).sum(2) / keys.shape[2] ** 0.5
    return _attended(scores, values, edges, targets).flatten(1) + _linear(weights, "lin_skip", x)


def _linear(weights: Weights, name: str, x: Tensor) -> Tensor:
    return nn.functional.linear(x, weights[f"{name}.weight"], weights.get(f"{name}.bias"))


def _joined_heads(heads: Tensor, bias: Tensor | None, *, average: bool) -> Tensor:
    """DGL has a bias for each head, and early releases none. PyG has one for their average."""
    if bias is not None:
        heads = heads + bias.view(-1, heads.shape[2])
    return heads.mean(1) if average else heads.flatten(1)


def _sum(messages: Tensor, index: Tensor, targets: int) -> Tensor:
    return messages.new_zeros(targets, *messages.shape[1:]).index_add(0, index, messages)


def _either(weights: Weights, *names: str) -> Tensor:
    return next(weights[name] for name in names if name in weights)


def _joined(gradients: list[Tensor]) -> Tensor:
    return torch.cat([gradient.reshape(-1).cpu() for gradient in gradients])
