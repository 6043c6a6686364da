"""Inputs that are slow to make, kept for a side's later processes."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import Callable

import numpy as np

from kernelwatch.measure.serving import host


def made_once(name: str, make: Callable[[], np.ndarray]) -> np.ndarray:
    """The engine gives each side a temporary folder of its own, and removes it."""
    if not host.connection:
        return make()
    path = Path(tempfile.gettempdir(), f"{name}.npy")
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}.npy")  # on a GPU, rivals set up side by side
        np.save(partial, make())
        partial.replace(path)
    array: np.ndarray = np.load(path)
    return array
