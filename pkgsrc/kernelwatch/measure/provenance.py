"""What this process has really imported and is really running on."""

from __future__ import annotations

import os
import platform
import re
import sys
from functools import lru_cache

import torch

from kernelwatch.measure import cards, compat, libraries, settings

# Raise this when what runs around a case changes enough to move its time. A series marks the step.
_HARNESS = "4"


def collect(*, in_any_case: bool = False, with_blas: bool = True) -> dict[str, str]:
    """With `in_any_case`, it names the code under test even if that has not been imported.

    Asking torch for its BLAS starts the CUDA driver, after which a process cannot be forked.
    """
    found = libraries.imported_versions()
    found.update(
        python=platform.python_version(),
        kernel=".".join(platform.release().split(".")[:2]),
    )
    if with_blas:
        found["blas"] = _blas()
    found.update(threads=str(torch.get_num_threads()), harness=_HARNESS)
    package, _, tree = os.environ.get(settings.SUBJECT, "").partition(" ")
    if "tunedops" in sys.modules or (in_any_case and not package):
        found["tunedops"] = os.environ.get(settings.TUNEDOPS_TREE, "working tree")
    if package in sys.modules or (in_any_case and package):
        found["subject"] = tree
    if torch.cuda.is_initialized():
        found.update(cuda=compat.gpu_toolkit(), gpu=torch.cuda.get_device_name())
        found.update(driver=_driver())
    if label := os.environ.get("SDK_VERSION"):
        found["sdk"] = label
    return found


@lru_cache(maxsize=None)
def _blas() -> str:
    config = torch.__config__.show()
    if mkl := re.search(r"Math Kernel Library Version (\S+)", config):
        return f"MKL {mkl[1]}"
    other = re.search(r"BLAS(?:_INFO)?=(\w+)", config)
    return other[1] if other else "unknown"


@lru_cache(maxsize=None)
def _driver() -> str:
    return cards.query("driver_version") or "unknown"
