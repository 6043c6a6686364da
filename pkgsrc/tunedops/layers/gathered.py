"""A layer's `x_j` before it is gathered, which notes what `message` does with it."""

from __future__ import annotations

from typing import Any, NoReturn, Union

import torch
from torch import Tensor

from tunedops.backends.operands import FLOATS
from tunedops.operators import calls
from tunedops.operators.reduction import aggregate

Operand = Union[Tensor, float]
# By the name of a function of torch, or of a tensor's method.
STEPS = {
    **dict.fromkeys(("mul", "multiply", "__mul__", "__rmul__"), "mul"),
    **dict.fromkeys(("add", "__add__", "__radd__"), "add"),
    "relu": "relu",
}


class Gathered:
    """It is no tensor. Whatever else is tried on it raises a TypeError or an AttributeError."""

    def __init__(
        self, x: Tensor, node_dim: int, edges: int, steps: tuple[tuple[str, Any], ...] = ()
    ) -> None:
        self._x, self._node_dim, self._edges, self._steps = x, node_dim % x.dim(), edges, steps

    def _then(self, step: str, operand: Operand | None) -> Gathered:
        if step != "relu" and not isinstance(operand, (Tensor, int, float)):
            raise TypeError("no kernel takes two gathered tensors")
        return Gathered(self._x, self._node_dim, self._edges, (*self._steps, (step, operand)))

    def mul(self, other: Operand) -> Gathered:
        return self._then("mul", other)

    def add(self, other: Operand) -> Gathered:
        return self._then("add", other)

    def relu(self) -> Gathered:
        return self._then("relu", None)

    __mul__ = __rmul__ = mul
    __add__ = __radd__ = add

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        step = STEPS.get(function.__name__)
        if step is None or (kwargs and kwargs != {"inplace": False}):
            raise TypeError(f"no kernel takes {function.__name__} of a message")
        if step == "relu":
            return args[0].relu()
        left, right = args
        return left._then(step, right) if isinstance(left, Gathered) else right._then(step, left)

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError("the messages have no values yet")

    __bool__ = __eq__ = __ne__ = _refuse

    def _own_shape(self) -> list[int]:
        shape = list(self._x.shape)
        shape[self._node_dim] = self._edges
        return shape

    @property
    def shape(self) -> torch.Size:
        shape = torch.Size(self._own_shape())
        shapes = [operand.shape for _, operand in self._steps if isinstance(operand, Tensor)]
        return torch.broadcast_shapes(shape, *shapes) if shapes else shape

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return len(self.shape)

    def computed_from(self, x_j: Tensor) -> Tensor:
        """The messages, as PyG would have computed them."""
        out = x_j
        for step, operand in self._steps:
            if step == "relu":
                out = out.relu()
            elif step == "mul":
                out = out * operand
            else:
                out = out + operand
        return out

    def obstacle(self, how: str) -> str:
        """Why no kernel can reduce these messages, if none can."""
        if not self._steps:
            return ""
        features, later_steps = self._parts()
        shape = self._own_shape()
        for step, _ in later_steps:
            if step != "mul":
                return "its message is no `weight * x_j` or `weight * relu(x_j + edge_attr)`"
        for _, weight in later_steps:
            if not self._is_weight(weight, shape):
                return "its messages have a weight for each channel"
        if features is None:
            return ""
        is_matrix = isinstance(features, Tensor) and self._is_operand(features)
        if not is_matrix or list(features.shape) != shape or len(shape) != 2 or self._node_dim:
            return "what its message adds to x_j is no matrix of edges × features"
        return "" if how in ("sum", "mean") else f"there is no kernel for the {how} of a ReLU"

    def _parts(self) -> tuple[Any, tuple[tuple[str, Any], ...]]:
        """What is added before a ReLU, if anything, and the steps after that."""
        steps = self._steps
        if len(steps) >= 2 and steps[0][0] == "add" and steps[1][0] == "relu":
            return steps[0][1], steps[2:]
        return None, steps

    def _is_operand(self, tensor: Tensor) -> bool:
        is_real = tensor.layout == torch.strided and not tensor.is_complex()
        return is_real and tensor.device == self._x.device

    def _has_heads(self) -> bool:
        return self._x.dim() == 3 and self._node_dim == 0

    def _is_weight(self, weight: Operand, shape: list[int]) -> bool:
        """One for all, for each edge, or for each edge and head."""
        if not isinstance(weight, Tensor):
            return True
        if not self._is_operand(weight) or weight.dim() > len(shape):
            return False
        varying = (0, 1) if self._has_heads() else (self._node_dim,)
        for dim, size in enumerate(weight.shape, start=len(shape) - weight.dim()):
            if size != 1 and (dim not in varying or size != shape[dim]):
                return False
        return True

    def reduced(self, graph: calls.AnyGraph, height: int, how: str, flipped: bool) -> Tensor:
        """If there is no obstacle. Autocast does not apply, as it does not to PyG's scatter."""
        x, node_dim = self._x, self._node_dim
        if not self._steps and not node_dim and x.dim() == 2:  # most often
            return aggregate(graph, height, None, x, how, flipped=flipped)
        features, later_steps = self._parts()
        weights = self._product([factor for _, factor in later_steps])
        dtype = x.dtype
        for operand in (features, weights):
            if operand is not None and operand.dim() and operand.dtype in FLOATS:
                dtype = torch.promote_types(dtype, operand.dtype)
        values = None if weights is None else self._values(_cast(weights, dtype))
        features = None if features is None else _cast(features, dtype)

        dense = _cast(x.movedim(node_dim, 0) if node_dim else x, dtype)
        row_shape = dense.shape[1:]
        is_flattened = dense.dim() != 2 and (values is None or values.dim() == 1)
        if is_flattened:
            dense = dense.unsqueeze(-1).flatten(1)
        out = aggregate(graph, height, values, dense, how, features=features, flipped=flipped)
        if is_flattened:
            out = out.view(height, *row_shape)
        return out.movedim(0, node_dim).contiguous() if node_dim else out

    def _product(self, factors: list[Operand]) -> Tensor | None:
        product = None
        for factor in factors:
            if not isinstance(factor, Tensor):
                factor = self._x.new_full((), factor)
            product = factor if product is None else product * factor
        return product

    def _values(self, weights: Tensor) -> Tensor:
        """Of (edges,), or of (edges, heads)."""
        if self._has_heads() and weights.dim() > 1 and weights.shape[-2] != 1:
            return weights.squeeze(-1).expand(self._edges, -1)
        values = weights.reshape(-1)
        return values if values.shape[0] == self._edges else values.expand(self._edges)


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.to(dtype)
