"""Which of the user's lines allocate memory that is still there some steps later."""

from __future__ import annotations

import collections
import linecache
import os
import tracemalloc
from typing import Any, Iterator

from kernelwatch.measure.users_code.files import UsersFiles
from kernelwatch.watcher.calls.costs import Marks, Range
from kernelwatch.watcher.messages import CallCost, CallSite

TRACED_FRAMES = 30
_OWN_FOLDER = os.path.dirname(__file__)


def kept_by_torch(profiler: Any, marks: Marks, steps: int) -> list[CallCost]:
    """What the first half of the steps allocated, and none freed. Nothing before torch 1.13."""
    results = getattr(profiler, "kineto_results", None)
    if results is None or not hasattr(results, "experimental_event_tree"):
        return []
    events = sorted(_walk(results.experimental_event_tree(), []), key=_start_of)
    alive: dict[
        int, tuple[int, CallSite, bool, int]
    ] = {}  # by address, with its place in the order
    allocations = 0
    for event, chain in events:
        located, size = marks.locate(chain), getattr(event.extra_fields, "alloc_size", 0)
        if size < 0:
            alive.pop(event.extra_fields.ptr, None)
        elif size > 0 and located:
            alive[event.extra_fields.ptr] = (allocations, *located, size)
            allocations += 1
    kept: collections.Counter[tuple[CallSite, bool]] = collections.Counter()
    for place, site, is_backward, size in alive.values():
        if place < allocations / 2:
            kept[site, is_backward] += size
    return [CallCost(*key, "", 0.0, size / (steps / 2)) for key, size in kept.items()]


def kept_by_python(snapshot: tracemalloc.Snapshot, files: UsersFiles, steps: int) -> list[CallCost]:
    """Python's objects and NumPy's arrays. Those of the last step are among them on both sides."""
    kept: collections.Counter[CallSite] = collections.Counter()
    for statistic in snapshot.statistics("traceback"):
        for frame in reversed(statistic.traceback):
            if frame.filename.startswith(_OWN_FOLDER):
                break
            if name := files.name(frame.filename):
                source = linecache.getline(frame.filename, frame.lineno).strip()
                kept[CallSite("", f"{name}:{frame.lineno}", source, "")] += statistic.size
                break
    return [CallCost(site, False, "", 0.0, size / steps) for site, size in kept.items()]


def _walk(events: Any, around: list[Range]) -> Iterator[tuple[Any, list[Range]]]:
    for event in events:
        chain = [Range(event.name, getattr(event.extra_fields, "sequence_number", -1)), *around]
        yield event, chain
        yield from _walk(event.children, chain)


def _start_of(walked: tuple[Any, list[Range]]) -> int:
    return int(walked[0].start_time_ns)
