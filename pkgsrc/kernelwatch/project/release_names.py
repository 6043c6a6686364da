"""What users type for a release: `2.14.1`, `v2.14.1`, `torch-2.14.1`, `dgl==1.1.3` or a wheel."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from kernelwatch.errors import UserError
from kernelwatch.measure import libraries
from kernelwatch.project import releases, vcs
from kernelwatch.project.releases import Release, Releases

_NAME = re.compile(r"(?:([A-Za-z][\w.-]*?)(?:-|==))?v?(\d+\.\d[\w.+]*)")
_SHORT = {"pyg": "torch-geometric", "pytorch": "torch"}
_NEAREST = 5


@dataclass(frozen=True)
class Wanted:
    """A release that may have no row yet."""

    distribution: str
    version: Version
    index: str | None = None  # or the path of its wheel

    @property
    def name(self) -> str:
        return f"{self.distribution}-{self.version}"

    @property
    def axis(self) -> str:
        return releases.RELEASES if self.distribution == "torch" else self.distribution

    def row_in(self, rows: Releases) -> Release | None:
        for row in rows.axes.get(self.axis, []):
            named = row.name.removeprefix(f"{self.distribution}-")
            if _version(named) == self.version:
                return row
        return None


def read(project: Path, rows: Releases, name: str) -> Release | Wanted | None:
    """None for a name that is git's, or that looks like no release of a known library."""
    if row := rows.find(name):
        return row
    wanted = parse(name)
    if not wanted or vcs.knows(project, name):
        return None
    if not wanted.index and wanted.distribution not in known_distributions(rows):
        return None
    return wanted.row_in(rows) or wanted


def parse(name: str) -> Wanted | None:
    if name.endswith(".whl"):
        return _release_in_wheel(Path(name).expanduser())
    match = _NAME.fullmatch(name)
    if not match:
        return None
    version = _version(match[2])
    if not version:
        return None
    distribution = str(canonicalize_name(match[1] or "torch"))
    return Wanted(_SHORT.get(distribution, distribution), version)


def known_distributions(rows: Releases) -> set[str]:
    """A slip of the hand must not install a stranger's package."""
    listed = (item for row in rows.rows for item in (*row.packages, *row.extensions))
    table = (library.distribution for library in libraries.LIBRARIES.values())
    return {*table, *map(releases.distribution_of, listed), *rows.axes} - {releases.RELEASES}


def nearest(version: Version, available: set[Version]) -> str:
    """Its neighbours in order, for a message."""
    order = sorted(v for v in available if version.is_prerelease or not v.is_prerelease)
    at = sum(other < version for other in order)
    first = max(0, min(at - _NEAREST // 2 - 1, len(order) - _NEAREST))
    return ", ".join(map(str, order[first : first + _NEAREST]))


def unlisted(wanted: Wanted, rows: Releases) -> UserError:
    listed = {Version(row.version) for row in rows.axes.get(wanted.axis, [])}
    others = f" The nearest that are: {nearest(wanted.version, listed)}." if listed else ""
    return UserError(
        f"{wanted.name} is not in {releases.FILE_NAME}, and so has no results here."
        f" `asv run {wanted.name}` adds and measures it.{others}"
    )


def _release_in_wheel(path: Path) -> Wanted:
    if not path.is_file():
        raise UserError(f"There is no wheel at {path}.")
    try:
        distribution, version, _, _ = parse_wheel_filename(path.name)
    except InvalidWheelFilename as error:
        raise UserError(
            f"{path} was renamed, and its name must give its version: {error}"
        ) from None
    # Another build than the index's must not take that one's place in a series.
    labelled = version if version.local else Version(f"{version}+wheel")
    return Wanted(distribution, labelled, str(path.absolute()))


def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None
