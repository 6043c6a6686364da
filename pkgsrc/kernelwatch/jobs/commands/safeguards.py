"""Noticing that a command has not run what its sides name, and so would seem "the same"."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence

from kernelwatch.analysis.commands.findings import Findings
from kernelwatch.environments import activation
from kernelwatch.errors import UserError
from kernelwatch.jobs.commands.comparisons import Watched
from kernelwatch.jobs.commands.launches import PreparedPair

_COMPILED_SOURCES = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".pyx", ".rs")


def require_own_python(pair: PreparedPair, found: Findings) -> None:
    sides = zip((pair.old, pair.new), found.longest.sides, pair.labels, strict=True)
    for prepared, trace, label in sides:
        if not trace.origin:
            if found.faulty:
                continue
            raise UserError(
                "Nothing was compared, as no Python process was seen to import torch. Where the"
                " command sets PYTHONPATH, it must keep what is there: PYTHONPATH=.:$PYTHONPATH"
            )
        prefix = activation.layout_of(prepared.python).prefix
        is_other = os.path.realpath(trace.origin.prefix) != os.path.realpath(prefix)
        if is_other and pair.old.python != pair.new.python:
            raise UserError(
                f"On the side {label}, the command ran the Python of {trace.origin.prefix}. It must"
                " take `python` and its other programs from PATH, and activate no environment."
            )


def require_unedited(found: Findings, folders: Sequence[str], since: float) -> None:
    """Each start reads the working tree anew, also for the files that a commit shares with it."""
    paths = set()
    for trace in found.longest.sides:
        paths |= set(trace.origin.users_files if trace.origin else ())
        for frame in trace.ending.frames if trace.ending else ():
            paths |= {os.path.join(folder, frame.rpartition(", line")[0]) for folder in folders}
    for path in sorted(filter(os.path.exists, paths)):
        if since < os.path.getmtime(path) <= time.time():
            raise UserError(
                f"Nothing was compared, as {os.path.relpath(path)} was saved while the check was"
                " starting the command. Run it again."
            )


def warnings_of_commits(pair: PreparedPair, watched: Sequence[Watched]) -> list[str]:
    """Where code that differs between two commits has not reached the run."""
    differing = pair.files_that_differ()
    traces = [trace for one in watched for trace in one.findings.longest.sides]
    imported = {path for trace in traces if trace.origin for path in trace.origin.users_files}
    found = []
    are_commits = pair.old.side.revision and pair.new.side.revision
    if are_commits and not differing and not pair.is_varied:
        found.append("No tracked file differs between the two sides.")
    python_files = sorted(path for path in differing if path.suffix == ".py")
    has_failed = any(one.findings.faulty for one in watched)
    if python_files and not has_failed and imported.isdisjoint(map(str, python_files)):
        found.append(
            f"The run imported none of the Python files that differ, such as"
            f" {os.path.relpath(python_files[0])}. If it uses an installed copy of this"
            " project, install that with `pip install -e .`."
        )
    if compiled := sorted(path for path in differing if path.suffix in _COMPILED_SOURCES):
        found.append(
            f"{os.path.relpath(compiled[0])} differs between the sides. Unless the command"
            " builds it, both ran what is built now."
        )
    return found
