"""uv, under the user's pip settings, none of which it reads itself."""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement

from kernelwatch.errors import UserError
from kernelwatch.system import commands, files

PYPI = "https://pypi.org/simple"
# pip's setting, and the variables that tell uv the same.
_VARIABLES = {
    "cert": ["SSL_CERT_FILE"],
    "client-cert": ["SSL_CLIENT_CERT"],
    "constraint": ["UV_CONSTRAINT"],
    "default-timeout": ["UV_HTTP_TIMEOUT"],
    "timeout": ["UV_HTTP_TIMEOUT"],
    "proxy": ["HTTP_PROXY", "HTTPS_PROXY"],
    "trusted-host": ["UV_INSECURE_HOST"],
}
_settings: dict[str, dict[str, str]] = {}


@dataclass(frozen=True)
class Places:
    """Where packages are looked for."""

    index: str | None = None
    extra_indexes: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)  # pages or folders that list files

    @classmethod
    def usual(cls) -> Places:
        pip = pip_settings()
        own = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
        # pip passes over a folder that is not there, and uv would stop.
        links = [x for x in pip.get("find-links", "").split() if "://" in x or os.path.exists(x)]
        if pip.get("no-index", "").lower() in ("1", "true", "yes", "on"):
            return cls(links=links)
        index = own or pip.get("index-url") or PYPI
        return cls(index, pip.get("extra-index-url", "").split(), links)

    @classmethod
    def only(cls, place: str) -> Places:
        """An index, a page of links that ends in `.html`, a folder of wheels, or one wheel."""
        place = os.path.expanduser(os.path.expandvars(place))
        if "://" in place:
            return cls(links=[place]) if place.endswith((".html", ".htm")) else cls(place)
        if not os.path.exists(place):
            raise UserError(f"{place} is neither an address nor a file or folder on this machine.")
        path = Path(place).absolute()
        return cls(links=[(path.parent if path.suffix == ".whl" else path).as_uri()])

    def __add__(self, other: Places) -> Places:
        first, *others = [*filter(None, [self.index, other.index]), None]
        extra = [*self.extra_indexes, *filter(None, others), *other.extra_indexes]
        return Places(first, extra, self.links + other.links)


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
    *arguments: str | Path, purpose: str, env: Mapping[str, str] | None = None, log: bool = False
) -> str:
    """Its standard output, or with `log` all that it said."""
    try:
        from uv import find_uv_bin
    except ModuleNotFoundError:  # a pack does not carry it
        raise UserError(f"Could not {purpose}: that takes uv, which is not installed.") from None
    ours = {"UV_CACHE_DIR": str(cache_dir()), "UV_NO_PROGRESS": "1", "NO_COLOR": "1"}
    return commands.run([find_uv_bin(), *arguments], purpose, env={**ours, **(env or {})}, log=log)


def pip(
    *arguments: str | Path, purpose: str, places: Places | None = None, log: bool = False
) -> str:
    """`uv pip`. Addresses go into variables, where other users cannot read their passwords."""
    places, settings = places or Places.usual(), pip_settings()
    env = {
        # pip trusts the system's certificates, and takes the best match of all its indexes.
        "UV_SYSTEM_CERTS": "1",
        "UV_INDEX_STRATEGY": os.environ.get("UV_INDEX_STRATEGY", "unsafe-best-match"),
        **{
            variable: " ".join(settings[name].split())
            for name, variables in _VARIABLES.items()
            for variable in variables
            if settings.get(name) and not (variable[:3] == "UV_" and variable in os.environ)
        },
    }
    if places.index and places.index != PYPI:
        env["UV_DEFAULT_INDEX"] = places.index
    if places.extra_indexes:
        env["UV_EXTRA_INDEX_URL"] = " ".join(places.extra_indexes)
    options = [f"--find-links={link}" for link in places.links]
    if not places.index:
        options.append("--no-index")
    return uv("pip", *arguments, *options, purpose=purpose, env=env, log=log)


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
