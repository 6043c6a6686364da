"""Running, making and copying the layers of `own_layers.py`, checked against their equations."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any, Callable, Sequence

import torch
from torch import Tensor

from kernelwatch.measure import compat, metrics
from kernelwatch.measure.libraries import require_library
from kernelwatch.workloads.around_a_step import equations
from kernelwatch.workloads.around_a_step.checking import checked_call
from kernelwatch.workloads.around_a_step.equations import EDGES, NODES, WIDTH
from kernelwatch.workloads.checked_calls import CheckedCall, CheckedCase

Equation = Callable[..., Tensor]


def _layer_class(name: str) -> Any:
    require_library("torch_geometric")
    from kernelwatch.workloads.around_a_step import own_layers

    return own_layers.CLASSES[name]


def _inputs(nodes: int, edges: int) -> list[Tensor]:
    return [torch.randn(nodes, WIDTH), equations.random_edges(nodes, edges)]


def _in_float64(layer: Any, inputs: Sequence[Tensor]) -> list[Any]:
    """The arguments of the layer's equation."""
    tensors = [one.double() if one.is_floating_point() else one for one in inputs]
    return [copy.deepcopy(layer.linear).cpu().double(), *tensors]


def _training(name: str, equation: Equation, device: str, *edge_attr: Tensor) -> CheckedCall:
    """The call returns the output, and the gradients of the features and of the weights."""
    layer = _layer_class(name)(WIDTH).to(device)
    inputs, grad_output = [*_inputs(NODES, EDGES), *edge_attr], torch.randn(NODES, WIDTH)
    x, *graph = (tensor.detach().to(device) for tensor in inputs)
    leaves, placed_grad_output = [x.requires_grad_(), layer.linear.weight], grad_output.to(device)

    def call() -> tuple[Tensor, ...]:
        out = layer(x, *graph)
        return (out, *torch.autograd.grad(out, leaves, placed_grad_output))

    def expected() -> tuple[Tensor, ...]:
        linear, exact_x, *exact_graph = _in_float64(layer, inputs)
        out = equation(linear, exact_x.requires_grad_(), *exact_graph)
        return (out, *torch.autograd.grad(out, [exact_x, linear.weight], grad_output.double()))

    return checked_call(call, expected)


def _on_a_tiny_graph(device: str) -> CheckedCall:
    """Only the overhead of `propagate` counts here."""
    layer, inputs = _layer_class("MyGCNConv")(WIDTH).to(device), _inputs(100, 400)
    placed = [tensor.to(device) for tensor in inputs]
    return checked_call(lambda: layer(*placed), lambda: equations.gcn(*_in_float64(layer, inputs)))


def _making(*, by_copying: bool) -> CheckedCall:
    """The new layer must compute its equation, whatever its weights are."""
    layer_class, inputs = _layer_class("MyGCNConv"), _inputs(100, 400)
    original = layer_class(WIDTH)

    def call() -> Any:
        return copy.deepcopy(original) if by_copying else layer_class(WIDTH)

    def output(layer: Any) -> Any:
        if not by_copying:
            layer.load_state_dict(original.state_dict())
        return layer(*inputs)

    return checked_call(call, lambda: equations.gcn(*_in_float64(original, inputs)), output)


CALLS: dict[str, Callable[[str], CheckedCall]] = {
    "my_gcn_conv(x, edge_index).backward(grad)": lambda device: _training(
        "MyGCNConv", equations.gcn, device
    ),
    "my_gine_conv(x, edge_index, edge_attr).backward(grad)": lambda device: _training(
        "MyGINEConv", equations.gine, device, torch.randn(EDGES, WIDTH)
    ),
    "my_max_conv(x, edge_index).backward(grad)": lambda device: _training(
        "MyMaxConv", equations.largest_difference, device
    ),
    "my_attention_conv(x, edge_index).backward(grad)": lambda device: _training(
        "MyAttentionConv", equations.attention, device
    ),
    "my_gcn_conv(tiny.x, tiny.edge_index)": _on_a_tiny_graph,
    "MyGCNConv(32)": lambda device: _making(by_copying=False),
    "copy.deepcopy(my_gcn_conv)": lambda device: _making(by_copying=True),
}
_WITHOUT_A_DEVICE = ("MyGCNConv(32)", "copy.deepcopy(my_gcn_conv)")


@dataclass(frozen=True)
class OwnLayerCase(CheckedCase):
    call: str

    metrics = metrics.names(*metrics.STEADY)

    @property
    def preset(self) -> str | None:
        return None if self.call in _WITHOUT_A_DEVICE and self.device == "cuda" else "default"

    def kernel(self) -> CheckedCall:
        compat.allow_tf32(False)
        torch.manual_seed(0)
        return CALLS[self.call](self.device)
