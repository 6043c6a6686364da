"""What the first calls of a user's code give, in brief, to be compared with the other side's."""

from __future__ import annotations

import contextlib
import numbers
import re
import sys
import zlib
from types import FrameType
from typing import Any, Iterator, Mapping
from unittest import mock

import torch

from kernelwatch.measure import compat
from kernelwatch.measure.users_code import lines

_SAMPLED = 256  # elements of a tensor
_MOST_TENSORS, _MOST_DRAWS = 16, 5000
_RANDOM = re.compile(
    r"rand|dropout|bernoulli|normal_?$|uniform|multinomial|poisson|exponential|rrelu|dot_product"
)


def summaries(value: Any) -> list[dict[str, Any]]:
    """Of the numbers, arrays and tensors in it."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [one for item in value[:_MOST_TENSORS] for one in summaries(item)][:_MOST_TENSORS]
    is_array = getattr(getattr(value, "dtype", None), "kind", "O") in "biuf"
    if not (is_array or isinstance(value, (numbers.Real, torch.Tensor))):
        return []
    tensor = torch.as_tensor(value).detach()
    shape, is_coarse = list(tensor.shape), tensor.dtype in (torch.float16, torch.bfloat16)
    if tensor.layout != torch.strided:
        tensor = tensor.coalesce().values() if tensor.is_sparse else tensor.values()
    flat = (tensor.abs() if tensor.is_complex() else tensor).reshape(-1).double()
    finite = flat.isfinite()
    kept = flat.masked_fill(~finite, 0)
    return [
        {
            "shape": shape,
            "coarse": is_coarse,
            "not_finite": int((~finite).sum()),
            "magnitude": float(kept.abs().sum()) / max(len(kept), 1),
            "values": kept[:: len(kept) // _SAMPLED + 1].tolist(),
        }
    ]


@contextlib.contextmanager
def losses() -> Iterator[list[Any]]:
    """Yields a list that gets each tensor whose backward pass is run."""
    found: list[Any] = []
    stock = torch.autograd.backward

    @compat.uncompiled
    def backward(tensors: Any, *arguments: Any, **options: Any) -> Any:
        found.append(tensors.detach() if isinstance(tensors, torch.Tensor) else None)
        return stock(tensors, *arguments, **options)

    with mock.patch.object(torch.autograd, "backward", backward):
        yield found


@contextlib.contextmanager
def draws() -> Iterator[list[tuple[int, str, str]]]:
    """Yields a list that gets, for each random operator, the state that it has left torch's
    generators in, its name, and the user's line.
    """
    found: list[tuple[int, str, str]] = []

    @compat.uncompiled
    def watch(frame: FrameType, event: str, function: Any) -> None:
        name = getattr(function, "__name__", "") if event == "c_return" else ""
        if name and _RANDOM.search(name) and len(found) < _MOST_DRAWS:
            state = _state()
            if state != (found[-1][0] if found else first):
                own = lines.stack(frame)
                found.append((state, name, (own and lines.label(own[-1])) or ""))

    first = _state()
    sys.setprofile(watch)
    try:
        yield found
    finally:
        sys.setprofile(None)


def _state() -> int:
    on_gpu = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
    return zlib.crc32(bytes(torch.cat([torch.get_rng_state(), *on_gpu]).tolist()))
