"""What a backend's `prepare` returns. It is exported, so this module does not import torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Callable

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Prepared:
    multiply: Callable[[Tensor], Tensor]  # Y to A @ Y
    leaf: Tensor  # receives the gradient of A's values
    in_edge_order: bool = False  # the leaf follows the caller's edges, not the coalesced entries
