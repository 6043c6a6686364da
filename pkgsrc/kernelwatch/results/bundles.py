"""The one file that a node sends back, and merging it into the results."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelwatch.errors import UserError
from kernelwatch.measure import libraries
from kernelwatch.project import releases, vcs
from kernelwatch.results import check_records, machines, merging, points, quarantine, references
from kernelwatch.results.check_records import Check
from kernelwatch.results.points import Cell, Point
from kernelwatch.system import files

FORMAT = 1
_LARGEST = 256 * 2**20


@dataclass(frozen=True)
class Bundle:
    definitions: dict[str, Any]  # asv's benchmarks.json
    points: list[Point]
    checks: list[Check] = field(default_factory=list)


def collect(results: Path) -> Bundle:
    stored = [point for point in points.read_all(results) if isinstance(point, Point)]
    checks = [check for check in check_records.read_all(results) if isinstance(check, Check)]
    return Bundle(points.read_definitions(results), stored, checks)


def write(bundle: Bundle, path: Path) -> None:
    data = {
        "kernelwatch_bundle": FORMAT,
        "benchmarks": bundle.definitions,
        "points": [points.encode(point) for point in bundle.points],
        "checks": [check_records.encode(check) for check in bundle.checks],
    }
    files.write_atomically(path, json.dumps(data).encode())


def read(path: Path) -> Bundle:
    try:
        if path.stat().st_size > _LARGEST:
            raise UserError(f"it is larger than {_LARGEST >> 20} MiB")
        data = json.loads(path.read_bytes())
        if data["kernelwatch_bundle"] != FORMAT:
            raise UserError(f"its format, {data['kernelwatch_bundle']}, needs a newer kernelwatch")
        bundle = Bundle(
            dict(data["benchmarks"]),
            [points.decode(raw) for raw in data["points"]],
            [check_records.decode(raw) for raw in data.get("checks", [])],
        )
        for point in bundle.points:
            _check_shape(point, bundle.definitions)
        return bundle
    except (OSError, UserError) as error:
        raise UserError(f"Cannot read {path}: {error}") from None
    except (LookupError, TypeError, ValueError, RecursionError):
        raise UserError(f"{path} is not a whole kernelwatch bundle. Was it cut short?") from None


def _check_shape(point: Point, definitions: dict[str, Any]) -> None:
    """These values become file names."""
    if not re.fullmatch(r"[0-9a-f]{40,64}", point.id):
        raise UserError(f"{point.id!r} is neither a commit's hash nor a release's id")
    if not re.fullmatch(r"[\w.-]+", point.header["env_name"]):
        raise UserError(f"{point.header['env_name']!r} is not an environment's name")
    if not all(
        isinstance(value, str) for value in (point.machine, *machines.of(point.header).values())
    ):
        raise UserError("its machine is not described in text")
    for name, table in point.tables.items():
        if definitions[name]["version"] != table.version:
            raise UserError(f"its results of {name} are not of the version that it defines")


def merge_into(bundle: Bundle, project: Path, results: Path, *, replace: bool) -> int:
    """Return how many results changed. Nothing is written unless all of it is acceptable."""
    references.align(bundle.points, quarantine.set_aside_damaged(results))
    with files.locked(results):
        for point in bundle.points:
            _check_label(point.id, [c.reading.provenance for _, _, c in point.cells()], project)
            machines.check(machines.of(point.header), results)
        for check in bundle.checks:
            for side in (check.before, check.after):
                _check_label(side.id, [side.provenance] if side.provenance else [], project)
            machines.check(check.machine, results)
        known = points.read_definitions(results)
        merges = [merging.merge_with_stored(point, results) for point in bundle.points]
        measured = {name for point in bundle.points for name in point.tables}
        conflicts = [
            f"{name}: version {known[name]['version']} here, {offered} in the bundle"
            for name in sorted(measured & known.keys())
            if known[name]["version"] != (offered := bundle.definitions[name]["version"])
        ]
        clashes = (clash for merge in merges for clash in merge.replaced)
        conflicts += map(_told, sorted(clashes, key=_reads_the_same))
        if conflicts and not replace:
            raise UserError(
                f"The bundle conflicts with {len(conflicts)} stored results, so nothing was"
                " imported. --replace takes the bundle's. The first:\n" + "\n".join(conflicts[:10])
            )
        updates = {
            name: bundle.definitions[name]
            for name in measured
            if not _covers(known.get(name), bundle.definitions[name])
        }
        if updates:
            files.write_json(results / "benchmarks.json", {"version": 2, **known, **updates})
        for merge in merges:
            if merge.changed:
                machines.register(machines.of(merge.point.header), results)
                points.write(merge.point, results)
        new_checks = [check for check in bundle.checks if not check.path(results).exists()]
        for check in new_checks:
            machines.register(check.machine, results)
            check_records.write(check, results)
    return sum(merge.changed for merge in merges) + sum(len(c.cases) for c in new_checks)


def _check_label(point: str, origins: list[dict[str, str]], project: Path) -> None:
    """What the node really imported must be what the point claims to be."""
    if release := releases.load(project).find(point):
        # A case that fails or is skipped may never import the library.
        unknown = release.version if release.overlay else "unknown"
        for found in {origin.get(release.module, unknown) for origin in origins}:
            if not release.is_version(found):
                had = f"{libraries.label(release.module)} {found}"
                raise UserError(f"The label {release.name} is wrong: the node had {had}.")
    elif vcs.git_object(project, f"{point}^{{commit}}"):
        tree = vcs.tree_of(project, point) or ""
        package = releases.load(project).package
        key = "tunedops" if package == "tunedops" else "subject"
        if any(not tree.startswith(origin.get(key, "")) for origin in origins):
            raise UserError(f"The label {point[:8]} is wrong: the node had another {package}.")
    else:
        raise UserError(
            f"The bundle's point {point[:8]} is neither a commit of this repository nor a row"
            f" of {releases.FILE_NAME}. Fetch the commit, or add the row."
        )


def _covers(known: Any, offered: Any) -> bool:
    if not known or known["version"] != offered["version"]:
        return False
    pairs = zip(known["params"], offered["params"], strict=False)
    return all(set(ours) >= set(theirs) for ours, theirs in pairs)


def _reads_the_same(clash: merging.Clash) -> bool:
    return _brief(clash.stored) == _brief(clash.offered)


def _told(clash: merging.Clash) -> str:
    if _reads_the_same(clash):
        return f"{clash.case}: {_brief(clash.stored)} in both, but from different runs"
    return f"{clash.case}: {_brief(clash.stored)} here, {_brief(clash.offered)} in the bundle"


def _brief(cell: Cell) -> str:
    return cell.reading.outcome.value if cell.value is None else f"{cell.value:.6g}"
