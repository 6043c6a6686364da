"""Giving a release its row of `releases.toml`, from what the index has."""

from __future__ import annotations

import contextlib
import datetime
import json
import re
import sys
import tempfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from kernelwatch.environments import installed, installer, package_index
from kernelwatch.environments.installer import Places
from kernelwatch.errors import UserError
from kernelwatch.project import compatibility, release_names, releases, vcs
from kernelwatch.project.release_names import Wanted
from kernelwatch.project.releases import Release, Releases
from kernelwatch.redaction import redacted
from kernelwatch.system import commands, files


def add(project: Path, wanted: Wanted) -> Release:
    _require_no_secret(wanted.index)
    with files.locked(project):
        rows = releases.load(project)
        if known := wanted.row_in(rows):
            return known
        if wanted.distribution == "torch":
            table, fields = "release", _torch_fields(wanted, rows)
        else:
            table, fields = "library", _library_fields(wanted, rows)
        path = project / releases.FILE_NAME
        old = path.read_bytes()
        text = f"\n\n[[{table}]]\n"
        text += "".join(f"{key} = {value}\n" for key, value in fields.items())
        newline = "\r\n" if b"\r\n" in old else "\n"
        files.write_atomically(path, old.rstrip() + text.replace("\n", newline).encode())
        try:
            row = wanted.row_in(releases.load(project))
        except UserError:
            files.write_atomically(path, old)
            raise
    assert row
    pins = ", ".join([f"Python {row.python}", *row.packages])
    what = f"in the environment of {row.stack_name}" if row.overlay else f"with {pins}"
    if vcs.is_history(project):
        what += f". Its row is now in {releases.FILE_NAME}; commit that with the results"
    commands.announce(f"{row.name} is measured {what}.")
    return row


def add_newest(project: Path, index: str | None = None) -> Release | None:
    """The index's newest final release of torch, if it is newer than all that are listed."""
    _require_no_secret(index)
    listed = [Version(row.torch) for row in releases.load(project).rows if not row.label]
    places = Places.only(index) if index else Places.usual()
    available: set[Version] = set()
    for listing in package_index.versions_by_python("torch", places).values():
        listing.require_complete()
        available |= listing.versions
    if not available:
        raise UserError("The index has no torch for this machine.")
    finals = [Version(version.public) for version in available if not version.is_prerelease]
    if not finals or (listed and max(finals) <= max(listed)):
        return None
    return add(project, Wanted("torch", max(finals), index))


def _require_no_secret(index: str | None) -> None:
    if index and redacted(index) != index:
        raise UserError(
            f"The address {index} holds a secret, and would be written to {releases.FILE_NAME},"
            " which is committed. Keep the secret in a variable, and name that in single quotes:"
            " --index 'https://user:$INDEX_TOKEN@host/simple'"
        )


def _torch_fields(wanted: Wanted, rows: Releases) -> dict[str, str]:
    """The row's values, as TOML.

    It gets the packages of the next later row, at no later versions than there. After the last row,
    it gets that one's, at their newest.
    """
    stacks = [row for row in rows.rows if not row.interpreter]
    later = [row for row in stacks if Version(row.torch) >= wanted.version]
    if later:
        model = later[0]
    elif stacks:
        model = stacks[-1]
    else:
        model = Release(str(wanted.version), datetime.date.min, python="3.11")
    version, python = _find(wanted, model.python, any_python=True)
    bounds = [_bound(item, str(version), capped=bool(later)) for item in model.packages]
    fields = {
        "torch": json.dumps(str(version)),
        "date": str(package_index.first_upload("torch", version, python, _places(wanted))),
        "python": json.dumps(python),
        "packages": json.dumps(_resolve(wanted, version, python, bounds)),
        "extensions": json.dumps(model.extensions),
        "disk_gb": f"{model.disk_gb:g}",
    }
    if version != wanted.version:
        fields["label"] = json.dumps(wanted.version.local)
    if wanted.index:
        fields["indexes"] = f"{{ torch = {json.dumps(wanted.index, ensure_ascii=False)} }}"
    return fields


def _bound(requirement: str, torch: str, *, capped: bool) -> str:
    """Another row's pin, loosened to the versions that may go with this torch."""
    parsed, name = Requirement(requirement), releases.distribution_of(requirement)
    if parsed.url or any(limit.operator != "==" for limit in parsed.specifier):
        return requirement
    limits = []
    if capped:
        limits = [f"<={pin.version.removesuffix('.*')}" for pin in parsed.specifier]
    if ceiling := compatibility.ceiling(name, torch):
        limits.append(f"<{ceiling}")
    extras = f"[{','.join(sorted(parsed.extras))}]" if parsed.extras else ""
    return name + extras + ",".join(limit.partition("+")[0] for limit in limits)


def _resolve(wanted: Wanted, version: Version, python: str, bounds: list[str]) -> list[str]:
    torch, own = installer.from_place(f"torch=={version}", wanted.index)
    with tempfile.NamedTemporaryFile("w", suffix=".in") as listing:
        listing.write("\n".join([torch, *bounds]))
        listing.flush()
        options = [
            "--no-header",
            "--no-annotate",
            "--python-version",
            python,
            "--python",
            sys.executable,
        ]
        resolved = installer.pip(
            "compile",
            *options,
            *(f"--only-binary={releases.distribution_of(b)}" for b in bounds if "@" not in b),
            listing.name,
            purpose=f"find packages that go with {wanted.name}",
            places=Places.usual() + own if own else None,
        )
    pins = dict(line.split("==") for line in resolved.splitlines() if "==" in line)
    pinned = [bound for bound in bounds if releases.distribution_of(bound) in pins]
    installed.require_versions(pinned, pins, python)
    requirements = []
    for bound in bounds:
        name = releases.distribution_of(bound)
        if name in pins:
            name_with_extras = re.split("[<>=!~]", bound)[0]
            requirements.append(f"{name_with_extras}=={pins[name]}")
        else:
            requirements.append(bound)
    return requirements


def _library_fields(wanted: Wanted, rows: Releases) -> dict[str, str]:
    stack = _stack_of_axis(wanted, rows)
    version, python = _find(wanted, stack.python or "3.11", any_python=False)
    fields = {
        "name": json.dumps(wanted.distribution),
        "version": json.dumps(str(wanted.version if wanted.version.local else version)),
        "date": str(
            package_index.first_upload(wanted.distribution, version, python, _places(wanted))
        ),
        "stack": json.dumps(stack.stack_name),
    }
    if wanted.index:
        fields["index"] = json.dumps(wanted.index, ensure_ascii=False)
    return fields


def _stack_of_axis(wanted: Wanted, rows: Releases) -> Release:
    """That of the axis so far, or else one on which any version of the library runs."""
    if known := rows.axes.get(wanted.axis):
        return known[0]
    order = [rows.pinned, *(row for row in reversed(rows.rows) if not row.interpreter)]
    unlimited = (row for row in order if not compatibility.ceiling(wanted.distribution, row.torch))
    return next(unlimited, rows.pinned)


def _places(wanted: Wanted) -> Places:
    return Places.only(wanted.index) if wanted.index else Places.usual()


def _find(wanted: Wanted, python: str, *, any_python: bool) -> tuple[Version, str]:
    """The version as the index spells it, and the nearest Python that it installs on."""
    places, is_wheel = _places(wanted), (wanted.index or "").endswith(".whl")
    sought = Version(wanted.version.public) if wanted.version.local == "wheel" else wanted.version

    def among(available: set[Version]) -> Version | None:
        builds = available if sought.local else {Version(v.public) for v in available}
        return next((version for version in builds if version == sought), None)

    listing = package_index.versions(wanted.distribution, python, places)
    if version := among(listing.versions):
        return version, python
    listing.require_complete()
    listings = package_index.versions_by_python(wanted.distribution, places)
    by_python = {other: listing.versions for other, listing in listings.items()}
    fitting = {}
    for other, found in by_python.items():
        if version := among(found):
            fitting[other] = version
    if fitting and any_python:
        order = sorted(fitting, key=lambda other: abs(int(other[2:]) - int(python[2:])))
        for other in order:
            with contextlib.suppress(UserError):
                installer.find_python(other)
                return fitting[other], other
        return fitting[order[0]], order[0]
    if fitting:
        raise UserError(
            f"{wanted.name} installs on Python {', '.join(fitting)}, and would be measured with"
            f" {python}. Give it a [[library]] row of {releases.FILE_NAME} with another `stack`."
        )
    if is_wheel:
        raise UserError(f"{wanted.index} is not for this machine, or for Python 3.8 or later.")
    available = {Version(v.public) for found in by_python.values() for v in found}
    nearest = release_names.nearest(wanted.version, available)
    raise UserError(
        f"The index has no {wanted.name} for this machine."
        + (f" The nearest are {nearest}." if nearest else " It has no other version either.")
    )
