"""Noticing that a command has not run what its sides name, and so would seem "the same"."""

from __future__ import annotations

import os
from collections.abc import Sequence

from kernelwatch.analysis.commands.findings import Findings
from kernelwatch.engine.commands import safeguards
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
            raise UserError(f"Nothing was compared, as {safeguards.NO_TORCH}")
        if safeguards.ran_another_python(prepared, trace) and pair.old.python != pair.new.python:
            raise UserError(
                f"On the side {label}, the command ran the Python of {trace.origin.prefix}."
                f" {safeguards.KEEP_THE_PYTHON}"
            )


def require_unedited(found: Findings, folders: Sequence[str], since: float) -> None:
    if path := safeguards.file_saved_since(since, found.longest.sides, folders):
        raise UserError(
            f"Nothing was compared, as {path} was saved while the check was starting the command."
            " Run it again."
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
