"""Noticing that a start has not run what its side names. Checks and histories both ask."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence

from kernelwatch.engine.commands.launches import PreparedSide
from kernelwatch.environments import activation
from kernelwatch.results.traces import Trace

NO_TORCH = (
    "no Python process was seen to import torch. Where the command sets PYTHONPATH, it must keep"
    " what is there: PYTHONPATH=.:$PYTHONPATH"
)
KEEP_THE_PYTHON = (
    "It must take `python` and its other programs from PATH, and activate no environment."
)


def ran_another_python(side: PreparedSide, trace: Trace) -> bool:
    if not trace.origin:
        return False
    prefix = activation.layout_of(side.python).prefix
    return os.path.realpath(trace.origin.prefix) != os.path.realpath(prefix)


def file_saved_since(date: float, traces: Iterable[Trace], folders: Sequence[str]) -> str | None:
    """Each start reads the working tree anew, also for the files that a commit shares with it."""
    paths: set[str] = set()
    for trace in traces:
        if trace.origin:
            paths.update(trace.origin.users_files)
        if trace.ending:
            names = [frame.rpartition(", line")[0] for frame in trace.ending.frames]
            paths.update(os.path.join(folder, name) for folder in folders for name in names)
    for path in sorted(filter(os.path.exists, paths)):
        if date < os.path.getmtime(path) <= time.time():
            return os.path.relpath(path)
    return None
