"""What about the machine makes a timing less sure, and what to do about it."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from kernelwatch.measure import cards
from kernelwatch.results import provenance_diff

_PAUSE, _EVERY = 0.1, 3.0  # seconds
_BUSY_CORES = 0.25


def _ticks() -> tuple[int, int]:
    """Busy and all, on the cores that this process may use. Stolen time counts as busy."""
    ours = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    lines = (line.split() for line in Path("/proc/stat").read_text().splitlines())
    rows = [[int(word) for word in words[1:9]] for words in lines if words[0] in ours]
    total = sum(map(sum, rows))
    return total - sum(row[3] + row[4] for row in rows), total


def busy_cores() -> float:
    before = _ticks()
    time.sleep(_PAUSE)
    busy, total = (now - then for now, then in zip(_ticks(), before, strict=True))
    return len(os.sched_getaffinity(0)) * busy / max(total, 1)


class LoadMonitor:
    """Looks between rings, when none of our own processes is working."""

    def __init__(self, load: Callable[[], float] = busy_cores) -> None:
        self._load = load
        self._loads: list[float] = []
        self._shared = cards.is_shared()  # later, our own processes stay on it between the rings
        self._next = 0.0

    def look(self) -> None:
        if time.monotonic() < self._next:
            return
        self._loads.append(self._load())
        self._next = time.monotonic() + _EVERY

    def warnings(
        self,
        before: dict[str, str],
        after: dict[str, str],
        *,
        axis: str,
        throttled: bool = False,
    ) -> list[str]:
        """`before` and `after` are the provenance of the two sides. The cases themselves tell
        whether the GPU was `throttled`, since that shows only under load.
        """
        found = []
        load = statistics.fmean(self._loads or [0])
        if load > max(_BUSY_CORES, 0.1 * len(os.sched_getaffinity(0))):
            found.append(
                f"The machine was busy: other work took {load:.1f} cores. Stop it, keep to idle"
                " cores with taskset, or raise --budget."
            )
        if throttled:
            found.append(
                "The GPU was throttled by power or heat. Let it cool, or fix a lower clock with"
                " `nvidia-smi --lock-gpu-clocks`."
            )
        if "gpu" in before | after and self._shared:
            found.append(
                "Another process was using the GPU. End it, or choose a free GPU with"
                " CUDA_VISIBLE_DEVICES."
            )
        for key in provenance_diff.conditions(before, after, axis):
            if key == "threads":
                found.append(
                    f"The thread counts differ: {before[key]} before and {after[key]} after. Set"
                    " KERNELWATCH_THREADS to a count that both accept, and look for a call of"
                    " torch.set_num_threads."
                )
            elif key in before and key in after:
                found.append(f"{key} changed too, from {before[key]} to {after[key]}.")
        return found
