"""The environment variables that steer a measurement."""

from __future__ import annotations

import json
import math
import os
from pathlib import Path

from kernelwatch.errors import UserError
from kernelwatch.measure import hardware

PRESETS = ("quick", "default", "full")  # each includes those before it

_CONDITIONS = (
    "KERNELWATCH_TIMEOUT",
    "KERNELWATCH_MEMORY_GB",
    "SDK_VERSION",
    "CUDA_VISIBLE_DEVICES",
)

# Set by the host for the benchmark processes; not for users.
ONE_SAMPLE = "KERNELWATCH_ONE_SAMPLE"
ABSENT_MODULES = "KERNELWATCH_ABSENT_MODULES"
TUNEDOPS_TREE = "KERNELWATCH_TUNEDOPS_TREE"
SUBJECT = "KERNELWATCH_SUBJECT"  # a package other than tunedops, and its tree
OWN_GRAPHS, OWN_BACKENDS = "KERNELWATCH_OWN_GRAPHS", "KERNELWATCH_OWN_BACKENDS"
PRELOAD = "KERNELWATCH_PRELOAD"  # libraries to import before cases are forked
REQUEST = "KERNELWATCH_REQUEST"  # a file that lists the metrics wanted of the next case
VERIFY = "verify"  # in that list: compare the result with its reference, whatever the metrics


def requested() -> list[str] | None:
    """The metrics that a paired check still needs; None outside one."""
    path = os.environ.get(REQUEST)
    return list(json.loads(Path(path).read_text())) if path else None


def wanted(*metrics: str) -> bool:
    """A case may spare itself the metrics that are not."""
    chosen = requested()
    return chosen is None or any(metric in chosen for metric in metrics)


def preset() -> str:
    name = os.environ.get("KERNELWATCH_PRESET") or "default"
    if name not in PRESETS:
        raise UserError(f"KERNELWATCH_PRESET is {name!r}; choose from {', '.join(PRESETS)}.")
    return name


def threads() -> int:
    for name in ("KERNELWATCH_THREADS", "OMP_NUM_THREADS"):
        if count := _positive(name):
            return math.ceil(count)
    return hardware.usable_cores()


def time_limit() -> float:
    """Seconds for all the metrics of one case."""
    return _positive("KERNELWATCH_TIMEOUT") or (1800 if preset() == "full" else 180)


def memory_limit() -> int:
    """Resident bytes for one case."""
    safe = 0.85 * hardware.available_memory()
    return int(min(safe, (_positive("KERNELWATCH_MEMORY_GB") or math.inf) * 1e9))


def conditions() -> list[str | None]:
    """The user's settings, apart from threads, that can change a case's result."""
    return [os.environ.get(name) for name in _CONDITIONS]


def validate() -> None:
    """Raise now what would otherwise fail every case."""
    for setting in (preset, threads, time_limit, memory_limit):
        setting()


def _positive(name: str) -> float | None:
    text = os.environ.get(name)
    if not text:
        return None
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise UserError(f"{name} must be a positive number, not {text!r}.")
    return value
