"""The libraries that asv's explorer would load from CDNs, fetched once from npm's registry."""

from __future__ import annotations

import hashlib
import http.client
import io
import os
import tarfile
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.errors import UserError
from kernelwatch.system import files

NPM = "https://registry.npmjs.org"
_MOST_BYTES = 2**24


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    sha256: str  # of its archive
    members: dict[str, str]  # by the name under which asv's page asks for each


PACKAGES = (
    Package(
        "jquery",
        "3.3.1",
        "2c7c70a1e796c1568ff05d45a8cb2da2a0fc6e37426c65e4eef6ee55e217933e",
        {"jquery-3.3.1.min.js": "dist/jquery.min.js"},
    ),
    Package(
        "bootstrap",
        "3.1.1",
        "23b27da4dd80b8fbe8972ac4be87037627e007ad5dd1edb27435844f0a4646a0",
        {f"bootstrap.min.{kind}": f"dist/{kind}/bootstrap.min.{kind}" for kind in ("css", "js")},
    ),
    Package(
        "flot",
        "0.8.3",
        "5e4cea78a9efa2d3dbba363ac76c688951e6c638ee916883c36e23516208b1ed",
        {
            f"jquery.flot{part}.min.js": f"jquery.flot{part}.js"
            for part in ("", ".time", ".selection", ".categories")
        },
    ),
    Package(
        "flot-orderbars",
        "1.0.0",
        "e5523ee7cca778f194b34fc31afb6dda40bf1557e6669fda4730c29f53e87101",
        {"jquery.flot.orderBars.js": "js/jquery.flot.orderBars.js"},
    ),
    Package(
        "blueimp-md5",
        "2.19.0",
        "0fff5798c7733b21f3e4c0de69ccba12af266e0f01c3e3a41051c0e49a655512",
        {"md5.min.js": "js/md5.min.js"},
    ),
    Package(
        "stupid-table-plugin",
        "1.1.3",
        "1186089584b7c2f7fec9ad4232e9aa1adbfea273eaa233b713beb8c2c916b4ac",
        {"stupidtable.min.js": "stupidtable.min.js"},
    ),
)


def folder() -> Path:
    """It exists only when it is whole."""
    return files.cache_dir() / "explorer" / hashlib.sha256(repr(PACKAGES).encode()).hexdigest()[:12]


def fetch() -> Path:
    with files.locked(folder().parent):
        if not folder().exists():
            with files.staged(folder()) as partial:
                for package in PACKAGES:
                    _unpack(package, _download(package), partial)
    return folder()


def _download(package: Package) -> bytes:
    registry = (os.environ.get("NPM_CONFIG_REGISTRY") or NPM).rstrip("/")
    url = f"{registry}/{package.name}/-/{package.name}-{package.version}.tgz"
    try:
        with urllib.request.urlopen(url, timeout=20) as response:
            archive: bytes = response.read(_MOST_BYTES)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UserError(
            f"{package.name} {package.version} could not be fetched for asv's explorer ({error})."
            " NPM_CONFIG_REGISTRY names a mirror."
        ) from None
    if hashlib.sha256(archive).hexdigest() != package.sha256:
        raise UserError(f"{package.name} {package.version} came with the wrong checksum.")
    return archive


def _unpack(package: Package, archive: bytes, destination: Path) -> None:
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for name, member in package.members.items():
            content = tar.extractfile(f"package/{member}")
            assert content
            (destination / name).write_bytes(content.read())
