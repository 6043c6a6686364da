"""The environment variables that steer a measurement."""

from __future__ import annotations

import math
import os

from kernelwatch.errors import UserError
from kernelwatch.measure import hardware

PRESETS = ("quick", "default", "full")  # each includes those before it
ON_REQUEST = "on request"  # in place of a preset: in `full`, and in `default` where -b selects it
RARE_COLLECTIONS = 50_000  # new objects between two; Python's usual 700 slow torch's import

_CONDITIONS = (
    "KERNELWATCH_TIMEOUT",
    "KERNELWATCH_MEMORY_GB",
    "KERNELWATCH_PAIRS",
    "KERNELWATCH_BASELINE_PYTHON",
    "SDK_VERSION",
    "CUDA_VISIBLE_DEVICES",
)

# Set by the host for the benchmark processes; not for users.
ONE_SAMPLE = "KERNELWATCH_ONE_SAMPLE"
ABSENT_MODULES = "KERNELWATCH_ABSENT_MODULES"
TUNEDOPS_TREE = "KERNELWATCH_TUNEDOPS_TREE"
SUBJECT = "KERNELWATCH_SUBJECT"  # a package other than tunedops, and its tree
OWN_GRAPHS, OWN_BACKENDS = "KERNELWATCH_OWN_GRAPHS", "KERNELWATCH_OWN_BACKENDS"
MEMRAY = "KERNELWATCH_MEMRAY"  # a folder with memray, for this interpreter
WATCHED = "KERNELWATCH_WATCHED"  # further modules whose versions are recorded


def pairs() -> int | None:
    """A fixed number of rounds for each time, in place of as many as it needs."""
    count = _positive("KERNELWATCH_PAIRS")
    if count is not None and (count < 2 or count % 1):
        raise UserError(f"KERNELWATCH_PAIRS must be a whole number from 2 on, not {count:g}.")
    return None if count is None else int(count)


def patience() -> float:
    """Seconds for which a timing waits for other work on the machine to pause."""
    text = os.environ.get("KERNELWATCH_PATIENCE") or "8"
    seconds = _number_or_nan(text)
    if not 0 <= seconds < math.inf:
        raise UserError(
            f"KERNELWATCH_PATIENCE must be a number of seconds from 0 on, not {text!r}."
        )
    return seconds


def preset() -> str:
    name = os.environ.get("KERNELWATCH_PRESET") or "default"
    if name not in PRESETS:
        raise UserError(f"KERNELWATCH_PRESET is {name!r}; choose from {', '.join(PRESETS)}.")
    return name


def threads() -> int:
    """OpenMP's variable may list a count for each level of nesting, the outermost first."""
    count = _positive("KERNELWATCH_THREADS") or _positive("OMP_NUM_THREADS", may_be_list=True)
    return math.ceil(count) if count else hardware.usable_cores()


def time_limit(usual: float = 180) -> float:
    """Seconds for all the metrics of one case."""
    if chosen := _positive("KERNELWATCH_TIMEOUT"):
        return chosen
    return 1800 if preset() == "full" else usual


def memory_limit() -> int:
    """Resident bytes for one case."""
    safe = 0.85 * hardware.available_memory()
    return int(min(safe, (_positive("KERNELWATCH_MEMORY_GB") or math.inf) * 1e9))


def conditions() -> list[str | None]:
    """The user's settings, apart from threads, that can change a case's result."""
    return [os.environ.get(name) for name in _CONDITIONS]


def validate() -> None:
    """Raise now what would otherwise fail every case."""
    for setting in (preset, threads, pairs, patience, time_limit, memory_limit):
        setting()


def _positive(name: str, *, may_be_list: bool = False) -> float | None:
    text = os.environ.get(name)
    if not text:
        return None
    value = _number_or_nan(text.partition(",")[0] if may_be_list else text)
    if not 0 < value < math.inf:
        raise UserError(f"{name} must be a positive number, not {text!r}.")
    return value


def _number_or_nan(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
