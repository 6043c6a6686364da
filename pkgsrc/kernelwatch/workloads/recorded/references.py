"""Some of torch's functions, written with other operators than their own, or in NumPy.

In float64, these functions would run the same template as the call, and repeat its faults. Each is
found by its name, if it takes the call's arguments. `sparse_` stands for `torch.sparse.`, and a
sparse input is dense here.
"""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
import torch
from torch import Tensor


def _places(index: Tensor, dim: int) -> tuple[Tensor, ...]:
    """Those that `gather` reads, as indices for each dimension."""
    places = []
    for axis, size in enumerate(index.shape):
        places.append(torch.arange(size).view(size, *[1] * (index.dim() - axis - 1)))
    places[dim] = index
    return tuple(places)


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return input.movedim(dim, 0)[index.reshape(-1)].movedim(0, dim)


def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return input[_places(index, dim)]


def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    rows = input.movedim(dim, 0).index_put((index,), source.movedim(dim, 0), accumulate=True)
    return rows.movedim(0, dim)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    used = src[tuple(map(slice, index.shape))]
    return input.index_put(_places(index, dim), used, accumulate=True)


def embedding(input: Tensor, weight: Tensor) -> Tensor:
    return weight[input]


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    given = None if weights is None else weights.numpy()
    return torch.from_numpy(np.bincount(input.numpy(), given, minlength))


def unique(input: Tensor) -> Tensor:
    return torch.from_numpy(np.unique(input.numpy()))


def nonzero(input: Tensor) -> Tensor:
    return torch.from_numpy(np.argwhere(input.detach().numpy()))


def argsort(input: Tensor, dim: int = -1, stable: bool = False) -> Tensor:
    return torch.from_numpy(np.argsort(input.detach().numpy(), dim, kind="stable"))


def sort(input: Tensor, dim: int = -1, stable: bool = False) -> tuple[Tensor, Tensor]:
    order = argsort(input, dim)
    return gather(input, dim, order), order


def log_softmax(input: Tensor, dim: int) -> Tensor:
    shifted = input - input.detach().amax(dim, keepdim=True)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


def softmax(input: Tensor, dim: int) -> Tensor:
    powers = (input - input.detach().amax(dim, keepdim=True)).exp()
    return powers / powers.sum(dim, keepdim=True)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    dims = list(range(-len(normalized_shape), 0))
    centred = input - input.mean(dims, keepdim=True)
    out = centred / (centred.square().mean(dims, keepdim=True) + eps).sqrt()
    if weight is not None:
        out = out * weight
    return out if bias is None else out + bias


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    scores = query @ key.transpose(-1, -2) * (query.size(-1) ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        scores = scores.masked_fill(~attn_mask, -float("inf"))
    elif attn_mask is not None:
        scores = scores + attn_mask
    return torch.nn.functional.dropout(softmax(scores, -1), dropout_p) @ value


def sparse_mm(sparse: Tensor, dense: Tensor) -> Tensor:
    return sparse @ dense


def sparse_addmm(mat: Tensor, mat1: Tensor, mat2: Tensor) -> Tensor:
    return mat + mat1 @ mat2


def sparse_sampled_addmm(input: Tensor, mat1: Tensor, mat2: Tensor) -> Tensor:
    return input + (mat1 @ mat2) * (input != 0)


def sparse_sum(input: Tensor, dim: Any = None) -> Tensor:
    return input.sum() if dim is None else input.sum(dim)


def sparse_softmax(input: Tensor, dim: int) -> Tensor:
    powers = input.exp() * (input != 0)
    return powers / powers.sum(dim, keepdim=True).clamp(min=1e-300)


def sparse_mask(input: Tensor, mask: Tensor) -> Tensor:
    return input * (mask != 0)
