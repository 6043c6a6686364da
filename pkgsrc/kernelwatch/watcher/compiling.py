"""Whether `torch.compile` is tracing the caller. It must get torch's own function to ask."""

from __future__ import annotations

from typing import Callable

import torch


def _never() -> bool:
    """In place of a question that an old release of torch cannot answer."""
    return False


is_compiling: Callable[[], bool] = getattr(getattr(torch, "compiler", None), "is_compiling", _never)
