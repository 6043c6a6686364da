"""The one file that an offline node sends back, and merging it into the results.

A bundle was made on another machine, with labels that a person typed. So all of it is checked
before any of it is stored: its shape, its machine, and that each point is what it claims to be.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelwatch.errors import UserError
from kernelwatch.measure import libraries
from kernelwatch.project import releases, vcs
from kernelwatch.project.releases import Release
from kernelwatch.results import asv_files, format1, machines, runs, store
from kernelwatch.results.runs import Provenance, Run
from kernelwatch.system import files

_LARGEST_BYTES = 256 * 2**20
_MOST_CONFLICTS_NAMED = 10


@dataclass(frozen=True)
class Bundle:
    definitions: dict[str, Any]  # asv's benchmarks.json
    runs: list[Run]

    @property
    def versions(self) -> dict[str, str | None]:
        """Of the benchmarks that `asv run` measured. A check defines none."""
        measured = [run for run in self.runs if run.command == runs.RUN]
        return {ring.benchmark: ring.version for run in measured for ring in run.rings}


def collect(results: Path) -> Bundle:
    return Bundle(store.definitions(results), store.as_stored(results))


def write(bundle: Bundle, path: Path) -> None:
    data = {
        "kernelwatch_bundle": runs.FORMAT,
        "benchmarks": bundle.definitions,
        "runs": [runs.encode(run) for run in bundle.runs],
    }
    files.write_atomically(path, json.dumps(data).encode())


# Reading.


def read(path: Path) -> Bundle:
    try:
        if path.stat().st_size > _LARGEST_BYTES:
            raise UserError(f"it is larger than {_LARGEST_BYTES // 2**20} MiB")
        bundle = _decoded(json.loads(path.read_bytes()))
        _check_shape(bundle)
        return bundle
    except (OSError, UserError) as error:
        raise UserError(f"Cannot read {path}: {error}") from None
    except (LookupError, TypeError, ValueError, RecursionError):
        raise UserError(f"{path} is not a whole kernelwatch bundle. Was it cut short?") from None


def _decoded(data: Any) -> Bundle:
    if data["kernelwatch_bundle"] == runs.FORMAT:
        found = [runs.decode(run) for run in data["runs"]]
    else:
        found = format1.runs_from_bundle(data)
    return Bundle(dict(data["benchmarks"]), store.in_order(found))


def _check_shape(bundle: Bundle) -> None:
    for run in bundle.runs:
        _check_names(run)
        if run.removed:
            raise UserError("it would remove results, which no node does")
    for name, version in bundle.versions.items():
        if bundle.definitions[name]["version"] != version:
            raise UserError(f"its results of {name} are not of the version that it defines")


def _check_names(run: Run) -> None:
    """These become the names of files."""
    for point in (*_provenances_by_point(run), *run.same):
        if not re.fullmatch(r"[0-9a-f]{40,64}", point):
            raise UserError(f"{point!r} is neither a commit's hash nor a release's id")
    if not re.fullmatch(r"[\w.-]+", run.environment):
        raise UserError(f"{run.environment!r} is not an environment's name")
    if not all(isinstance(value, str) for value in run.hardware.values()):
        raise UserError("its machine is not described in text")


def _provenances_by_point(run: Run) -> dict[str, list[Provenance]]:
    found = defaultdict(list)
    for ring in run.rings:
        for side in ring.sides:
            if not side.is_baseline:
                found[side.point].append(side.reading.provenance)
    return found


# Merging.


def merge_into(bundle: Bundle, project: Path, results: Path, *, replace: bool) -> int:
    """Returns how many results are new. Nothing is written unless all of it is acceptable."""
    for run in bundle.runs:
        for point, provenances in _provenances_by_point(run).items():
            _check_label(point, provenances, project)
        machines.check(run.hardware, results)
    store.mend(results)
    with files.locked(results):
        known = store.definitions(results)
        if not replace:
            _check_versions(bundle, known)
        _add_definitions(bundle, known, results)
        added = _add_runs(bundle, results)
    return _count_results(added)


def _check_label(point: str, provenances: list[Provenance], project: Path) -> None:
    """What the node really imported must be what the point claims to be."""
    if release := releases.load(project).find(point):
        _check_release(release, provenances)
    elif vcs.git_object(project, f"{point}^{{commit}}"):
        _check_commit(point, provenances, project)
    else:
        raise UserError(
            f"The bundle's point {point[:8]} is neither a commit of this repository nor a row"
            f" of {releases.FILE_NAME}. Fetch the commit, or add the row."
        )


def _check_release(release: Release, provenances: list[Provenance]) -> None:
    # Every case imports torch, but one that fails or is skipped may never import another library.
    if_not_imported = release.version if release.overlay else "unknown"
    for version in {one.get(release.module, if_not_imported) for one in provenances}:
        if not release.is_version(version):
            imported = f"{libraries.label(release.module)} {version}"
            raise UserError(f"The label {release.name} is wrong: the node had {imported}.")


def _check_commit(commit: str, provenances: list[Provenance], project: Path) -> None:
    """A case records the start of the git tree of the code under test, if it imported that."""
    tree = vcs.tree_of(project, commit) or ""
    package = releases.load(project).package
    key = "tunedops" if package == "tunedops" else "subject"
    if not all(tree.startswith(provenance.get(key, "")) for provenance in provenances):
        raise UserError(f"The label {commit[:8]} is wrong: the node had other code.")


def _check_versions(bundle: Bundle, known: dict[str, Any]) -> None:
    conflicts = [
        f"{name}: version {known[name]['version']} here, {version} in the bundle"
        for name, version in sorted(bundle.versions.items())
        if name in known and known[name]["version"] != version
    ]
    if conflicts:
        raise UserError(
            f"The bundle has another version of {len(conflicts)} benchmarks, so nothing was"
            " imported. --replace makes the bundle's the current ones. The first:\n"
            + "\n".join(conflicts[:_MOST_CONFLICTS_NAMED])
        )


def _add_definitions(bundle: Bundle, known: dict[str, Any], results: Path) -> None:
    new = {
        name: bundle.definitions[name]
        for name in bundle.versions
        if not _covers(known.get(name), bundle.definitions[name])
    }
    if new:
        definitions = {"version": asv_files.ASV_FORMAT, **known, **new}
        files.write_json(results / store.DEFINITIONS_FILE, definitions)


def _covers(known: Any, offered: Any) -> bool:
    """Whether a known definition has the offered one's version, and all of its parameters."""
    if not known or known["version"] != offered["version"]:
        return False
    pairs = zip(known["params"], offered["params"], strict=False)
    return all(set(known_values) >= set(offered_values) for known_values, offered_values in pairs)


def _add_runs(bundle: Bundle, results: Path) -> list[Run]:
    """Returns the new ones. A run may already be here in a file of an older format."""
    stored = []
    for machine in {run.machine for run in bundle.runs}:
        stored += store.as_stored(results, machine)
    added = []
    for run in bundle.runs:
        if run not in stored and store.add(run, results):
            added.append(run)
    return added


def _count_results(added: Iterable[Run]) -> int:
    found: set[tuple[object, ...]] = set()
    for run in added:
        for ring in run.rings:
            found.update((run.machine, ring.benchmark, ring.params, id) for id in ring.points)
    return len(found)
