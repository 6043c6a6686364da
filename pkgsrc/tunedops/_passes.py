"""The operations themselves, outside autograd."""

from __future__ import annotations

from torch import Tensor

from tunedops._dispatch import kernels_for
from tunedops._operands import plain
from tunedops._side import Side


def product(side: Side, values: Tensor | None, dense: Tensor) -> Tensor:
    out, _ = _run(side, values, dense, None, product=True)
    assert out is not None
    return out


def dots(side: Side, left: Tensor, right: Tensor) -> Tensor:
    _, out = _run(side, None, right, left, product=False)
    assert out is not None
    return out


def gradients(
    rows: Side,
    columns: Side,
    values: Tensor | None,
    dense: Tensor | None,
    upstream: Tensor,
    for_dense: bool,
) -> tuple[Tensor | None, Tensor | None]:
    """The values' gradient if `dense` is given, and the dense matrix's if it is asked for."""
    if dense is not None and for_dense and columns.options.get("fused", True):
        # Over the transpose, one gather of an upstream row serves both gradients.
        of_dense, of_values = _run(columns, values, upstream, dense, product=True)
        return of_values, of_dense
    return (
        None if dense is None else dots(rows, upstream, dense),
        product(columns, values, upstream) if for_dense else None,
    )


def distance(a: Tensor, b: Tensor, p: float) -> Tensor:
    """Between the rows of two matrices."""
    if not a.numel():
        return a.new_zeros(a.shape[0])
    a, b = (plain(x if x.stride(1) == 1 else x.contiguous()) for x in (a, b))
    return kernels_for(a.device).distance(a, b, p)


def _run(
    side: Side, values: Tensor | None, gathered: Tensor, own: Tensor | None, *, product: bool
) -> tuple[Tensor | None, Tensor | None]:
    profile, width = side.layout.profile, gathered.shape[1]
    if not profile.entries or not width:
        return (
            gathered.new_zeros((profile.height, width)) if product else None,
            None if own is None else gathered.new_zeros(profile.entries),
        )
    return side.bound(width, gathered.dtype, own is not None)(
        None if values is None else plain(values).contiguous(),
        plain(gathered).contiguous(),
        None if own is None else plain(own).contiguous(),
        product,
    )
