"""Noticing a torch release that `releases.toml` lacks."""

from __future__ import annotations

import datetime
import json
import urllib.request
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from kernelwatch.errors import UserError
from kernelwatch.project import releases
from kernelwatch.project.releases import Release
from kernelwatch.system import files

PYPI = "https://pypi.org/simple"
_SIMPLE_JSON = "application/vnd.pypi.simple.v1+json"


def add(project: Path, index: str = PYPI) -> Release | None:
    """Append a row for the index's newest release, if it is newer than all that are listed.

    It gets the Python and the packages of the last row, but no extensions, which take a compile.
    """
    last = [row for row in releases.load(project).rows if not row.interpreter][-1:]
    if not last:
        raise UserError(f"{releases.FILE_NAME} has no stack to take a new row's packages from.")
    uploads = _uploads(index)
    version = max(uploads, default=None)
    if version is None or version <= Version(last[0].torch):
        return None
    date, tags = uploads[version]
    python = last[0].python
    if f"cp{python.replace('.', '')}" not in tags:
        python = f"3.{min(int(tag[3:]) for tag in tags)}"
    row = Release(str(version), date, python, last[0].packages)
    path = project / releases.FILE_NAME
    text = (
        f'\n[[release]]\ntorch = "{row.torch}"\ndate = {row.date}\npython = "{row.python}"\n'
        f"packages = {json.dumps(row.packages)}\n"
    )
    files.write_atomically(path, path.read_bytes().rstrip(b"\n") + b"\n" + text.encode())
    return row


def _uploads(index: str) -> dict[Version, tuple[datetime.date, set[str]]]:
    """Each final release's first day, and the Pythons that it has Linux wheels for."""
    found: dict[Version, tuple[datetime.date, set[str]]] = {}
    try:
        request = urllib.request.Request(
            f"{index.rstrip('/')}/torch/", headers={"Accept": _SIMPLE_JSON}
        )
        with urllib.request.urlopen(request, timeout=60) as response:
            listed = json.load(response)["files"]
        for file in listed:
            if file.get("yanked") or not file["filename"].endswith(".whl"):
                continue
            _, version, _, tags = parse_wheel_filename(file["filename"])
            pythons = {
                t.interpreter for t in tags if "linux" in t.platform and t.interpreter[:3] == "cp3"
            }
            if pythons and not (version.is_prerelease or version.local):
                day = datetime.date.fromisoformat(file["upload-time"][:10])
                first, known = found.get(version, (day, set()))
                found[version] = (min(first, day), known | pythons)
    except (LookupError, OSError, TypeError, ValueError) as error:
        raise UserError(
            f"The index gave no list of torch's files with their upload times ({error!r})."
        ) from None
    return found
