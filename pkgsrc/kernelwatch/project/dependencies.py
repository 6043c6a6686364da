"""A repository's dependencies as requirements for the rows of `releases.toml`."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from kernelwatch.errors import UserError
from kernelwatch.project import declarations
from kernelwatch.project.releases import distribution_of
from kernelwatch.redaction import without_credentials

_SUPPLIED_BY_STACKS = {"torch", "torch-scatter", "torch-sparse", "pyg-lib", "kernelwatch"}
# Each release of torch installs its own exact versions of these, which `pip freeze` then lists.
# NVIDIA's other packages, such as nvidia-ml-py and DALI, are the project's own choice.
_INSTALLED_BY_TORCH = re.compile(
    r"nvidia-.*-cu\d+"
    r"|nvidia-(cuda-.*|cublas|cudnn|cufft|cufile|curand|cusolver|cusparse|cusparselt|nccl"
    r"|nvjitlink|nvshmem|nvtx)"
    r"|cuda-(bindings|pathfinder|toolkit)|(pytorch-)?triton"
)
_TIED_TO_TORCH = {"torchvision", "torchaudio"}  # each release of torch needs its own
_ITSELF = re.compile(r"\./?(\[.*\])?")
_ADDRESS = re.compile(r"([\w+]+://\S+)(\s*;.*)?")

NameAt = Callable[[str], str]  # the name of the package at an address; it may raise UserError


@dataclass(frozen=True)
class Dependencies:
    requirements: list[str]
    gaps: list[str]  # a sentence for each thing that is declared and not among them


class _LeftOutError(Exception):
    """Its message says why a line cannot go into a row."""


def repository_dependencies(folder: Path, name_at: NameAt) -> Dependencies:
    """Apart from torch, its CUDA libraries and what is built against it: the stacks have those."""
    requirements: list[str] = []
    gaps: list[str] = []
    for declared in declarations.in_repository(folder):
        gaps += declared.gaps
        settled = _SUPPLIED_BY_STACKS | set(map(distribution_of, requirements))
        for line in declared.lines:
            if _ITSELF.fullmatch(line.text):
                continue
            try:
                requirement = _requirement(line.text, name_at)
            except _LeftOutError as reason:
                shown = without_credentials(line.text)
                gaps.append(f"`{shown}` in {line.file.name} is left out: {reason}.")
                continue
            name = requirement.name = canonicalize_name(requirement.name)
            if name not in settled and not _INSTALLED_BY_TORCH.fullmatch(name):
                requirements.append(name if name in _TIED_TO_TORCH else str(requirement))
    return Dependencies(list(dict.fromkeys(requirements)), gaps)


def _requirement(text: str, name_at: NameAt) -> Requirement:
    if text.startswith("-"):
        raise _LeftOutError("releases.toml takes packages and `indexes`, but no option of pip")
    without_ssh_user = text.replace("://git@", "://")
    if without_credentials(without_ssh_user) != without_ssh_user:
        raise _LeftOutError("its address holds a secret, and releases.toml is committed")
    if address := _ADDRESS.fullmatch(text):
        text = f"{_named(address[1], name_at)} {address[2] or ''}"
    elif text.endswith((".whl", ".tar.gz", ".zip")) and "://" not in text:
        raise _LeftOutError("it is a file on this machine")
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise _LeftOutError("it is neither a package of an index nor an address") from None
    place = urlsplit(requirement.url or "")
    if place.scheme == "file" and not Path(unquote(place.path)).exists():  # as conda freezes them
        raise _LeftOutError("its file is not on this machine")
    return requirement


def _named(address: str, name_at: NameAt) -> str:
    """`name @ address`. A repository's name is often not its package's."""
    location, _, fragment = address.partition("#")
    parts = {}
    for part in filter(None, fragment.split("&")):
        key, _, value = part.partition("=")
        parts[key] = value
    name = parts.pop("egg", "").partition("==")[0]
    if parts:
        location += "#" + "&".join(f"{key}={value}" for key, value in parts.items())
    try:
        return f"{name or name_at(location)} @ {location}"
    except UserError:
        raise _LeftOutError("it could not be asked for its name. Write `NAME @ ADDRESS`") from None
