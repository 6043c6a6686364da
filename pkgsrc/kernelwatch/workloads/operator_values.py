"""The tensors inside what a user's `Operator` takes and returns, however they are nested."""

from __future__ import annotations

import copy
from typing import Any, Mapping

import torch
from torch import Tensor, nn

_DENSE_ELEMENTS = 2**24
_BUCKETS, _PRIME = 2**20, 1_000_003


def placed(item: Any, device: str, dtype: torch.dtype, *, training: bool, leaves: bool) -> Any:
    """A copy. With `leaves`, dense floating-point tensors ask for their gradients."""

    def place(inner: Any) -> Any:
        return placed(inner, device, dtype, training=training, leaves=leaves)

    if isinstance(item, nn.Module):
        return copy.deepcopy(item).to(device, dtype).train(training)
    if isinstance(item, Tensor):
        floating = item.is_floating_point()
        tensor = item.detach().to(device, dtype if floating else item.dtype, copy=True)
        return tensor.requires_grad_() if leaves and floating and _is_dense(tensor) else tensor
    if _is_sparse_tensor(item):
        value = item.storage.value()
        moved = item.to(device)
        return moved if value is None else moved.set_value(value.to(device, dtype), layout="coo")
    if _is_graph_data(item):
        data = copy.copy(item)
        for store in data.stores:
            for key, value in list(store.items()):
                store[key] = place(value)
        return data
    if isinstance(item, dict):
        return {key: place(value) for key, value in item.items()}
    if type(item) in (list, tuple):
        return type(item)(map(place, item))
    return item


def tensors(item: Any) -> list[Tensor]:
    if isinstance(item, Tensor):
        return [item]
    if isinstance(item, nn.Module):
        return list(item.parameters())
    if _is_sparse_tensor(item):
        return [item.to_torch_sparse_coo_tensor()]
    if _is_graph_data(item):
        item = item.to_dict()
    if isinstance(item, Mapping):
        item = list(item.values())
    found = []
    if isinstance(item, (list, tuple)):
        for value in item:
            found += tensors(value)
    return found


def stored(tensor: Tensor) -> Tensor:
    """All of a dense tensor, and the values of a sparse one."""
    if _is_dense(tensor):
        return tensor
    return tensor.coalesce().values() if tensor.is_sparse else tensor.values()


def joined(outputs: list[Tensor]) -> Tensor:
    """As one vector, which is the same for equal values in any layout."""
    if not outputs:
        raise TypeError("the operator returned no tensor")
    return torch.cat([_flat(tensor.detach()) for tensor in outputs])


def _flat(tensor: Tensor) -> Tensor:
    if _is_dense(tensor):
        return tensor.reshape(-1).double().cpu()
    coo = (tensor if tensor.is_sparse else tensor.to_sparse()).cpu().double().coalesce()
    if coo.numel() <= _DENSE_ELEMENTS:
        return coo.to_dense().reshape(-1)
    # Too large to make dense, so its values are added up by a hash of their positions.
    bucket = torch.zeros(coo._nnz(), dtype=torch.int64)
    for indices in coo.indices():
        bucket = (bucket * _PRIME + indices) % _BUCKETS
    values = coo.values()
    return values.new_zeros(_BUCKETS, *values.shape[1:]).index_add_(0, bucket, values).reshape(-1)


def _is_dense(tensor: Tensor) -> bool:
    return bool(tensor.layout == torch.strided)


def _is_graph_data(item: Any) -> bool:
    """PyG's `Data`, `HeteroData` or `Batch`."""
    return hasattr(type(item), "stores") and hasattr(item, "to_dict")


def _is_sparse_tensor(item: Any) -> bool:
    """torch-sparse's."""
    return hasattr(type(item), "to_torch_sparse_coo_tensor")
