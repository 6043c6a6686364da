"""All that differs between torch releases, and between what stacks have installed."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import warnings
from typing import Any

import torch

from kernelwatch.measure import settings
from kernelwatch.measure.libraries import require_module as require_module
from kernelwatch.measure.record import NoNumber, Outcome, publishable

_OUT_OF_MEMORY = re.compile(
    r"out of memory|not enough memory|can't allocate memory|bad_alloc|ALLOC_FAILED", re.I
)
_UNSUPPORTED = re.compile(r"not implemented for|Could not run '|is not implemented")
_NO_KERNELS = re.compile(
    r"no kernel image is available|invalid device function|ARCH_MISMATCH|NoBinaryForGpu"
)


def preload() -> None:
    """Import once what torch 2 would import in the first backward pass of every case."""
    with contextlib.suppress(ImportError):
        importlib.import_module("torch.fx.experimental.symbolic_shapes")
    for name in os.environ.get(settings.PRELOAD, "").split():
        with contextlib.suppress(Exception):  # the case imports it again, and records the failure
            require_module(name)


def silence_notices() -> None:
    """Some releases print these once in every process, and so for every case."""
    for start in (
        "Sparse CSR tensor support is in beta",
        "Sparse invariant checks are implicitly",
        "CUDA initialization: Found no NVIDIA driver",
    ):
        warnings.filterwarnings("ignore", start)


def require_torch(path: str) -> Any:
    """The attribute of torch at a dotted path, if this release has it."""
    found: Any = torch
    for name in path.split("."):
        if not hasattr(found, name):
            raise NoNumber(Outcome.UNSUPPORTED, f"this release has no torch.{path}")
        found = getattr(found, name)
    return found


def csr_constructor() -> Any:
    """torch 1.9 has it under a private name."""
    return getattr(torch, "_sparse_csr_tensor", None) or require_torch("sparse_csr_tensor")


def require_tunedops(device: torch.device | str, feature: str = "spmm") -> Any:
    """tunedops, if it has the feature at this commit and would not use its fallback."""
    tunedops = require_module("tunedops")
    if not hasattr(tunedops, feature):
        raise NoNumber(Outcome.UNSUPPORTED, f"this commit has no tunedops.{feature}")
    if reason := tunedops.fallback_reason(device):
        raise NoNumber(Outcome.NOT_INSTALLED, f"tunedops has only its fallback: {reason}")
    return tunedops


def gpu_toolkit() -> str:
    hip = getattr(torch.version, "hip", None)
    return f"ROCm {hip}" if hip else str(torch.version.cuda)


def require_kernels_for_gpu() -> None:
    """Binary code runs on later cards of its own major version, and PTX on any later card."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    card = torch.cuda.get_device_capability()
    if built and not any(
        (int(major), int(minor)) <= card and (kind == "compute" or int(major) == card[0])
        for kind, major, minor in built
    ):
        raise _no_kernels(f"compute capability {card[0]}.{card[1]}")


def _no_kernels(detail: str) -> NoNumber:
    return NoNumber(
        Outcome.UNSUPPORTED,
        f"this build of torch {torch.__version__} or of the library has no kernels for the GPU"
        f" ({detail}); a row's `indexes` can name another build",
    )


def allow_tf32(allowed: bool) -> None:
    """Always say which: it was on by default until torch 1.12."""
    if allowed and torch.cuda.get_device_capability() < (8, 0):
        raise NoNumber(Outcome.UNSUPPORTED, "this GPU has no TF32")
    torch.backends.cuda.matmul.allow_tf32 = allowed


def defers_instantiation() -> bool:
    """From torch 2.8 a capture can end without instantiating its graph."""
    return hasattr(require_torch("cuda.CUDAGraph"), "instantiate")


def l2_bytes() -> int:
    # Before torch 2.2 the size is not exposed; no GPU that those releases run on has more.
    return int(getattr(torch.cuda.get_device_properties(0), "L2_cache_size", 96 * 2**20))


def explain(error: BaseException) -> NoNumber:
    """The outcome that an exception stands for; releases word the same failure differently."""
    if isinstance(error, NoNumber):
        return error
    text = str(error).strip()
    reason = publishable(f"{type(error).__name__}: {text}")
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(text):
        return NoNumber(Outcome.OUT_OF_MEMORY, reason)
    if lacking := _NO_KERNELS.search(text):
        return _no_kernels(lacking[0])
    if isinstance(error, NotImplementedError) or _UNSUPPORTED.search(text):
        return NoNumber(Outcome.UNSUPPORTED, reason)
    return NoNumber(Outcome.CRASHED, reason)
