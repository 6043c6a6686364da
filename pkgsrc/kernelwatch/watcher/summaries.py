"""A tensor in a few numbers, from which its distance to another side's can be told."""

from __future__ import annotations

import functools
import numbers
from typing import Any, Iterator, Mapping

import torch

from kernelwatch.watcher.messages import Precision, TensorSummary

_BUCKETS = 64
_CHUNK = 2**16  # elements at a time, so that the peak memory stays the user's own
_GPU_CHUNK = 2**20
MOST_ITEMS = 16  # of a list or a dictionary
PRECISIONS = {
    torch.float64: Precision.FLOAT64,
    torch.float32: Precision.FLOAT32,
    torch.float16: Precision.FLOAT16,
    torch.bfloat16: Precision.BFLOAT16,
}


def tensors_in(value: Any, path: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Its numbers, arrays and tensors, each with the indices that lead to it, as `['logits']`."""
    if isinstance(value, Mapping):
        for key in list(value)[:MOST_ITEMS]:
            yield from tensors_in(value[key], f"{path}[{key!r}]")
    elif isinstance(value, (list, tuple)):
        for index, item in enumerate(value[:MOST_ITEMS]):
            yield from tensors_in(item, f"{path}[{index}]")
    elif isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, numbers.Real):
        yield path, torch.tensor(float(value), dtype=torch.float64, device="cpu")
    elif hasattr(type(value), "__array_interface__") and _holds_numbers(value):
        yield path, torch.as_tensor(value.copy(), device="cpu")


def _holds_numbers(array: Any) -> bool:
    return getattr(getattr(array, "dtype", None), "kind", "O") in "biuf"


def summarise(tensor: torch.Tensor) -> TensorSummary:
    """The sketch adds the elements into a few buckets, with signs that look random. Every element
    counts in it, so a gradient with few entries other than zero is compared as well as any.
    """
    values = tensor.detach()
    if values.layout != torch.strided:
        values = values.coalesce().values() if values.is_sparse else values.values()
    if values.is_complex():
        values = torch.view_as_real(values.clone())
    flat = values.reshape(-1)
    size = _GPU_CHUNK if flat.is_cuda else _CHUNK
    signs = _signs(size).to(flat.device)
    sketch = signs.new_zeros(_BUCKETS, dtype=torch.float64)
    not_finite = signs.new_zeros((), dtype=torch.int64)
    for chunk in flat.split(size):
        signed = chunk.double() * signs[: len(chunk)]
        is_bad = ~torch.isfinite(signed)
        not_finite += is_bad.sum()
        padded = torch.nn.functional.pad(signed.masked_fill(is_bad, 0), (0, -len(chunk) % _BUCKETS))
        sketch += padded.view(-1, _BUCKETS).sum(0)
    return TensorSummary(tuple(tensor.shape), int(not_finite), tuple(sketch[: len(flat)].tolist()))


@functools.lru_cache(maxsize=None)
def _signs(count: int) -> torch.Tensor:
    """By arithmetic, which every release does alike, and which leaves the generators alone."""
    mixed = torch.arange(count, device="cpu") * 2_654_435_761 % 2_147_483_647
    signs = 1 - 2 * (mixed * mixed % 2_147_483_647 % 2)
    signs[:_BUCKETS] = 1
    return signs.to(torch.int8)
