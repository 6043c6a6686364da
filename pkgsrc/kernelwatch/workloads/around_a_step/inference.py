"""Models after `eval()`, in each of torch's modes of gradients, checked against their equations.

Each model has dropout, so a result is wrong unless that has been switched off.
"""

from __future__ import annotations

import copy
import inspect
from dataclasses import dataclass
from typing import Any, Callable

import torch
from torch import Tensor, nn

from kernelwatch.measure import compat, metrics
from kernelwatch.measure.libraries import require_library
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.workloads.around_a_step import equations
from kernelwatch.workloads.around_a_step.checking import checked_call
from kernelwatch.workloads.around_a_step.equations import EDGES, NODES, WIDTH
from kernelwatch.workloads.checked_calls import CheckedCall, CheckedCase

_HEADS = 4


@dataclass(frozen=True)
class _ModelWithInputs:
    model: nn.Module
    inputs: list[Tensor]
    equation: Callable[..., Tensor]  # takes the model and the inputs, in float64


def _mlp() -> _ModelWithInputs:
    norm: Any = nn.BatchNorm1d(64)
    norm.running_mean.normal_()
    norm.running_var.uniform_(0.5, 1.5)
    model = nn.Sequential(nn.Linear(WIDTH, 64), norm, nn.ReLU(), nn.Dropout(), nn.Linear(64, 8))
    return _ModelWithInputs(model, [torch.randn(NODES, WIDTH)], _mlp_equation)


def _mlp_equation(model: Any, x: Tensor) -> Tensor:
    first, norm, _, _, last = model
    hidden = (first(x) - norm.running_mean) / (norm.running_var + norm.eps).sqrt()
    out: Tensor = last(hidden.relu())
    return out


def _gcn() -> _ModelWithInputs:
    pyg = require_library("torch_geometric")
    model = pyg.nn.GCN(WIDTH, WIDTH, num_layers=2, out_channels=8, dropout=0.5)
    inputs = [torch.randn(NODES, WIDTH), equations.random_edges(NODES, EDGES)]
    return _ModelWithInputs(model, inputs, _gcn_equation)


def _gcn_equation(model: Any, x: Tensor, edge_index: Tensor) -> Tensor:
    first, last = model.convs
    hidden = equations.gcn(first.lin, x, edge_index) + first.bias
    out: Tensor = equations.gcn(last.lin, hidden.relu(), edge_index) + last.bias
    return out


def _transformer_layer() -> _ModelWithInputs:
    """Without gradients, torch runs it by a fused path, for which it must be `batch_first`."""
    if "batch_first" not in inspect.signature(nn.TransformerEncoderLayer).parameters:
        raise NoNumber(Outcome.UNSUPPORTED, "this release's layer has no batch_first")
    model = nn.TransformerEncoderLayer(64, _HEADS, 128, batch_first=True)
    return _ModelWithInputs(model, [torch.randn(8, 64, 64)], _transformer_equation)


def _transformer_equation(model: Any, x: Tensor) -> Tensor:
    attention = model.self_attn
    projected = x @ attention.in_proj_weight.t() + attention.in_proj_bias
    queries, keys, values = projected.view(*x.shape[:2], 3, _HEADS, -1).permute(2, 0, 3, 1, 4)
    weights = (queries @ keys.transpose(2, 3) / keys.shape[3] ** 0.5).softmax(3)
    attended = (weights @ values).transpose(1, 2).flatten(2)
    hidden = model.norm1(x + attention.out_proj(attended))
    out: Tensor = model.norm2(hidden + model.linear2(model.linear1(hidden).relu()))
    return out


MODELS = {"MLP": _mlp, "GCN": _gcn, "TransformerEncoderLayer": _transformer_layer}
MODES: dict[str, Callable[[], Any]] = {
    "torch.no_grad()": lambda: torch.no_grad(),
    "torch.inference_mode()": lambda: compat.require_torch("inference_mode")(),
    "torch.enable_grad()": lambda: torch.enable_grad(),  # as after `eval()` alone
}


@dataclass(frozen=True)
class InferenceCase(CheckedCase):
    model: str
    mode: str

    metrics = metrics.names(*metrics.STEADY)
    preset = "default"

    def kernel(self) -> CheckedCall:
        compat.allow_tf32(False)
        torch.manual_seed(0)
        built, enter_mode = MODELS[self.model](), MODES[self.mode]
        model = built.model.to(self.device).eval()
        placed = [tensor.to(self.device) for tensor in built.inputs]

        def call() -> Any:
            with enter_mode():
                return model(*placed)

        def expected() -> Tensor:
            exact = [one.double() if one.is_floating_point() else one for one in built.inputs]
            return built.equation(copy.deepcopy(model).cpu().double(), *exact)

        return checked_call(call, expected)
