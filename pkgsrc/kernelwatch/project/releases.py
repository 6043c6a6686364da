"""The rows of `releases.toml`."""

from __future__ import annotations

import datetime
import hashlib
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from kernelwatch.errors import UserError

FILE_NAME = "releases.toml"
FORMAT = 1
TUNEDOPS = "pkgsrc/tunedops"


@dataclass(frozen=True)
class Release:
    torch: str
    date: datetime.date
    python: str
    packages: tuple[str, ...] = ()
    extensions: tuple[str, ...] = ()
    disk_gb: float = 5.0
    interpreter: str | None = None  # the user's own, in place of a stack
    label: str | None = None  # tells it from PyPI's build

    @property
    def name(self) -> str:
        return (
            f"torch-{self.torch.partition('+')[0]}+{self.label}"
            if self.label
            else f"torch-{self.torch}"
        )

    @property
    def id(self) -> str:
        """Stands in for a commit hash: asv cuts it to 8 characters and splits on `-`."""
        return hashlib.sha1(self.name.encode(), usedforsecurity=False).hexdigest()

    @property
    def requirements(self) -> tuple[str, ...]:
        return (f"torch=={self.torch}", *self.packages)

    def is_version(self, found: str) -> bool:
        """Any build of the release matches (`+cu130`); a nightly or a candidate does not."""
        try:
            return Version(Version(found).public) == Version(Version(self.torch).public)
        except InvalidVersion:
            return False


@dataclass(frozen=True)
class Releases:
    rows: tuple[Release, ...]  # oldest first
    pinned: Release  # the stack of the main axis
    tunedops: str  # the revision of the code under test that the release axis holds still
    subject: str = TUNEDOPS  # the folder of the package that is taken from each commit
    baseline: str | None = None  # the commit that times are paired with

    @property
    def package(self) -> str:
        return self.subject.rpartition("/")[2]

    def find(self, name: str) -> Release | None:
        """The row with this name, id or id prefix."""
        for row in self.rows:
            if name == row.name or (len(name) >= 8 and row.id.startswith(name)):
                return row
        return None

    @staticmethod
    def name_of(point: str, torch: str, label: str | None) -> str | None:
        """The name of the release with this id, if it is one of this torch version."""
        rows = (
            Release(torch.partition("+")[0], datetime.date.min, "", label=x) for x in (None, label)
        )
        return next((row.name for row in rows if row.id == point), None)

    def require(self, name: str) -> Release:
        if row := self.find(name):
            return row
        known = ", ".join(row.name for row in self.rows)
        raise UserError(f"{name} is not in {FILE_NAME}. Add a row for it, or use one of: {known}.")


def load(project: Path) -> Releases:
    path = project / FILE_NAME
    try:
        return _parse(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except FileNotFoundError:
        raise UserError(f"No {FILE_NAME} in {project}. Run this in a history repository.") from None
    except ValueError as error:
        raise UserError(f"{path}: {error}") from None


def _parse(data: dict[str, Any]) -> Releases:
    check_fields(
        data,
        "the top level",
        {"pinned": str, "release": list},
        {"format": int, "tunedops": str, "subject": str, "baseline": str},
    )
    if data.get("format", FORMAT) != FORMAT:
        raise ValueError(f"format {data['format']} needs a newer kernelwatch")
    rows = sorted(
        (_parse_row(row, f"release {number}") for number, row in enumerate(data["release"], 1)),
        key=lambda row: (Version(row.torch), row.label or ""),
    )
    names = [row.name for row in rows]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"{name} has more than one row")
    if data["pinned"] not in names:
        raise ValueError(f"pinned is {data['pinned']!r}, which is none of: {', '.join(names)}")
    subject = data.get("subject", TUNEDOPS)
    if not re.fullmatch(r"(\w[\w.-]*/)*[A-Za-z_]\w*", subject):
        raise ValueError(
            f'subject must be the folder of a package, such as "src/model", not {subject!r}'
        )
    pinned = rows[names.index(data["pinned"])]
    return Releases(
        tuple(rows), pinned, data.get("tunedops", "HEAD"), subject, data.get("baseline")
    )


def _parse_row(row: Any, where: str) -> Release:
    if isinstance(row, dict) and {"interpreter", "label"} & row.keys():
        return _parse_own(row, where)
    check_fields(
        row,
        where,
        {"torch": str, "date": datetime.date, "python": str},
        {"packages": list, "extensions": list, "disk_gb": (int, float)},
    )
    if not re.fullmatch(r"3\.\d+", row["python"]):
        raise ValueError(f'{where}: python must look like "3.11", not {row["python"]!r}')
    lists = {key: tuple(row.get(key, ())) for key in ("packages", "extensions")}
    try:
        Version(row["torch"])
        for requirement in lists["packages"] + lists["extensions"]:
            Requirement(requirement)
    except (InvalidRequirement, InvalidVersion, TypeError) as error:
        raise ValueError(f"{where}: {error}") from None
    for requirement in lists["extensions"]:
        if not re.fullmatch(r"[\w.-]+==[\w.]+", requirement):
            raise ValueError(f"{where}: pin the extension {requirement!r} as name==version")
    return Release(**{**row, **lists})


def _parse_own(row: dict[str, Any], where: str) -> Release:
    check_fields(
        row, where, {"torch": str, "date": datetime.date, "interpreter": str, "label": str}, {}
    )
    if not re.fullmatch(r"\w+(\.\w+)*", row["label"], re.ASCII):
        raise ValueError(
            f"{where}: the label {row['label']!r} may hold only letters, digits, `_`, `.`"
        )
    try:
        Version(row["torch"])
    except InvalidVersion as error:
        raise ValueError(f"{where}: {error}") from None
    return Release(**row, python="")


def check_fields(
    table: Any, where: str, required: dict[str, Any], optional: dict[str, Any]
) -> None:
    if not isinstance(table, dict):
        raise ValueError(f"{where} must be a table")
    kinds = required | optional
    for key, value in table.items():
        if key not in kinds:
            raise ValueError(f"{where} has the unknown key {key!r}; known: {', '.join(kinds)}")
        if not isinstance(value, kinds[key]):
            raise ValueError(
                f"{where}: {key} = {value!r} has the wrong type"
                " (versions go in quotes; dates and numbers do not)"
            )
    if missing := [key for key in required if key not in table]:
        raise ValueError(f"{where} lacks {', '.join(missing)}")
