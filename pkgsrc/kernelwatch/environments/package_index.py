"""What the user's index has of a package: its versions, and the day on which each came."""

from __future__ import annotations

import datetime
import json
import re
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from kernelwatch.environments import installer
from kernelwatch.environments.installer import Places
from kernelwatch.errors import UserError
from kernelwatch.measure import libraries
from kernelwatch.system import commands

PYTHONS = [f"3.{minor}" for minor in range(8, 17)]
# pip takes any failure for an index without the package, and says so only in its verbose log.
_FAILURE = re.compile(r"Could not fetch URL ((?:https?)://\S+): (?!404 )(.*) - skipping")


@dataclass(frozen=True)
class Listing:
    versions: set[Version]
    failures: list[str]  # of the places that did not answer, and may have more

    def require_complete(self) -> None:
        """Before anything is concluded from a version's absence."""
        if self.failures:
            raise UserError(
                "\n".join(["An index could not be asked:", *self.failures])
                + "\nFor 401 or 403, check its address and your credentials. Otherwise try later."
            )


def versions(distribution: str, python: str, places: Places) -> Listing:
    """Those that install on this Python and this machine. uv has no command for this."""
    options = ["--json", "--pre", "--python-version", python, "--retries=1"]
    if libraries.library_by_distribution(distribution).wheels_only:
        options.append("--only-binary=:all:")
    env = {
        "PIP_NO_INDEX": str(not places.index),
        "PIP_INDEX_URL": places.index or installer.PYPI,
        # pip takes an empty variable for one that is not set.
        "PIP_EXTRA_INDEX_URL": " ".join([*places.extra_indexes, " "]),
        "PIP_FIND_LINKS": " ".join([*places.links, " "]),
    }
    command = commands.pip(Path(sys.executable), "index", "versions", "-vv", *options, distribution)
    try:
        said = commands.run(command, f"list the versions of {distribution}", env=env)
        found = json.loads(said.splitlines()[-1])["versions"]
    except commands.Failed as error:
        said, found = error.output, []
        if "No matching distribution" not in said:
            raise
    failures = [f"{address}: {cause}" for address, cause in _FAILURE.findall(said)]
    return Listing(set(map(Version, found)), failures)


def versions_by_python(distribution: str, places: Places) -> dict[str, Listing]:
    installer.pip_settings()  # once, and not in every thread
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda python: versions(distribution, python, places), PYTHONS)
        return dict(zip(PYTHONS, found, strict=True))


def name_at(address: str) -> str:
    """Of the package at a repository's or an archive's address. uv may have to build it."""
    commands.announce(f"asking {address} for the name of its package")
    with tempfile.NamedTemporaryFile("w", suffix=".in") as listing:
        listing.write(address)
        listing.flush()
        options = ["--no-deps", "--no-header", "--no-annotate", "--python", sys.executable]
        resolved = installer.pip("compile", *options, listing.name, purpose=f"fetch {address}")
    return Requirement(resolved.strip()).name


def first_upload(distribution: str, version: Version, python: str, places: Places) -> datetime.date:
    """Today, where the index keeps no such times, as a folder does not."""
    with tempfile.TemporaryDirectory() as scratch:
        wanted, lock = Path(scratch, "requirements.in"), Path(scratch, "pylock.toml")
        wanted.write_text(f"{distribution}=={version}")
        # Told its metadata, uv neither downloads the package nor builds it.
        Path(scratch, "uv.toml").write_text(f'[[dependency-metadata]]\nname = "{distribution}"\n')
        options = [
            "--no-deps",
            "--universal",
            "--python",
            sys.executable,
            "--python-version",
            python,
        ]
        installer.pip(
            "compile",
            *options,
            f"--config-file={scratch}/uv.toml",
            f"--output-file={lock}",
            wanted,
            purpose=f"ask when {distribution} {version} was released",
            places=places,
        )
        packages = tomllib.loads(lock.read_text())["packages"]
    files = (file for one in packages for file in [one.get("sdist", {}), *one.get("wheels", [])])
    days = (file["upload-time"].date() for file in files if "upload-time" in file)
    return min(days, default=datetime.date.today())
