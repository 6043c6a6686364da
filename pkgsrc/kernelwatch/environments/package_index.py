"""What the user's index has of a package: its versions, and the day on which each came."""

from __future__ import annotations

import datetime
import http.client
import json
import ssl
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.version import Version

from kernelwatch.environments import installer
from kernelwatch.environments.installer import Places
from kernelwatch.errors import UserError
from kernelwatch.measure import libraries
from kernelwatch.system import commands

PYTHONS = [f"3.{minor}" for minor in range(8, 17)]
_SIMPLE_JSON = "application/vnd.pypi.simple.v1+json"


def versions(distribution: str, python: str, places: Places) -> set[Version]:
    """Those that install on this Python and this machine. uv has no command for this."""
    options = ["--json", "--pre", "--python-version", python, "--retries=1"]
    if libraries.of_distribution(distribution).wheels_only:
        options.append("--only-binary=:all:")
    env = {
        "PIP_NO_INDEX": str(not places.index),
        "PIP_INDEX_URL": places.index or installer.PYPI,
        # pip takes an empty variable for one that is not set.
        "PIP_EXTRA_INDEX_URL": " ".join([*places.extra_indexes, " "]),
        "PIP_FIND_LINKS": " ".join([*places.links, " "]),
    }
    command = commands.pip(Path(sys.executable), "index", "versions", *options, distribution)
    try:
        listing = commands.run(command, f"list the versions of {distribution}", env=env)
    except UserError as error:
        if "Retrying" in str(error) or "Could not fetch" in str(error):
            raise
        return set()
    return set(map(Version, json.loads(listing.splitlines()[-1])["versions"]))


def versions_by_python(distribution: str, places: Places) -> dict[str, set[Version]]:
    installer.pip_settings()  # once, and not in every thread
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda python: versions(distribution, python, places), PYTHONS)
        return dict(zip(PYTHONS, found, strict=True))


def first_upload(distribution: str, version: Version, places: Places) -> datetime.date:
    """Today, where the index does not tell."""
    start = f"{distribution.replace('-', '_')}-{version.public}"
    starts = (f"{start}-", f"{start}+", f"{start}.tar")
    try:
        request = urllib.request.Request(
            f"{(places.index or '').rstrip('/')}/{distribution}/", headers={"Accept": _SIMPLE_JSON}
        )
        context = ssl.create_default_context(cafile=installer.pip_settings().get("cert"))
        with urllib.request.urlopen(request, timeout=30, context=context) as response:
            listed = json.load(response)["files"]
        days = (file["upload-time"][:10] for file in listed if file["filename"].startswith(starts))
        return datetime.date.fromisoformat(min(days))
    except (LookupError, OSError, TypeError, ValueError, http.client.HTTPException):
        return datetime.date.today()
