"""The kernels for a device: compiled ones, or a fallback that says what it is."""

from __future__ import annotations

import ctypes
import warnings
from functools import lru_cache

import torch

from tunedops._build import Unavailable
from tunedops.backends.cpu import CpuKernels
from tunedops.backends.cuda import CudaKernels
from tunedops.backends.driver import Driver
from tunedops.backends.fallback import Fallback
from tunedops.backends.kernels import Kernels


class FallbackWarning(RuntimeWarning):
    """tunedops is computing correct results slowly, without its compiled kernels."""


def fallback_reason(device: torch.device | str = "cpu") -> str | None:
    """Why the compiled kernels cannot run on this device, or None if they can."""
    kernels = _load((torch.device(device) if isinstance(device, str) else device).type)
    return kernels.reason if isinstance(kernels, Fallback) else None


def kernels_for(device: torch.device) -> Kernels:
    kernels = _load(device.type)
    if isinstance(kernels, Fallback):
        message = f"tunedops uses its slow fallback on {device.type}: {kernels.reason}"
        warnings.warn(message, FallbackWarning, stacklevel=2)
    return kernels


def cpu_library() -> ctypes.CDLL:
    kernels = _load("cpu")
    if not isinstance(kernels, CpuKernels):
        raise RuntimeError(f"this needs tunedops' compiled kernels: {fallback_reason()}")
    return kernels.library


def cuda_driver() -> Driver:
    kernels = _load("cuda")
    if not isinstance(kernels, CudaKernels):
        raise RuntimeError(f"this needs tunedops' compiled kernels: {fallback_reason('cuda')}")
    return kernels.driver


@lru_cache(maxsize=None)
def has_kernels(device: torch.device) -> bool:
    return not isinstance(_load(device.type), Fallback)


@lru_cache(maxsize=None)
def compiled_cuda_kernels() -> CudaKernels | None:
    kernels = _load("cuda")
    return kernels if isinstance(kernels, CudaKernels) else None


@lru_cache(maxsize=None)
def _load(device_type: str) -> Kernels:
    try:
        if device_type == "cpu":
            return CpuKernels()
        if device_type == "cuda":
            return CudaKernels()
    except (Unavailable, OSError) as error:
        return Fallback(str(error))
    return Fallback(f"there are no kernels for {device_type}")
