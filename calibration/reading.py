"""How long the commands that read results take, on this history and on ten times as much.

A history can grow in two ways, and each copy has ten times the bytes, rings and points of this one.
In the wide one, every machine is there under nine further names. In the long one, every machine
has measured all of its points nine more times, as new commits beside the same baselines.

A cold command starts with an empty cache. A warm one is the same command, run next.
"""

from __future__ import annotations

import hashlib
import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from calibration import programs
from kernelwatch.analysis import history
from kernelwatch.project import vcs
from kernelwatch.results import machines, store

_FURTHER_COPIES = 9
_COMMANDS = (
    "asv compare torch-2.5.1 torch-2.13.0",
    "kernelwatch regressions",
    "kernelwatch outcomes torch-2.13.0",
)


class _Duration(NamedTuple):
    seconds: float
    cpu_seconds: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.1f} s of CPU)"


def run(project: Path, folder: Path, repeats: int) -> None:
    """The two copies are made in `folder`, unless they are there already."""
    wide, long = folder / "wide", folder / "long"
    if not wide.exists():
        make_wide(project, wide)
    if not long.exists():
        make_long(project, long)
    for title, root in {"as it is": project, "wide": wide, "long": long}.items():
        size = sum(path.stat().st_size for path in store.paths(root / "results"))
        print(f"{title}, {size / 1e6:.0f} MB:")
        for command in _COMMANDS:
            cold, warm = _cold_and_warm(command, root, repeats)
            print(f"  {command}: cold {cold}, warm {warm}", flush=True)


def _cold_and_warm(command: str, root: Path, repeats: int) -> tuple[_Duration, _Duration]:
    cold, warm = [], []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as cache:
            cold.append(_duration(command, root, cache))
            warm.append(_duration(command, root, cache))
    return min(cold), min(warm)


def _duration(command: str, root: Path, cache: str) -> _Duration:
    env = {**os.environ, "KERNELWATCH_CACHE": cache}
    program, *arguments = command.split()
    start, cpu_start = time.perf_counter(), _cpu_seconds_of_children()
    words = [programs.installed(program), *arguments]
    subprocess.run(words, cwd=root, env=env, check=True, stdout=subprocess.DEVNULL)
    return _Duration(time.perf_counter() - start, _cpu_seconds_of_children() - cpu_start)


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def make_wide(project: Path, target: Path) -> None:
    results = _clone(project, target)
    for folder in sorted(results.glob("*/")):
        originals = [folder / machines.FILE_NAME, *store.paths(results, folder.name)]
        for copy in range(_FURTHER_COPIES):
            name = f"{folder.name}-{copy}"
            for path in originals:
                _copy_file(path, results / name / path.relative_to(folder), {folder.name: name})


def make_long(project: Path, target: Path) -> None:
    results = _clone(project, target)
    originals = list(store.paths(results))
    points = sorted(history.all_points(results), key=lambda point: point.date)
    ids = list(dict.fromkeys(point.id for point in points))
    for copy in range(_FURTHER_COPIES):
        new_ids = {id: _new_commit(target) for id in ids}
        for path in originals:
            _copy_file(path, path.with_name(path.name.replace(".", f"-{copy}.", 1)), new_ids)


def _clone(project: Path, target: Path) -> Path:
    """Returns its folder of results."""
    vcs.git(project, "clone", "--quiet", ".", str(target.absolute()))
    return target / "results"


def _new_commit(root: Path) -> str:
    author = ("-c", "user.name=k", "-c", "user.email=k@example.invalid")
    vcs.git(root, *author, "commit", "--quiet", "--allow-empty", "--message", "a copied point")
    return vcs.git(root, "rev-parse", "HEAD").strip()


def _copy_file(source: Path, target: Path, new_names: Mapping[str, str]) -> None:
    """A run is named by its new content."""
    content = store.content_of(source)
    target = target.with_name(target.name.removesuffix(".gz"))
    for old, new in new_names.items():
        content = content.replace(f'"{old}"'.encode(), f'"{new}"'.encode())
    if target.suffix == ".run":
        finished = target.stem.partition("-")[0]
        target = target.with_stem(f"{finished}-{hashlib.sha256(content).hexdigest()[:12]}")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(content)
