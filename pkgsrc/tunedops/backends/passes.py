"""The operations themselves, outside autograd."""

from __future__ import annotations

from torch import Tensor

from tunedops.backends.dispatch import compiled_cuda_kernels, kernels_for
from tunedops.backends.operands import is_negated, plain
from tunedops.graphs.direction import Direction


def product(direction: Direction, values: Tensor | None, dense: Tensor) -> Tensor:
    out, _ = _run(direction, values, dense, None, product=True)
    assert out is not None
    return out


def sddmm(direction: Direction, left: Tensor, right: Tensor) -> Tensor:
    _, out = _run(direction, None, right, left, product=False)
    assert out is not None
    return out


def gradients(
    rows: Direction,
    columns: Direction,
    values: Tensor | None,
    dense: Tensor | None,
    grad_output: Tensor,
    for_dense: bool,
) -> tuple[Tensor | None, Tensor | None]:
    """The values' gradient if `dense` is given, and the dense matrix's if it is asked for."""
    if dense is not None and for_dense and columns.options.get("fused", True):
        # Over the transpose, one gather of a row of grad_output serves both gradients.
        of_dense, of_values = _run(columns, values, grad_output, dense, product=True)
        return of_values, of_dense
    return (
        None if dense is None else sddmm(rows, grad_output, dense),
        product(columns, values, grad_output) if for_dense else None,
    )


def distance(a: Tensor, b: Tensor, p: float) -> Tensor:
    """Between two vectors, or the rows of two matrices."""
    if not a.numel():
        return a.new_zeros(a.shape[:-1])
    if a.stride(-1) != 1 or b.stride(-1) != 1 or is_negated(a) or is_negated(b):
        a, b = _with_contiguous_rows(a), _with_contiguous_rows(b)
    if a.is_cuda and (kernels := compiled_cuda_kernels()):
        return kernels.distance(a, b, p)
    if a.dim() == 1:
        return kernels_for(a.device).distance(a[None], b[None], p).reshape(())
    return kernels_for(a.device).distance(a, b, p)


def _with_contiguous_rows(tensor: Tensor) -> Tensor:
    return plain(tensor if tensor.stride(-1) == 1 else tensor.contiguous())


def _run(
    direction: Direction,
    values: Tensor | None,
    gathered: Tensor,
    own: Tensor | None,
    *,
    product: bool,
) -> tuple[Tensor | None, Tensor | None]:
    width = gathered.size(1)
    key = (width, gathered.dtype, own is not None)
    if (bound := direction.passes.get(key)) is None:
        profile = direction.layout.profile
        if not profile.nnz or not width:
            return (
                gathered.new_zeros((profile.height, width)) if product else None,
                None if own is None else gathered.new_zeros(profile.nnz),
            )
        bound = direction.bound(*key)
    if values is not None and (is_negated(values) or not values.is_contiguous()):
        values = plain(values).contiguous()
    if is_negated(gathered) or not gathered.is_contiguous():
        gathered = plain(gathered).contiguous()
    if own is not None and (is_negated(own) or not own.is_contiguous()):
        own = plain(own).contiguous()
    return bound(values, gathered, own, product)
