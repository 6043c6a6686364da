"""Setting damaged files aside, so that they stop nothing and are not lost."""

from __future__ import annotations

import contextlib
import itertools
import json
from pathlib import Path

from kernelwatch.errors import UserError
from kernelwatch.results import branches, conflict_markers, machines, points, references
from kernelwatch.system import commands, files


@points.without_collecting()
def set_aside_damaged(results: Path) -> list[points.Point]:
    """Return the whole points, on common references. A file of a newer format is not damaged."""
    whole: dict[Path, points.Point] = {}
    if not results.is_dir():
        return []
    with files.locked(results):
        for path in [*results.glob("benchmarks.json"), *results.glob("*/machine.json")]:
            _join_sides(path)
            if not _is_asvs(path):
                _set_aside(path, "it is not whole")
        for path in points.paths(results):
            try:
                point = branches.read(path)
            except points.Damaged as damage:
                _set_aside(path, damage.cause)
            except UserError:
                continue
            else:
                whole[path] = point
                if len(conflict_markers.sides(path.read_bytes())) > 1:
                    files.write_atomically(path, json.dumps(points.encode(point)).encode() + b"\n")
                    _say_joined(path)
                if (
                    point.machine == path.parent.name
                    and not (path.parent / "machine.json").exists()
                ):
                    machines.register(machines.of(point.header), results)
        in_place = [point for path, point in whole.items() if path == point.path(results)]
        references.settle_files(in_place, results)
    return list(whole.values())


def _join_sides(path: Path) -> None:
    sides = conflict_markers.sides(path.read_bytes())
    with contextlib.suppress(TypeError, ValueError):  # it is then set aside
        if len(sides) > 1:
            files.write_json(path, {**json.loads(sides[1]), **json.loads(sides[0])})
            _say_joined(path)


def _say_joined(path: Path) -> None:
    commands.announce(f"{path} had a git conflict, and now holds both sides. `git add` it.")


def _is_asvs(path: Path) -> bool:
    try:
        return "version" in json.loads(path.read_bytes()).keys()  # noqa: SIM118
    except (AttributeError, ValueError):
        return False


def _set_aside(path: Path, cause: str) -> None:
    names = (path.with_name(f"{path.name}.damaged-{number}") for number in itertools.count(1))
    target = next(name for name in names if not name.exists())
    path.rename(target)
    commands.announce(f"{path} is damaged ({cause}), and was set aside as {target.name}.")
