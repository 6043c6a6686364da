"""The folder of results: reading the runs in it, adding one, and mending it after a merge.

It has a folder for each machine. Reading never writes, and a file that cannot be read is named
and passed over, so that one damaged file does not hide a whole history. Only a command that is
about to write anyway mends the folder, and even that deletes nothing.
"""

from __future__ import annotations

import contextlib
import gc
import gzip
import itertools
import json
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from kernelwatch.errors import UserError
from kernelwatch.results import asv_files, format1, machines, removals, runs
from kernelwatch.results.runs import OtherFormat, Run
from kernelwatch.system import commands, conflict_markers, files

DEFINITIONS_FILE = "benchmarks.json"
_LARGEST_PLAIN_RUN = 250_000  # bytes. A larger one is compressed, to about a tenth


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


# Reading.


class Evidence(NamedTuple):
    runs: list[Run]  # oldest first
    is_whole: bool  # no file was passed over as damaged


def read(results: Path, machine: str | None = None) -> list[Run]:
    """The evidence, oldest first: all that is stored, less what `asv rm` has taken out."""
    return evidence(results, machine).runs


@without_collecting()
def evidence(
    results: Path, machine: str | None = None, naming: Collection[str] | None = None
) -> Evidence:
    """As `read`. With `naming`, only of the machines whose files name one of these points.

    All of such a machine's runs are needed, since a time is fitted to every ring of its case.
    """
    wanted: list[Path] = []
    for folder in _machine_folders(results, machine):
        its_paths = list(paths(results, folder.name))
        if naming is None or any(_names_any(path, naming) for path in its_paths):
            wanted += its_paths
    stored = _read_files(wanted)
    return Evidence(removals.without_removed(stored.runs), stored.is_whole)


def _names_any(path: Path, ids: Collection[str]) -> bool:
    """Searching a file's bytes takes a hundredth of the time that decoding it does."""
    try:
        content = content_of(path)
    except Damaged:
        return True  # so that it is read, and named
    return any(id.encode(errors="replace") in content for id in ids)


def content_of(path: Path) -> bytes:
    """Of any of the files that `paths` gives, once it is decompressed."""
    content = path.read_bytes()
    if not path.name.endswith(runs.COMPRESSED_SUFFIX):
        return content
    try:
        return gzip.decompress(content)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise Damaged(path, error) from None


@without_collecting()
def as_stored(results: Path, machine: str | None = None) -> list[Run]:
    """Oldest first, with what `asv rm` has taken out. This is for copying runs."""
    return _read_files(paths(results, machine)).runs


def _read_files(wanted: Iterable[Path]) -> Evidence:
    found: list[Run] = []
    is_whole = True
    for path in wanted:
        try:
            found += runs_in(path)
        except Damaged as damage:
            commands.announce(str(damage))
            is_whole = False
    return Evidence(in_order(found), is_whole)


def in_order(found: Iterable[Run]) -> list[Run]:
    """Oldest first, and each once: a merge can bring back the file that a run was copied from."""
    by_time: dict[int, list[Run]] = defaultdict(list)
    for run in found:
        if run not in by_time[run.finished]:
            by_time[run.finished].append(run)
    return [run for time in sorted(by_time) for run in by_time[time]]


def paths(results: Path, machine: str | None = None) -> Iterator[Path]:
    """Of every file that may hold runs."""
    for folder in _machine_folders(results, machine):
        yield from asv_files.paths(folder)
        yield from format1.check_files(folder)
        for suffix in (runs.PLAIN_SUFFIX, runs.COMPRESSED_SUFFIX):
            yield from sorted(folder.glob(f"runs/*{suffix}"))


def _machine_folders(results: Path, machine: str | None) -> list[Path]:
    if machine:
        return [results / Path(machine).name]
    return sorted(results.glob("*/"))


def runs_in(path: Path) -> list[Run]:
    """Where git has left a conflict in the file, those of both branches."""
    found: list[Run] = []
    branches = conflict_markers.sides(content_of(path))
    try:
        for content in branches:
            found += _decoded(content, path)
    except (RecursionError, ValueError, UserError) as error:
        raise Damaged(path, error) from None
    return found


def _decoded(content: bytes, path: Path) -> list[Run]:
    if path.name.endswith((runs.PLAIN_SUFFIX, runs.COMPRESSED_SUFFIX)):
        return [runs.decode_file(content, path.name)]
    if path.suffix == ".json":
        return asv_files.runs_in(json.loads(content))
    return [format1.run_from_check(json.loads(content))]


def definitions(results: Path) -> dict[str, Any]:
    """asv's description of each benchmark, by its name."""
    path = results / DEFINITIONS_FILE
    if not path.exists():
        return {}
    entries: dict[str, Any] = {}
    try:
        for content in conflict_markers.sides(path.read_bytes()):
            entries = {**entries, **json.loads(content)}
    except (TypeError, ValueError) as error:
        remedy = "`asv run -b just-discover` rewrites it."
        raise UserError(f"{path} cannot be read: {error}. {remedy}") from None
    # The file also has the `version` of its own format.
    return {name: entry for name, entry in entries.items() if isinstance(entry, dict)}


# Writing.


def add(run: Run, results: Path) -> bool:
    """Returns whether it is new. No stored run is ever changed."""
    machines.register(run.hardware, results)
    plain = runs.path_of(run, results)
    compressed = plain.with_suffix(runs.COMPRESSED_SUFFIX)
    if plain.exists() or compressed.exists():
        return False
    content = runs.to_bytes(run)
    if len(content) <= _LARGEST_PLAIN_RUN:
        files.write_atomically(plain, content)
    else:
        files.write_atomically(compressed, gzip.compress(content, compresslevel=6, mtime=0))
    return True


@without_collecting()
def mend(results: Path) -> None:
    """For a command that writes: resolves git's conflicts, and sets damaged files aside."""
    if not results.is_dir():
        return
    with files.locked(results):
        for path in [*results.glob(DEFINITIONS_FILE), *results.glob(f"*/{machines.FILE_NAME}")]:
            _resolve_conflict(path)
            if not asv_files.is_whole(path):
                _set_aside(path, "it is incomplete")
        for path in list(paths(results)):
            _mend_file_of_runs(path, results)


def _mend_file_of_runs(path: Path, results: Path) -> None:
    try:
        found = runs_in(path)
    except Damaged as damage:
        if not isinstance(damage.cause, OtherFormat):  # a newer kernelwatch can read that
            _set_aside(path, str(damage.cause))
        return
    if path.suffix == ".json":
        _resolve_conflict(path)
    for run in found:
        if not (results / run.machine / machines.FILE_NAME).exists():
            machines.register(run.hardware, results)


def _resolve_conflict(path: Path) -> None:
    """Where the two branches cannot be merged, the file stays as it is."""
    branches = conflict_markers.sides(path.read_bytes())
    if len(branches) < 2:
        return
    with contextlib.suppress(UserError):
        files.write_atomically(path, asv_files.merged(b"", *branches))
        commands.announce(f"{path} had a git conflict, and now holds both sides. `git add` it.")


def _set_aside(path: Path, cause: str) -> None:
    candidates = (path.with_name(f"{path.name}.damaged-{number}") for number in itertools.count(1))
    target = next(candidate for candidate in candidates if not candidate.exists())
    path.rename(target)
    commands.announce(f"{path} is damaged ({cause}), and was set aside as {target.name}.")
