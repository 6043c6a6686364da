"""What a user adds to a history without code in kernelwatch: its graphs, backends and calls."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import re
import shutil
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelwatch.errors import UserError
from kernelwatch.graphfiles.options import ADJACENCY, Options
from kernelwatch.measure import libraries, settings
from kernelwatch.measure.calls.notation import BadRow
from kernelwatch.measure.calls.records import RecordedCall
from kernelwatch.project import manifest, releases, vcs
from kernelwatch.system import files
from kernelwatch.workloads import backend_records
from kernelwatch.workloads.recorded import table

GRAPHS, BACKENDS = "graphs.toml", "backends"
FORMAT = 1
_PACKED = "graphs/listing.json"
_PACKAGE = Path(__file__).parents[1]
_OPTIONS = dict.fromkeys(
    ("undirected", "unweighted", "keep_ids", "names", "header", "bipartite", "matrix"), bool
)
_OPTIONS_OF_TEXT = dict.fromkeys(
    ("delimiter", "columns", "decimal", "comments", "relation", "adjacency"), str
)


@dataclass(frozen=True)
class OwnGraph:
    name: str  # with a digest of its content, so that another graph is another series
    path: str
    width: int
    preset: str


def environment(project: Path) -> dict[str, str]:
    """How a stack's processes are told of them."""
    listing = json.dumps([dataclasses.asdict(graph) for graph in graphs(project)])
    return {
        settings.OWN_GRAPHS: listing,
        settings.OWN_BACKENDS: backends(project),
        table.VARIABLE: str(project.absolute() / table.FILE_NAME) if calls(project) else "",
    }


def calls(project: Path) -> Sequence[RecordedCall]:
    """The rows of its table, if it has one."""
    path = project / table.FILE_NAME
    try:
        return table.read(path) if path.exists() else ()
    except (BadRow, OSError, UnicodeError) as error:
        raise UserError(f"{path}: {error}") from None


def backends(project: Path) -> str:
    """The folder of the user's own, once their names have been checked. Empty without one."""
    folder = project / BACKENDS
    for path in folder.glob("*.py"):
        if path.stem in backend_records.built_in_backends():
            raise UserError(f"Rename {path}: kernelwatch has a backend of its own by that name.")
        if not re.fullmatch(r"[A-Za-z_]\w*", path.stem, re.ASCII):
            raise UserError(
                f"Rename {path}: a backend's name may hold only letters, digits and `_`,"
                " and may not start with a digit."
            )
    return str(folder) if folder.is_dir() else ""


def sources(project: Path, benchmarks: Path) -> list[Path]:
    """The files of a history's own code."""
    folders = [benchmarks, project / BACKENDS]
    if (project / releases.FILE_NAME).exists():
        configured = releases.load(project)
        subject, is_pack = configured.subject, manifest.load(project) is not None
        if configured.is_flat and not is_pack:  # its folder may hold environments and data too
            tracked = vcs.git(project, "ls-files", "-z", "*.py").split("\0")
            return [*benchmarks.rglob("*.py"), *(project / name for name in tracked)]
        if subject != releases.TUNEDOPS:
            folders.append(project / "subjects" if is_pack else project / subject)
    return [path for folder in folders for path in folder.rglob("*.py")]


def import_pyg_helpers(paths: Iterable[Path]) -> bool:
    """Whether any of these files imports torch-sparse or its like. Then PyG may use them too."""
    helpers = "|".join(libraries.PYG_HELPERS)
    pattern = rf"(?m)(^\s*(from|import)\s+([\w. ]+,\s*)*|require_library\(.)({helpers})\b"
    return any(re.search(pattern.encode(), path.read_bytes()) for path in paths if path.is_file())


def graphs(project: Path) -> list[OwnGraph]:
    if manifest.load(project):
        packed = json.loads((project / _PACKED).read_text())
        return [OwnGraph(**{**row, "path": str(project / row["path"])}) for row in packed]
    path = project / GRAPHS
    try:
        data = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.exists() else {}
        releases.check_fields(data, "the top level", {}, {"format": int, "graph": list})
        if data.get("format", FORMAT) != FORMAT:
            raise ValueError(f"format {data['format']} needs a newer kernelwatch")
        rows = enumerate(data.get("graph", []), 1)
        found = [_graph(project, row, f"graph {number}") for number, row in rows]
        if len({graph.name for graph in found}) < len(found):
            raise ValueError("a graph is listed twice at one width")
        return found
    except (OSError, UserError, ValueError) as error:
        raise UserError(f"{path}: {error}") from None


def _graph(project: Path, row: Any, where: str) -> OwnGraph:
    optional = {"width": int, "preset": str, "skip_lines": int, **_OPTIONS, **_OPTIONS_OF_TEXT}
    releases.check_fields(row, where, {"name": str, "file": str}, optional)
    name, file = row.pop("name"), project / Path(row.pop("file")).expanduser()
    width, preset = row.pop("width", 64), row.pop("preset", "default")
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise ValueError(f"{where}: the name {name!r} may hold only letters, digits, `.`, `_`, `-`")
    if width < 1:
        raise ValueError(f"{where}: width must be positive, not {width}")
    if preset not in settings.PRESETS:
        raise ValueError(f"{where}: preset must be one of {settings.PRESETS}, not {preset!r}")
    if row.get("adjacency", ADJACENCY[0]) not in ADJACENCY:
        raise ValueError(f"{where}: adjacency must be one of {ADJACENCY}")
    converted = _converted(file, Options(**row))
    return OwnGraph(f"{name}-{converted.stem}-w{width}", str(converted), width, preset)


def _converted(file: Path, options: Options) -> Path:
    with file.open("rb") as stream:
        key = hashlib.file_digest(stream, "sha256")
    key.update(f"{options} {files.digest(_PACKAGE / 'graphfiles')}".encode())
    folder = files.cache_dir() / "graphs" / key.hexdigest()[:24]
    with files.locked(folder.parent):
        if not folder.exists():
            from kernelwatch.graphfiles import converting, reading  # a node lacks their libraries

            with files.staged(folder) as partial:
                converting.save(reading.read(file, options), partial)
    return next(folder.glob("*.npz"))


def pack(project: Path, destination: Path) -> None:
    if folder := backends(project):
        shutil.copytree(
            folder, destination / BACKENDS, ignore=shutil.ignore_patterns("__pycache__")
        )
    if calls(project):
        shutil.copy(project / table.FILE_NAME, destination)
    (destination / _PACKED).parent.mkdir()
    listing = []
    for graph in graphs(project):
        listing.append({**dataclasses.asdict(graph), "path": f"graphs/{Path(graph.path).name}"})
        shutil.copy(graph.path, destination / "graphs")
    files.write_json(destination / _PACKED, listing)
