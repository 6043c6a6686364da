"""Which points share a ring, and which stacks are on the disk meanwhile."""

from __future__ import annotations

import math
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence

from kernelwatch.environments import stacks
from kernelwatch.environments.stacks import Stack
from kernelwatch.measure import hardware
from kernelwatch.system import commands

_MOST_POINTS = 6
_BYTES_A_POINT = 1.5e9  # of memory, for its workers
_SPARE_GB = 1

Stacks = Iterable[Stack | None]


def sizes(count: int, most: int) -> list[int]:
    """As even as can be. Each ring repeats the last point of the one before."""
    if most < 2:
        return [1] * count
    rings = max(math.ceil((count - 1) / (most - 1)), 1)
    small, larger = divmod(count - 1, rings)
    return [small + 1 + (at < larger) for at in range(rings)]


class Room:
    """For the stacks that a command makes. It never removes the kept one, or any from before."""

    def __init__(
        self, planned: Stacks, kept: Stack | None, free_gb: Callable[[], float] | None = None
    ) -> None:
        self._kept, self._free = kept, free_gb or _free_gb
        self._own = {stack.folder: stack for stack in filter(None, planned) if not stack.ready}

    def holds(self, needed: Stacks) -> bool:
        lacking, spare = self._lacking_and_spare(needed)
        return lacking <= self._free() + sum(stack.release.disk_gb for stack in spare)

    def clear_for(self, needed: Stacks) -> None:
        lacking, spare = self._lacking_and_spare(needed)
        while spare and lacking > self._free():
            commands.announce(f"removing the stack {spare[0].release.stack_name}, for room")
            stacks.remove(spare.pop(0).folder)
            stacks.drop_downloads()

    def _lacking_and_spare(self, needed: Stacks) -> tuple[float, list[Stack]]:
        wanted = {stack.folder: stack for stack in filter(None, [self._kept, *needed])}
        lacking = sum(stack.release.disk_gb for stack in wanted.values() if not stack.ready)
        spare = [s for folder, s in self._own.items() if s.ready and folder not in wanted]
        return lacking + _SPARE_GB, spare


def rings_of_points(
    points: Sequence[str],
    stack_of: Callable[[str], Stack | None],
    kept: Stack | None,
    free_gb: Callable[[], float] | None = None,
) -> Iterator[list[str]]:
    """The caller makes a ring's stacks. Those that it has made are removed when room is needed."""
    room = Room(map(stack_of, points), kept, free_gb)
    most = max(min(_MOST_POINTS, int(hardware.available_memory() / _BYTES_A_POINT) - 1), 1)
    done = at = 0
    while done < len(points):
        for size in range(sizes(len(points) - at, most)[0], 0, -1):
            ring = list(points[at : at + size])
            if room.holds(map(stack_of, ring)):
                break
        if at + len(ring) <= done:  # not even two fit, so the baseline alone connects them
            at = done
            continue
        room.clear_for(map(stack_of, ring))
        yield ring
        done = at + len(ring)
        at = done - (len(ring) > 1)


def _free_gb() -> float:
    stacks.stacks_dir().mkdir(parents=True, exist_ok=True)
    return shutil.disk_usage(stacks.stacks_dir()).free / 1e9
