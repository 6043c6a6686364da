"""The packages that an environment has installed, read from its files without starting it."""

from __future__ import annotations

import contextlib
import csv
import functools
import hashlib
import importlib.metadata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name


@dataclass(frozen=True)
class InstalledPackage:
    name: str  # for pip, in its normal form
    version: str
    build: str  # a digest of its files, which tells two builds apart; empty if they are not listed
    metadata_folder: Path
    modules: frozenset[str]  # the outermost that it provides, as "numpy" or "google.protobuf"
    requirements: tuple[Requirement, ...]
    is_compiled: bool

    def is_same_as(self, other: InstalledPackage | None) -> bool:
        if other is None or self.version != other.version:
            return False
        return self.build == other.build or not self.build or not other.build

    def folder_of(self, module: str) -> Path:
        """In which Python would find that one of its modules."""
        return self.metadata_folder.parent.joinpath(*module.split(".")[:-1])


def installed_in(folders: Sequence[str]) -> dict[str, InstalledPackage]:
    """By name. As on `sys.path`, an earlier folder hides a later one."""
    found: dict[str, InstalledPackage] = {}
    for folder in folders:
        for package in _packages_in(Path(folder)):
            found.setdefault(package.name, package)
    return found


@functools.cache
def _packages_in(folder: Path) -> list[InstalledPackage]:
    places = sorted([*folder.glob("*.dist-info"), *folder.glob("*.egg-info")])
    return [package for place in places if (package := _package_at(place))]


def _package_at(place: Path) -> InstalledPackage | None:
    """None for what an interrupted installation has left."""
    distribution = importlib.metadata.PathDistribution(place)
    if not (place.is_file() or any((place / name).exists() for name in ("METADATA", "PKG-INFO"))):
        return None
    name = distribution.metadata["Name"]
    if not name:
        return None
    digests = _file_digests(distribution.read_text("RECORD") or "", place.name)
    listed = (distribution.read_text("top_level.txt") or "").split()
    return InstalledPackage(
        name=canonicalize_name(name),
        version=distribution.version,
        build=hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest()[:6]
        if digests
        else "",
        metadata_folder=place,
        modules=frozenset(_outermost_modules(digests) or listed or [name.replace("-", "_")]),
        requirements=tuple(_requirements(distribution.requires or ())),
        is_compiled=any(Path(path).suffix == ".so" for path in digests),
    )


def _file_digests(record: str, metadata_name: str) -> dict[str, str]:
    """Without programs, bytecode and metadata, which differ from one installer to the next."""
    digests = {}
    for row in csv.reader(record.splitlines()):
        if len(row) > 1 and not row[0].startswith(("..", "bin/", metadata_name)):
            path, digest = row[:2]
            if "__pycache__/" not in path:
                digests[path] = digest
    return digests


def _outermost_modules(paths: Iterable[str]) -> set[str]:
    """Empty for an editable installation, whose files lie elsewhere."""
    sources = [path.split("/") for path in paths if path.rpartition(".")[2] in ("py", "so")]
    packages = {".".join(parts[:-1]) for parts in sources if parts[-1] == "__init__.py"}
    found = set()
    for *folders, file_name in sources:
        parents = (".".join(folders[: end + 1]) for end in range(len(folders)))
        alone = ".".join([*folders, file_name.partition(".")[0]])
        found.add(next((parent for parent in parents if parent in packages), alone))
    return {name for name in found if not name.startswith("__editable__")}


def _requirements(texts: Iterable[str]) -> Iterable[Requirement]:
    for text in texts:
        with contextlib.suppress(InvalidRequirement):  # old packages have some, which pip ignores
            requirement = Requirement(text)
            if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
                yield requirement
