"""The dimensions that hold padding.

Each is given a length that no other dimension in the step has. So a tensor's shape alone tells
which of its dimensions are padded, whatever made the tensor.
"""

from __future__ import annotations

import sys
from typing import Any, Iterable

import torch
from torch import Tensor

from tunedops.batches.refusal import Author, NotCapturable, author_of_frame, users_line


class PaddedAxis:
    def __init__(
        self,
        is_real: Tensor,
        *,
        is_harmless: bool = True,
        is_positional: bool = True,
        count: Tensor | None = None,
    ) -> None:
        self.is_real = is_real
        # Whether the real rows have the positions that they have in the plain step.
        self.is_positional = is_positional
        # Whether the indices in its padding point only at other padding, so that a kernel which
        # passes messages may take them as they are.
        self.is_harmless = is_harmless
        self._count = count

    @property
    def count(self) -> Tensor:
        if self._count is None:
            self._count = self.is_real.sum()
        return self._count

    def mask(self, like: Tensor, dim: int) -> Tensor:
        """`is_real`, in a shape that broadcasts along this dimension of a tensor."""
        shape = [1] * like.dim()
        shape[dim] = -1
        return self.is_real.view(shape)


class Axes:
    """Those of one run."""

    def __init__(self, other_lengths: Iterable[int]) -> None:
        self._other_lengths = frozenset(other_lengths)
        self._by_length: dict[int, PaddedAxis] = {}

    def __contains__(self, length: int) -> bool:
        return length in self._by_length

    def __getitem__(self, length: int) -> PaddedAxis:
        return self._by_length[length]

    def has_padding(self) -> bool:
        return bool(self._by_length)

    def free_length(self, least: int) -> int:
        while least in self._other_lengths or least in self._by_length:
            least += 1
        return least

    def add(self, axis: PaddedAxis) -> PaddedAxis:
        length = axis.is_real.shape[0]
        if length != self.free_length(length):
            raise NotCapturable(f"its padding cannot be told from its data ({users_line()})")
        self._by_length[length] = axis
        return axis

    def along(self, tensor: Tensor, dim: int) -> PaddedAxis | None:
        return self._by_length.get(tensor.shape[dim]) if tensor.dim() else None

    def padded_dims(self, tensor: Tensor) -> list[int]:
        return [dim for dim, length in enumerate(tensor.shape) if length in self._by_length]

    def are_all_padding(self, positions: Tensor) -> bool:
        """Along one of the axes."""
        for length, axis in self._by_length.items():
            if (positions < length).all() and not axis.is_real[positions].any():
                return True
        return False

    def real_entries(self, tensor: Tensor) -> Tensor | None:
        """A mask that broadcasts to the tensor, or None if it has no padding."""
        real = None
        for dim in self.padded_dims(tensor):
            mask = self._by_length[tensor.shape[dim]].mask(tensor, dim)
            real = mask if real is None else real & mask
        return real

    def with_nan_for_padding(self, tensor: Tensor) -> Tensor:
        """A detached copy. Only floats can hold NaN."""
        is_real = self.real_entries(tensor)
        if is_real is None or not tensor.is_floating_point():
            return tensor.detach().clone()
        return torch.empty_like(tensor).copy_(tensor.detach()).masked_fill_(~is_real, torch.nan)


def _refusing(name: str) -> Any:
    def method(self: int, other: Any) -> Any:
        is_about_emptiness = isinstance(other, int) and other <= 1
        if author_of_frame(sys._getframe(1)) is Author.USER and not is_about_emptiness:
            raise NotCapturable(f"it decides by the size of its batch ({users_line()})")
        return getattr(int, name)(self, other)

    return method


class PaddedLength(int):
    """A length as the step sees it in a trial. A replay could not repeat a decision made by it."""

    __lt__, __le__, __gt__, __ge__, __mod__ = map(
        _refusing, ("__lt__", "__le__", "__gt__", "__ge__", "__mod__")
    )
