"""The operators as `torch.compile` sees them, from torch 2.4. Eager calls take a shorter path."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor

from tunedops import _handles, _passes
from tunedops._plan import Plan

SUPPORTED = hasattr(getattr(torch, "library", None), "custom_op")


is_compiling: Callable[[], bool] = torch.compiler.is_compiling if SUPPORTED else bool


def is_compiling_for(device: torch.device) -> bool:
    """Whether this is being compiled for a device that has the rowwise kernels."""
    is_nvidia = device.type == "cuda" and torch.version.cuda is not None
    return is_compiling() and (device.type == "cpu" or is_nvidia)


def handle_of(plan: Plan) -> Tensor:
    # Some releases of dynamo, such as 2.11's, take `is_exporting()` for true in every compile.
    if getattr(torch.compiler, "_is_exporting_flag", False):
        raise RuntimeError(_handles.NOT_SAVED)
    return plan._handle


def product(plan: Plan, values: Tensor | None, dense: Tensor) -> Tensor:
    out: Tensor = torch.ops.tunedops.product(handle_of(plan), plan.shape[0], values, dense)
    return out


def distance(a: Tensor, b: Tensor, p: float) -> Tensor:
    out: Tensor = torch.ops.tunedops.distance(a, b, p)
    return out


def _product(handle: Tensor, height: int, values: Tensor | None, dense: Tensor) -> Tensor:
    return _passes.product(_handles.redeem(handle)[0], values, dense)


def _gradients(
    handle: Tensor,
    values: Tensor | None,
    dense: Tensor,
    grad_output: Tensor,
    for_values: bool,
    for_dense: bool,
) -> tuple[Tensor, ...]:
    """An operator cannot return None, so an unwanted gradient is empty."""
    rows, columns = _handles.redeem(handle)
    found = _passes.gradients(
        rows, columns, values, dense if for_values else None, grad_output, for_dense
    )
    return tuple(dense.new_empty(0) if gradient is None else gradient for gradient in found)


def _gradient_shapes(
    handle: Tensor,
    values: Tensor,
    dense: Tensor,
    grad_output: Tensor,
    for_values: bool,
    for_dense: bool,
) -> tuple[Tensor, Tensor]:
    return (
        dense.new_empty(values.shape if for_values else 0),
        dense.new_empty(dense.shape if for_dense else 0),
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    handle, _, values, dense = inputs
    ctx.save_for_backward(handle, values, dense)


def _backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    for_values, for_dense = ctx.needs_input_grad[2:]
    found = torch.ops.tunedops.gradients(*ctx.saved_tensors, grad_output, for_values, for_dense)
    return None, None, found[0] if for_values else None, found[1] if for_dense else None


def define(name: str, function: Any, schema: str) -> Any:
    return torch.library.custom_op(f"tunedops::{name}", function, mutates_args=(), schema=schema)


if SUPPORTED:
    _operator = define(
        "product",
        _product,
        "(Tensor handle, SymInt height, Tensor? values, Tensor dense) -> Tensor",
    )
    _operator.register_fake(lambda _, height, __, dense: dense.new_empty(height, dense.shape[1]))
    _operator.register_autograd(_backward, setup_context=_save)
    define(
        "gradients",
        _gradients,
        "(Tensor handle, Tensor? values, Tensor dense, Tensor grad_output, bool for_values,"
        " bool for_dense) -> (Tensor, Tensor)",
    ).register_fake(_gradient_shapes)
    define("distance", _passes.distance, "(Tensor a, Tensor b, float p) -> Tensor").register_fake(
        lambda a, b, p: a.new_empty(a.shape[0])
    )
