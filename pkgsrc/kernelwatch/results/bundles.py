"""The one file that a node sends back, and merging it into the results."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelwatch.errors import UserError
from kernelwatch.measure import libraries
from kernelwatch.project import releases, vcs
from kernelwatch.results import asv_files, format1, machines, runs, store
from kernelwatch.results.runs import Run
from kernelwatch.system import files

_LARGEST = 256 * 2**20


@dataclass(frozen=True)
class Bundle:
    definitions: dict[str, Any]  # asv's benchmarks.json
    runs: list[Run]

    @property
    def versions(self) -> dict[str, str | None]:
        """Of the benchmarks that `asv run` measured. A check defines none."""
        rings = (ring for run in self.runs if run.command == runs.RUN for ring in run.rings)
        return {ring.benchmark: ring.version for ring in rings}


def collect(results: Path) -> Bundle:
    return Bundle(store.definitions(results), store.as_stored(results))


def write(bundle: Bundle, path: Path) -> None:
    data = {
        "kernelwatch_bundle": runs.FORMAT,
        "benchmarks": bundle.definitions,
        "runs": list(map(runs.encode, bundle.runs)),
    }
    files.write_atomically(path, json.dumps(data).encode())


def read(path: Path) -> Bundle:
    try:
        if path.stat().st_size > _LARGEST:
            raise UserError(f"it is larger than {_LARGEST >> 20} MiB")
        data = json.loads(path.read_bytes())
        is_current = data["kernelwatch_bundle"] == runs.FORMAT
        found = map(runs.decode, data["runs"]) if is_current else format1.runs_from_bundle(data)
        bundle = Bundle(dict(data["benchmarks"]), store.in_order(found))
        _check_shape(bundle)
        return bundle
    except (OSError, UserError) as error:
        raise UserError(f"Cannot read {path}: {error}") from None
    except (LookupError, TypeError, ValueError, RecursionError):
        raise UserError(f"{path} is not a whole kernelwatch bundle. Was it cut short?") from None


def _check_shape(bundle: Bundle) -> None:
    for run in bundle.runs:
        # These values become file names.
        for point in (*_origins(run), *run.same):
            if not re.fullmatch(r"[0-9a-f]{40,64}", point):
                raise UserError(f"{point!r} is neither a commit's hash nor a release's id")
        if not re.fullmatch(r"[\w.-]+", run.environment):
            raise UserError(f"{run.environment!r} is not an environment's name")
        if not all(
            isinstance(value, str) for value in machines.machine_in_header(run.setup).values()
        ):
            raise UserError("its machine is not described in text")
        if run.removed:
            raise UserError("it would remove results, which no node does")
    for name, version in bundle.versions.items():
        if bundle.definitions[name]["version"] != version:
            raise UserError(f"its results of {name} are not of the version that it defines")


def _origins(run: Run) -> dict[str, list[dict[str, str]]]:
    found: dict[str, list[dict[str, str]]] = {}
    for side in (side for ring in run.rings for side in ring.sides if not side.fingerprint):
        found.setdefault(side.point, []).append(side.reading.provenance)
    return found


def merge_into(bundle: Bundle, project: Path, results: Path, *, replace: bool) -> int:
    """Return how many results are new. Nothing is written unless all of it is acceptable."""
    for run in bundle.runs:
        for point, origins in _origins(run).items():
            _check_label(point, origins, project)
        machines.check(machines.machine_in_header(run.setup), results)
    store.mend(results)
    with files.locked(results):
        known = store.definitions(results)
        conflicts = [
            f"{name}: version {known[name]['version']} here, {version} in the bundle"
            for name, version in sorted(bundle.versions.items())
            if name in known and known[name]["version"] != version
        ]
        if conflicts and not replace:
            raise UserError(
                f"The bundle has another version of {len(conflicts)} benchmarks, so nothing was"
                " imported. --replace makes the bundle's the current ones. The first:\n"
                + "\n".join(conflicts[:10])
            )
        offered = {name: bundle.definitions[name] for name in bundle.versions}
        if new := {n: entry for n, entry in offered.items() if not _covers(known.get(n), entry)}:
            definitions = {"version": asv_files.ASV_FORMAT, **known, **new}
            files.write_json(results / "benchmarks.json", definitions)
        names = {run.machine for run in bundle.runs}
        stored = [run for name in names for run in store.as_stored(results, name)]
        added = [run for run in bundle.runs if run not in stored and store.add(run, results)]
    return len(
        {
            (run.machine, ring.benchmark, ring.params, side.point)
            for run in added
            for ring in run.rings
            for side in ring.sides
            if not side.fingerprint
        }
    )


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
