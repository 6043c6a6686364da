"""Which points share a ring, and which stacks are on the disk meanwhile."""

from __future__ import annotations

import math
import shutil
from collections.abc import Callable, Iterator, Sequence

from kernelwatch.environments import stacks
from kernelwatch.environments.stacks import Stack
from kernelwatch.measure import hardware
from kernelwatch.system import commands

_MOST_POINTS = 6
_BYTES_A_POINT = 1.5e9  # of memory, for its workers
_SPARE_GB = 1


def sizes(count: int, most: int) -> list[int]:
    """As even as can be. Each ring repeats the last point of the one before."""
    if most < 2:
        return [1] * count
    rings = max(math.ceil((count - 1) / (most - 1)), 1)
    small, larger = divmod(count - 1, rings)
    return [small + 1 + (at < larger) for at in range(rings)]


def of(
    points: Sequence[str],
    stack_of: Callable[[str], Stack | None],
    kept: Stack | None,
    free_gb: Callable[[], float] | None = None,
) -> Iterator[list[str]]:
    """The caller makes a ring's stacks. Those that it has made are removed when room is needed."""
    free = free_gb or _free_gb
    had = {stack.folder for point in points if (stack := stack_of(point)) and stack.ready}
    had |= {kept.folder} if kept else set()
    most = max(min(_MOST_POINTS, int(hardware.available_memory() / _BYTES_A_POINT) - 1), 1)
    done = at = 0
    while done < len(points):
        made = {
            s.folder: s
            for p in points[:done]
            if (s := stack_of(p)) and s.folder not in had and s.ready
        }
        for size in range(sizes(len(points) - at, most)[0], 0, -1):
            ring = list(points[at : at + size])
            needed = {stack.folder: stack for stack in filter(None, [kept, *map(stack_of, ring)])}
            spare = [stack for folder, stack in made.items() if folder not in needed]
            lacking = sum(s.release.disk_gb for s in needed.values() if not s.ready) + _SPARE_GB
            if lacking <= free() + sum(stack.release.disk_gb for stack in spare):
                break
        if at + len(ring) <= done:  # not even two fit, so the baseline alone connects them
            at = done
            continue
        while spare and lacking > free():
            commands.announce(f"removing the stack {spare[0].release.stack_name}, for room")
            stacks.remove(spare.pop(0).folder)
            stacks.drop_downloads()
        yield ring
        done = at + len(ring)
        at = done - (len(ring) > 1)


def _free_gb() -> float:
    stacks.stacks_dir().mkdir(parents=True, exist_ok=True)
    return shutil.disk_usage(stacks.stacks_dir()).free / 1e9
