"""Divides a long range of points among rings, so that their stacks fit the disk.

Each release has a stack of several gigabytes, and each point of a ring has workers in memory. So
`asv run` measures a few points at a time. Each ring repeats the last point of the one before, so
that every two neighbours have taken turns with each other.
"""

from __future__ import annotations

import itertools
import math
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence

from kernelwatch.environments import stacks
from kernelwatch.environments.stacks import Stack
from kernelwatch.measure import hardware
from kernelwatch.system import commands

_MOST_POINTS = 6
_MOST_SCREENED_POINTS = 9  # their turns are short, so more of them still lie close together
_BYTES_A_POINT = 1.5e9  # of memory, for its workers
_SPARE_GB = 1  # of the disk, which stays free

Stacks = Iterable[Stack | None]  # None for a point that needs no stack


class Room:
    """The disk's room for the stacks that one command makes.

    It may remove those of the `planned` stacks that are not there yet, once the command has made
    and used them. It never removes the `kept` one, or any that was there before.
    """

    def __init__(
        self, planned: Stacks, kept: Stack | None, free_gb: Callable[[], float] | None = None
    ) -> None:
        self._kept = kept
        self._free_gb = free_gb or _free_gb
        self._own = [stack for stack in _distinct(planned) if not stack.ready]

    def could_hold(self, needed: Stacks) -> bool:
        wanted = _distinct([self._kept, *needed])
        removable_gb = sum(stack.release.disk_gb for stack in self._removable(wanted))
        return _lacking_gb(wanted) <= self._free_gb() + removable_gb

    def clear_for(self, needed: Stacks) -> None:
        """Remove as few stacks as it takes, the earliest first."""
        wanted = _distinct([self._kept, *needed])
        for stack in self._removable(wanted):
            if _lacking_gb(wanted) <= self._free_gb():
                return
            commands.announce(
                f"removing the environment of {stack.release.stack_name}, to make room on the disk"
            )
            stacks.remove(stack.folder)
            stacks.drop_downloads()

    def _removable(self, wanted: Sequence[Stack]) -> list[Stack]:
        folders = {stack.folder for stack in wanted}
        return [stack for stack in self._own if stack.ready and stack.folder not in folders]


def rings_of_points(
    points: Sequence[str],
    stack_for: Callable[[str], Stack | None],
    kept: Stack | None,
    free_gb: Callable[[], float] | None = None,
    *,
    is_all_screened: bool = False,
) -> Iterator[list[str]]:
    """The caller makes a ring's stacks before it asks for the next ring, which may remove them."""
    room = Room(map(stack_for, points), kept, free_gb)
    most = min(_MOST_SCREENED_POINTS if is_all_screened else _MOST_POINTS, _points_in_memory())
    done = 0  # the points before this one have been in a ring
    start = 0  # of the next ring
    while done < len(points):
        ring = list(points[start : start + _even_ring_size(len(points) - start, most)])
        while len(ring) > 1 and not room.could_hold(map(stack_for, ring)):
            ring.pop()
        if start + len(ring) <= done:
            # Only the repeated point fits. Without it, the baseline alone connects the two rings.
            start = done
            continue
        room.clear_for(map(stack_for, ring))
        yield ring
        done = start + len(ring)
        start = done - 1 if len(ring) > 1 else done


def with_neighbours(points: Sequence[str], axes: Iterable[Sequence[str]]) -> list[str]:
    """Each with the points beside it on its axis. `points` begin with the newest, and an axis
    with the oldest.
    """
    found = list(points)
    for axis in axes:
        for older, newer in itertools.pairwise(axis):
            if newer in points and older not in found:
                found.insert(found.index(newer) + 1, older)
            elif older in points and newer not in found:
                found.insert(found.index(older), newer)
    return found


def _points_in_memory() -> int:
    beside_the_baseline = int(hardware.available_memory() / _BYTES_A_POINT) - 1
    return max(beside_the_baseline, 1)


def _even_ring_size(points_left: int, most: int) -> int:
    """The next ring's size, such that the fewest rings share the points as evenly as they can."""
    if most < 2 or points_left < 2:
        return 1
    neighbouring_pairs = points_left - 1
    rings = math.ceil(neighbouring_pairs / (most - 1))
    return math.ceil(neighbouring_pairs / rings) + 1


def _distinct(some: Stacks) -> list[Stack]:
    by_folder = {stack.folder: stack for stack in some if stack}
    return list(by_folder.values())


def _lacking_gb(wanted: Sequence[Stack]) -> float:
    return _SPARE_GB + sum(stack.release.disk_gb for stack in wanted if not stack.ready)


def _free_gb() -> float:
    stacks.stacks_dir().mkdir(parents=True, exist_ok=True)
    return shutil.disk_usage(stacks.stacks_dir()).free / 1e9
