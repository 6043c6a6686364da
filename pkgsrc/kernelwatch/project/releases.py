"""Reads and checks `releases.toml`, the list of releases that a history measures.

A `[[release]]` row is one version of torch, with the Python and the packages that go with it. Its
virtual environment is called a stack. A `[[library]]` row is one version of another package, which
is put in front of a stack's own as an overlay. Torch's rows form one axis of the history, and each
library's rows another.
"""

from __future__ import annotations

import dataclasses
import datetime
import hashlib
import math
import re
import tomllib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from kernelwatch.errors import UserError
from kernelwatch.measure import libraries
from kernelwatch.measure.libraries import Library

FILE_NAME = "releases.toml"
FORMAT = 1
TUNEDOPS = "pkgsrc/tunedops"
FLAT = "."  # the `subject` of a repository whose modules lie at its top
RELEASES = "releases"  # torch's axis. A library's is named after its distribution


@dataclass(frozen=True)
class Overlay:
    """One package at one version, which is put in front of a stack's own."""

    distribution: str
    version: str
    index: str | None = None
    # The listed releases of the library on the same stack, oldest first, with this one.
    axis: tuple[Overlay, ...] = dataclasses.field(default=(), compare=False, repr=False)

    @property
    def name(self) -> str:
        return f"{self.distribution}-{self.version}"

    @property
    def requirement(self) -> str:
        return f"{self.distribution}=={self.version}"

    @property
    def library(self) -> Library:
        return libraries.library_by_distribution(self.distribution)


@dataclass(frozen=True)
class Release:
    """A release of torch, or with an `overlay` one of a library, on the stack of that torch."""

    torch: str
    date: datetime.date
    python: str
    packages: tuple[str, ...] = ()
    extensions: tuple[str, ...] = ()
    disk_gb: float = 5.0
    interpreter: str | None = None  # the user's own, in place of a stack
    label: str | None = None  # tells it from PyPI's build
    indexes: tuple[tuple[str, str], ...] = ()  # packages, each with the one place to take it from
    overlay: Overlay | None = None

    @property
    def name(self) -> str:
        return self.overlay.name if self.overlay else self.stack_name

    @property
    def stack_name(self) -> str:
        if self.label:
            return f"torch-{self.torch.partition('+')[0]}+{self.label}"
        return f"torch-{self.torch}"

    @property
    def axis(self) -> str:
        return self.overlay.distribution if self.overlay else RELEASES

    @property
    def version(self) -> str:
        """Of the package that its axis moves."""
        return self.overlay.version if self.overlay else self.torch

    @property
    def module(self) -> str:
        """Of that package."""
        return self.overlay.library.module if self.overlay else "torch"

    @property
    def id(self) -> str:
        """Stands in for a commit hash: asv cuts it to 8 characters and splits on `-`."""
        return hashlib.sha1(self.name.encode(), usedforsecurity=False).hexdigest()

    @property
    def requirements(self) -> tuple[str, ...]:
        return (f"torch=={self.torch}", *self.packages)

    def is_version(self, found: str) -> bool:
        """Any build of the release matches (`+cu130`); a nightly or a candidate does not."""
        return same_release(found, self.version)


def same_release(one: str, other: str) -> bool:
    try:
        return Version(Version(one).public) == Version(Version(other).public)
    except InvalidVersion:
        return False


@dataclass(frozen=True)
class Releases:
    rows: tuple[Release, ...]  # oldest first
    pinned: Release  # the stack of the main axis
    tunedops: str  # the revision of the code under test that the release axis holds still
    subject: str = TUNEDOPS  # the folder of the package that is taken from each commit, or FLAT
    baseline: str | None = None  # the commit that times are paired with
    libraries: tuple[Release, ...] = ()  # by library, and then oldest first

    @property
    def axes(self) -> dict[str, list[Release]]:
        found: dict[str, list[Release]] = {}
        for row in (*self.rows, *self.libraries):
            found.setdefault(row.axis, []).append(row)
        return found

    @property
    def is_flat(self) -> bool:
        return self.subject == FLAT

    @property
    def package(self) -> str:
        """Where the code goes within a folder on the module path, or FLAT for that folder."""
        return self.subject.rpartition("/")[2]

    def find(self, name: str) -> Release | None:
        """The row with this name, id or id prefix."""
        for row in (*self.rows, *self.libraries):
            if name == row.name or (len(name) >= 8 and row.id.startswith(name)):
                return row
        return None

    @staticmethod
    def recognised(point: str, versions: Mapping[str, str]) -> Release | None:
        """The release with this id, if it is one of those that a result's provenance names."""
        torch = Release(versions.get("torch", "").partition("+")[0], datetime.date.min, "")
        overlays = (
            Overlay(libraries.library_by_module(module).distribution, version.partition("+")[0])
            for module, version in versions.items()
        )
        rows = (
            torch,
            dataclasses.replace(torch, label=versions.get("sdk")),
            *(dataclasses.replace(torch, overlay=overlay) for overlay in overlays),
        )
        return next((row for row in rows if row.id == point), None)

    def require(self, name: str) -> Release:
        if row := self.find(name):
            return row
        known = ", ".join(row.name for row in (*self.rows, *self.libraries))
        raise UserError(f"{name} is not in {FILE_NAME}. Add a row for it, or use one of: {known}.")


def load(project: Path) -> Releases:
    path = project / FILE_NAME
    try:
        return _parse(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except FileNotFoundError:
        raise UserError(f"No {FILE_NAME} in {project}. Run this in a history repository.") from None
    except (OSError, RecursionError, ValueError) as error:
        raise UserError(f"{path}: {error}") from None


def _parse(data: dict[str, Any]) -> Releases:
    check_fields(
        data,
        "the top level",
        {"pinned": str, "release": list},
        {"format": int, "tunedops": str, "subject": str, "baseline": str, "library": list},
    )
    if data.get("format", FORMAT) != FORMAT:
        raise ValueError(f"format {data['format']} needs a newer kernelwatch")
    rows = [_parse_row(row, f"release {number}") for number, row in enumerate(data["release"], 1)]
    rows.sort(key=lambda row: (Version(row.torch), row.label or ""))
    names = [row.name for row in rows]
    stacks = {row.name: row for row in rows}
    library_rows = [
        _parse_library(row, f"library {number}", stacks)
        for number, row in enumerate(data.get("library", []), 1)
    ]
    library_rows.sort(key=lambda row: (row.axis, Version(row.version)))
    for name, count in Counter(row.name for row in (*rows, *library_rows)).items():
        if count > 1:
            raise ValueError(f"{name} has more than one row")
    if data["pinned"] not in names:
        raise ValueError(f"pinned is {data['pinned']!r}, which is none of: {', '.join(names)}")
    subject = data.get("subject", TUNEDOPS)
    if subject != FLAT and not re.fullmatch(r"(\w[\w.-]*/)*[A-Za-z_]\w*", subject):
        raise ValueError(
            'subject must be the folder of a package, such as "src/model", or "." for the modules'
            f" at the top, not {subject!r}"
        )
    return Releases(
        rows=tuple(rows),
        pinned=stacks[data["pinned"]],
        tunedops=data.get("tunedops", "HEAD"),
        subject=subject,
        baseline=data.get("baseline"),
        libraries=tuple(_with_its_axis(row, library_rows) for row in library_rows),
    )


def _with_its_axis(row: Release, library_rows: list[Release]) -> Release:
    assert row.overlay
    axis = tuple(
        other.overlay
        for other in library_rows
        if other.overlay and (other.axis, other.stack_name) == (row.axis, row.stack_name)
    )
    return dataclasses.replace(row, overlay=dataclasses.replace(row.overlay, axis=axis))


def _parse_row(row: Any, where: str) -> Release:
    if isinstance(row, dict) and "interpreter" in row:
        return _parse_own_interpreter(row, where)
    check_fields(
        row,
        where,
        {"torch": str, "date": datetime.date, "python": str},
        {
            "packages": list,
            "extensions": list,
            "disk_gb": (int, float),
            "indexes": dict,
            "label": str,
        },
    )
    _check_label(row, where)
    if not re.fullmatch(r"3\.([89]|[1-9]\d)", row["python"]):
        raise ValueError(
            f'{where}: python must look like "3.11", from 3.8 on, not {row["python"]!r}'
        )
    if not 0 <= row.get("disk_gb", 0) < math.inf:
        raise ValueError(f"{where}: disk_gb must be a number of gigabytes, not {row['disk_gb']}")
    lists = {key: tuple(row.get(key, ())) for key in ("packages", "extensions")}
    _check_version(row, "torch", where)
    _check_requirements(lists, where)
    indexes = _parse_indexes(row.get("indexes", {}), lists["packages"], where)
    return Release(**{**row, **lists, "indexes": indexes})


def _check_requirements(lists: dict[str, tuple[Any, ...]], where: str) -> None:
    """`lists` has the row's `packages` and its `extensions`."""
    pinned_by = {"torch": "torch"}  # for each distribution, the key of the row that pins it
    for key, requirements in lists.items():
        for requirement in requirements:
            try:
                name = distribution_of(requirement)
            except (InvalidRequirement, TypeError) as error:
                raise ValueError(f"{where}: {key}: {error}") from None
            # Two ranges may both hold, and markers may choose between two pins.
            if "==" not in requirement or ";" in requirement:
                continue
            if name in pinned_by:
                raise ValueError(
                    f"{where}: {key} has {requirement!r}, and `{pinned_by[name]}` pins it already"
                )
            pinned_by[name] = key
    for requirement in lists["extensions"]:
        if not re.fullmatch(r"[\w.-]+==[\w.]+", requirement):
            raise ValueError(f"{where}: pin the extension {requirement!r} as name==version")


def _parse_indexes(
    table: dict[str, Any], packages: tuple[str, ...], where: str
) -> tuple[tuple[str, str], ...]:
    listed = {"torch", *map(distribution_of, packages)}
    indexes = {canonicalize_name(name): place for name, place in table.items()}
    for name, place in indexes.items():
        if name not in listed or not isinstance(place, str) or not place:
            raise ValueError(
                f"{where}: indexes.{name} must be an address or a path in quotes, for torch or for"
                " one of the row's packages"
            )
    return tuple(sorted(indexes.items()))


def distribution_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def _parse_library(row: Any, where: str, stacks: dict[str, Release]) -> Release:
    required = {"name": str, "version": str, "date": datetime.date, "stack": str}
    check_fields(row, where, required, {"index": str})
    _check_version(row, "version", where)
    if row["stack"] not in stacks:
        raise ValueError(
            f"{where}: stack is {row['stack']!r}, which is none of: {', '.join(stacks)}"
        )
    try:
        name = canonicalize_name(row["name"], validate=True)
        overlay = Overlay(name, str(Version(row["version"])), row.get("index"))
    except ValueError as error:
        raise ValueError(f"{where}: name: {error}") from None
    if name in ("torch", "main", RELEASES):
        raise ValueError(f"{where}: name cannot be {name}, which has an axis already")
    return dataclasses.replace(stacks[row["stack"]], date=row["date"], overlay=overlay)


def _check_version(row: dict[str, Any], key: str, where: str) -> None:
    try:
        Version(row[key])
    except InvalidVersion as error:
        raise ValueError(f"{where}: {error}, as its {key}") from None
    if row["date"].year < 1970:
        raise ValueError(f"{where}: date {row['date']} lies before 1970")


def _check_label(row: dict[str, Any], where: str) -> None:
    if "label" in row and not re.fullmatch(r"\w+(\.\w+)*", row["label"], re.ASCII):
        raise ValueError(
            f"{where}: the label {row['label']!r} may hold only letters, digits, `_`, `.`"
        )


def _parse_own_interpreter(row: dict[str, Any], where: str) -> Release:
    check_fields(
        row, where, {"torch": str, "date": datetime.date, "interpreter": str, "label": str}, {}
    )
    _check_label(row, where)
    _check_version(row, "torch", where)
    if not row["interpreter"].strip():
        raise ValueError(f"{where}: interpreter is empty")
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
        # To Python, true is a number and a time is a date.
        is_subtype = isinstance(value, bool | datetime.datetime) and kinds[key] is not bool
        if is_subtype or not isinstance(value, kinds[key]):
            raise ValueError(
                f"{where}: {key} = {value!r} has the wrong type"
                " (versions go in quotes; dates and numbers do not)"
            )
    if missing := [key for key in required if key not in table]:
        raise ValueError(f"{where} lacks {', '.join(missing)}")
