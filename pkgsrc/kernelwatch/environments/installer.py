"""Installs packages with uv, translating the user's pip settings, which uv does not read."""

from __future__ import annotations

import ast
import math
import os
import re
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement

from kernelwatch.errors import UserError
from kernelwatch.system import commands, files

PYPI = "https://pypi.org/simple"
# All of uv's variables that can lead it to a package.
_PLACE_VARIABLES = (
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "UV_INDEX",
    "UV_EXTRA_INDEX_URL",
    "UV_FIND_LINKS",
    "UV_TORCH_BACKEND",
    "UV_CONSTRAINT",
    "UV_CONFIG_FILE",
)
# These make uv install something other than what it is asked for, or lead it to a project.
_IGNORED_VARIABLES = ("UV_OVERRIDE", "UV_EXCLUDE", "UV_WORKING_DIR")
# uv takes settings from the project that it runs in, or from a workspace around that. It is given
# an empty workspace, since `--no-config` would also lose the mirror in a user's own uv.toml.
_EMPTY_PROJECT = "[tool.uv.workspace]\n"
_settings: dict[str, dict[str, str]] = {}


@dataclass(frozen=True)
class Places:
    """Where packages are looked for."""

    index: str | None = None
    extra_indexes: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)  # addresses of pages or folders that list files
    is_exclusive: bool = False  # none that uv's own settings name is added

    @classmethod
    def usual(cls) -> Places:
        pip = pip_settings()
        listed = [*os.getenv("UV_FIND_LINKS", "").split(","), *pip.get("find-links", "").split()]
        links = list(filter(None, map(_address, filter(None, listed))))
        if pip.get("no-index", "").lower() in ("1", "t", "true", "y", "yes", "on"):
            return cls(links=links)
        own = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
        extra = f"{os.getenv('UV_EXTRA_INDEX_URL', '')} {pip.get('extra-index-url', '')}"
        return cls(own or pip.get("index-url") or PYPI, extra.split(), links)

    @classmethod
    def only(cls, place: str) -> Places:
        """An index, a page of links that ends in `.html`, a folder of wheels, or one wheel."""
        for name in re.findall(r"\$\{?([A-Za-z_]\w*)", place):
            if name not in os.environ:
                raise UserError(f"{place} needs the variable {name}, which is not set.")
        place = os.path.expanduser(os.path.expandvars(place))
        if "://" in place and not place.partition("?")[0].endswith((".html", ".htm")):
            return cls(place, is_exclusive=True)
        address = _address(place)
        if not address:
            raise UserError(f"{place} is neither an address nor a file or folder on this machine.")
        is_wheel = place.endswith(".whl")
        return cls(links=[address.rpartition("/")[0] if is_wheel else address], is_exclusive=True)

    def __add__(self, other: Places) -> Places:
        indexes = [index for index in (self.index, other.index) if index]
        first = indexes[0] if indexes else None
        extra = [*indexes[1:], *other.extra_indexes, *self.extra_indexes]
        return Places(first, extra, other.links + self.links)


def _address(place: str) -> str | None:
    """None for a folder that is not there, which pip passes over and at which uv would stop."""
    if "://" in place:
        return place
    path = Path(place).expanduser()
    return path.absolute().as_uri() if path.exists() else None


def pip_settings() -> dict[str, str]:
    """As `pip install` sees them, from all of its files and variables."""
    state = repr(sorted(item for item in os.environ.items() if item[0].startswith("PIP_")))
    if state not in _settings:
        listing = commands.run(commands.pip(Path(sys.executable), "config", "list"), "ask pip")
        given = dict(line.split("=", 1) for line in listing.splitlines())
        _settings[state] = {
            name.removeprefix(section): ast.literal_eval(value)
            for section in ("global.", "install.", ":env:.")
            for name, value in given.items()
            if name.startswith(section)
        }
    return _settings[state]


def cache_dir() -> Path:
    """Beside the stacks, which then share their files with it and with each other."""
    return files.cache_dir() / "uv"


def uv(
    *arguments: str | Path,
    purpose: str,
    env: Mapping[str, str | None] | None = None,
    log: bool = False,
) -> str:
    """Its standard output, or with `log` all that it said."""
    try:
        from uv import find_uv_bin
    except ModuleNotFoundError:  # a pack does not carry it
        raise UserError(f"Could not {purpose}: that takes uv, which is not installed.") from None
    ours = {"UV_CACHE_DIR": str(cache_dir()), "UV_NO_PROGRESS": "1", "NO_COLOR": "1"}
    variables = {**dict.fromkeys(_IGNORED_VARIABLES), **ours, **(env or {})}
    with tempfile.TemporaryDirectory() as project:
        Path(project, "pyproject.toml").write_text(_EMPTY_PROJECT)
        command: commands.Command = [find_uv_bin(), "--project", project, *arguments]
        return commands.run(command, purpose, env=variables, log=log)


def pip(
    *arguments: str | Path, purpose: str, places: Places | None = None, log: bool = False
) -> str:
    """`uv pip`. Addresses go into variables, where other users cannot read their passwords."""
    places = places or Places.usual()
    env: dict[str, str | None] = {**_pips_settings_for_uv()}
    options = [] if places.index else ["--no-index"]
    if places.is_exclusive:
        env |= dict.fromkeys(_PLACE_VARIABLES)
        options.append("--no-config")
    if places.index and places.index != PYPI:
        env["UV_DEFAULT_INDEX"] = places.index
    env["UV_EXTRA_INDEX_URL"] = " ".join(places.extra_indexes) or None
    env["UV_FIND_LINKS"] = ",".join(link.replace(",", "%2C") for link in places.links) or None
    return uv("pip", *arguments, *options, purpose=purpose, env=env, log=log)


def _pips_settings_for_uv() -> dict[str, str]:
    """uv's own variables go first."""
    pip = {name: " ".join(value.split()) for name, value in pip_settings().items()}
    certificates = os.path.expanduser(pip.get("cert", ""))
    timeout = pip.get("timeout") or pip.get("default-timeout")  # uv takes only whole seconds
    found = {
        # pip trusts the system's certificates, and takes the best match of all its indexes.
        "UV_SYSTEM_CERTS": "1",
        "UV_INDEX_STRATEGY": "unsafe-best-match",
        "SSL_CERT_DIR" if os.path.isdir(certificates) else "SSL_CERT_FILE": certificates,
        "SSL_CLIENT_CERT": os.path.expanduser(pip.get("client-cert", "")),
        "UV_CONSTRAINT": pip.get("constraint"),
        "UV_HTTP_TIMEOUT": timeout and str(math.ceil(float(timeout))),
        "UV_INSECURE_HOST": pip.get("trusted-host"),
        **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), pip.get("proxy")),
    }
    return {
        name: value
        for name, value in found.items()
        if value and not (name.startswith("UV_") and name in os.environ)
    }


def from_place(requirement: str, place: str | None) -> tuple[str, Places | None]:
    """What to ask for and where, so that the package comes from this place and from no other."""
    if not place:
        return requirement, None
    places = Places.only(place)
    if place.endswith(".whl") and "://" not in place:
        wheel = Path(os.path.expandvars(place)).expanduser().absolute()
        return f"{Requirement(requirement).name} @ {wheel.as_uri()}", places
    return requirement, places


def find_python(version: str) -> Path:
    """uv looks on PATH and among its own. Of pyenv's it would see only the active one."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    path = [
        Path(sys.base_prefix, "bin"),
        *(folder for folder in os.get_exec_path() if Path(folder) != pyenv / "shims"),
        *sorted(pyenv.glob(f"versions/{version}.*/bin"), reverse=True),
    ]
    env = {"PATH": os.pathsep.join(map(str, path))}
    try:
        found = uv("python", "find", "--system", "--no-project", version, purpose="", env=env)
    except UserError:
        raise UserError(
            f"Python {version} was not found on PATH, under pyenv or under uv."
            f" Install it with `uv python install {version}`."
        ) from None
    return Path(found.strip())
