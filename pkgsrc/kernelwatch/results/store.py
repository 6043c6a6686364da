"""The folder of results: reading every run in it, and adding one."""

from __future__ import annotations

import contextlib
import gc
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from kernelwatch.errors import UserError
from kernelwatch.results import asv_files, conflict_markers, format1, machines, removals, runs
from kernelwatch.results.runs import OtherFormat, Run
from kernelwatch.system import commands, files


class Damaged(UserError):
    def __init__(self, path: Path, cause: Exception) -> None:
        super().__init__(f"{path} cannot be read, and was left as it is: {cause}")
        self.cause = cause


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """For work on a whole history, where Python's search for cycles takes a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@without_collecting()
def read(results: Path, machine: str | None = None) -> list[Run]:
    """The evidence, oldest first: all that is stored, less what `asv rm` has taken out."""
    return removals.without_removed(as_stored(results, machine))


@without_collecting()
def as_stored(results: Path, machine: str | None = None) -> list[Run]:
    """For copying runs. A file that cannot be read is named, and does not stop the command."""
    found: list[Run] = []
    for path in paths(results, machine):
        try:
            found += runs_in(path)
        except Damaged as damage:
            commands.announce(str(damage))
    return in_order(found)


def in_order(found: Iterable[Run]) -> list[Run]:
    """A run counts once, also where a merge has brought back the file that it was read from."""
    by_time: dict[int, list[Run]] = {}
    for run in found:
        if run not in by_time.setdefault(run.finished, []):
            by_time[run.finished].append(run)
    return [run for time in sorted(by_time) for run in by_time[time]]


def paths(results: Path, machine: str | None = None) -> Iterator[Path]:
    for folder in [results / machine] if machine else sorted(results.glob("*/")):
        yield from asv_files.paths(folder)
        yield from format1.check_files(folder)
        yield from sorted(folder.glob("runs/*.run"))


def runs_in(path: Path) -> list[Run]:
    """Of both sides, where git has left a conflict."""
    try:
        sides = [json.loads(side) for side in conflict_markers.sides(path.read_bytes())]
        if path.suffix == ".json":
            return [run for side in sides for run in asv_files.runs_in(side)]
        if path.suffix == ".run":
            return [runs.decode_file(side, path.name) for side in sides]
        return list(map(format1.run_from_check, sides))
    except (RecursionError, ValueError, UserError) as error:
        raise Damaged(path, error) from None


def add(run: Run, results: Path) -> bool:
    """Return whether it is new. No stored run is ever changed."""
    machines.register(machines.machine_in_header(run.setup), results)
    path = runs.path_of(run, results)
    if is_new := not path.exists():
        files.write_atomically(path, runs.to_bytes(run))
    return is_new


def definitions(results: Path) -> dict[str, Any]:
    """asv's benchmarks.json, less the `version` of its format."""
    path = results / "benchmarks.json"
    try:
        sides = conflict_markers.sides(path.read_bytes()) if path.exists() else []
        found = {name: entry for side in sides for name, entry in {**json.loads(side)}.items()}
    except (TypeError, ValueError) as error:
        remedy = "`asv run -b just-discover` rewrites it."
        raise UserError(f"{path} cannot be read: {error}. {remedy}") from None
    return {name: entry for name, entry in found.items() if isinstance(entry, dict)}


@without_collecting()
def mend(results: Path) -> None:
    """For a command that writes: join the sides of conflicts, and set damaged files aside."""
    if not results.is_dir():
        return
    with files.locked(results):
        for path in [*results.glob("benchmarks.json"), *results.glob("*/machine.json")]:
            _join_sides(path)
            if not asv_files.is_whole(path):
                _set_aside(path, "it is not whole")
        for path in list(paths(results)):
            try:
                found = runs_in(path)
            except Damaged as damage:
                if not isinstance(damage.cause, OtherFormat):
                    _set_aside(path, str(damage.cause))
                continue
            if path.suffix == ".json":
                _join_sides(path)
            for run in found:
                if not (results / run.machine / "machine.json").exists():
                    machines.register(machines.machine_in_header(run.setup), results)


def _join_sides(path: Path) -> None:
    sides = conflict_markers.sides(path.read_bytes())
    with contextlib.suppress(UserError):  # it is then set aside
        if len(sides) > 1:
            files.write_atomically(path, asv_files.merged(b"", *sides))
            commands.announce(f"{path} had a git conflict, and now holds both sides. `git add` it.")


def _set_aside(path: Path, cause: str) -> None:
    number = 1
    while (target := path.with_name(f"{path.name}.damaged-{number}")).exists():
        number += 1
    path.rename(target)
    commands.announce(f"{path} is damaged ({cause}), and was set aside as {target.name}.")
