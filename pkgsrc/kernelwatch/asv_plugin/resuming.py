"""Taking up a run that was killed, from the journal of each of its points."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Callable
from pathlib import Path

from kernelwatch.asv_plugin.environment import StackEnvironment
from kernelwatch.asv_plugin.servers import Launch
from kernelwatch.environments import runtime
from kernelwatch.measure import settings
from kernelwatch.measure.record import Outcome, Reading
from kernelwatch.project import user_files
from kernelwatch.results import machines
from kernelwatch.results.journal import Journal
from kernelwatch.system import files

_journals: dict[Path, Journal] = {}
_Readings = list[dict[str, Reading]]  # for each side, by benchmark


def journal_of(env: StackEnvironment, launch: Launch, quick: bool) -> Journal:
    code = files.digest(
        Path(launch.folder), env.project / user_files.BACKENDS, runtime.package_dir("kernelwatch")
    )
    stack = {key: value for key, value in env.runtime.env.items() if key != "PATH"}
    conditions = (env.installed_commit_hash, env.runtime.python, stack, machines.describe())
    key = hashlib.sha256(repr((code, quick, launch, conditions, settings.conditions())).encode())
    path = env.project / ".asv/journals" / f"{key.hexdigest()[:16]}.jsonl"
    if path not in _journals:
        _journals[path] = Journal(path)
    return _journals[path]


def journalled(journal: Journal | None, name: str, measure: Callable[[], _Readings]) -> _Readings:
    """What an unfinished run measured under this name, or else a new measurement."""
    if journal and (earlier := journal.take(name)):
        return [{key: Reading.from_dict(data) for key, data in side.items()} for side in earlier]
    sides = measure()
    if journal and not any(r.outcome is Outcome.CRASHED for side in sides for r in side.values()):
        journal.add(
            name, [{key: dataclasses.asdict(r) for key, r in side.items()} for side in sides]
        )
    return sides


def finish() -> None:
    """The run has stored all of its points."""
    while _journals:
        _journals.popitem()[1].discard()
