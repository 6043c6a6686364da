"""The versions of its requirements that a library's release is measured with.

Alone, each release would take the newest that it allows, and those would move with the library.
So the releases of an axis share one set of versions, or as few sets as will serve them.
"""

from __future__ import annotations

import hashlib
import importlib.metadata
import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from kernelwatch.environments import installed, installer, stacks
from kernelwatch.environments.installer import Places
from kernelwatch.errors import UserError
from kernelwatch.project.releases import Overlay, distribution_of
from kernelwatch.system import commands, files

Versions = dict[str, str]  # by distribution


@dataclass(frozen=True)
class Base:
    """The interpreter that an overlay goes in front of."""

    python: Path
    python_version: str  # such as "3.11"
    versions: Mapping[str, str]  # of all that it has
    held: tuple[str, ...]  # requirements that no overlay may break

    def digest(self, *more: object) -> str:
        content = repr((str(self.python), sorted(self.versions.items()), self.held, more))
        return hashlib.sha256(content.encode()).hexdigest()[:8]


def pins(versions: Mapping[str, str]) -> list[str]:
    return [f"{name}=={version}" for name, version in sorted(versions.items())]


def places_of(*overlays: Overlay) -> Places:
    """Where their requirements are looked for."""
    places = Places.usual()
    for index in dict.fromkeys(overlay.index for overlay in overlays):
        if index:
            places += Places.only(index)
    return places


def shared_versions(overlay: Overlay, base: Base) -> Versions:
    """What the releases around this one need beyond the base, or in place of the base's own.

    The answer for the whole axis is kept, so that an index's later uploads do not split it.
    """
    if len(overlay.axis) < 2:
        return {}
    path = stacks.overlays_dir() / f"{overlay.distribution}-{base.digest(overlay.axis)}.json"
    with files.locked(path.parent):
        by_release = json.loads(path.read_text()) if path.exists() else {}
        if overlay.name not in by_release:
            by_release = _versions_by_release(_requirements_by_release(overlay, base), base)
            files.write_json(path, by_release)
    return dict(by_release[overlay.name])


def needed_versions(overlay: Overlay, base: Base, shared: Versions) -> Versions:
    """What the overlay holds beside its library."""
    requirement, _ = installer.from_place(overlay.requirement, overlay.index)
    # The base's own version must not show through on a side that could do without the package.
    replaced = {name: version for name, version in shared.items() if name in base.versions}
    return _versions_to_install([requirement, *pins(replaced)], pins(shared), [overlay], base)


def versions_with_needs(overlay: Overlay, base: Base, needs: Sequence[str]) -> Versions:
    """What the base lacks of the library's requirements, and of these further ones."""
    if overlay.library.compiled:  # uv would have to build it to learn its requirements
        return _versions_to_install(list(needs), [], [overlay], base) if needs else {}
    requirement, _ = installer.from_place(overlay.requirement, overlay.index)
    return _versions_to_install([requirement, *needs], [], [overlay], base)


def _requirements_by_release(overlay: Overlay, base: Base) -> dict[Overlay, list[str]]:
    """Without any other release that cannot be had here, such as a wheel on another machine."""
    commands.announce(f"finding packages that serve every listed release of {overlay.distribution}")
    found = {}
    for release in overlay.axis:
        try:
            found[release] = _requirements(release, base)
        except UserError:
            if release == overlay:
                raise
            commands.announce(f"{release.name} cannot be installed here, and is passed over")
    return found


def _requirements(release: Overlay, base: Base) -> list[str]:
    requirement, places = installer.from_place(release.requirement, release.index)
    with tempfile.TemporaryDirectory(dir=stacks.overlays_dir()) as folder:
        options: commands.Command = ["--python", base.python, "--no-deps", "--target", folder]
        purpose = f"install {release.name}"
        installer.pip("install", *options, requirement, purpose=purpose, places=places)
        found = importlib.metadata.distributions(path=[folder])
        stated = [item for distribution in found for item in distribution.requires or ()]
    return list(filter(None, map(_in_standard_form, stated)))


def _in_standard_form(requirement: str) -> str | None:
    """uv allows old forms such as `torch>=1.8.*` in a package's metadata, and nowhere else.

    One that cannot be mended counts only when its own release is installed.
    """
    try:
        return str(Requirement(re.sub(r"([<>]=?\s*[\d.]+)\.\*", r"\1", requirement)))
    except InvalidRequirement:
        return None


def _versions_by_release(requirements: dict[Overlay, list[str]], base: Base) -> dict[str, Versions]:
    """From the newest release down, each joins those after it if one set serves them all."""
    found: dict[str, Versions] = {release.name: {} for release in requirements}
    group: list[Overlay] = []
    for release in reversed(requirements):
        for candidate in ([*group, release], [release]):
            together = [item for member in candidate for item in requirements[member]]
            versions = _solution(together, candidate, base)
            if versions is not None:
                group = candidate
                found.update({member.name: versions for member in group})
                break
    return found


def _solution(requirements: list[str], releases: list[Overlay], base: Base) -> Versions | None:
    """None where the requirements contradict each other."""
    try:
        return _versions_to_install(requirements, [], releases, base)
    except commands.Failed as failure:
        if "No solution found" in failure.output:
            return None
        raise


def _versions_to_install(
    requirements: list[str], constraints: list[str], releases: Sequence[Overlay], base: Base
) -> Versions:
    """Apart from the library itself. uv keeps what the base has, wherever that serves."""
    purpose = f"install {releases[-1].name}"
    if base.held:
        purpose += f" beside {', '.join(base.held)}"
    with tempfile.TemporaryDirectory() as scratch:
        wanted, limits = Path(scratch, "requirements.txt"), Path(scratch, "constraints.txt")
        wanted.write_text("\n".join(requirements))
        limits.write_text("\n".join([*base.held, *constraints]))
        options: list[str | Path] = ["--dry-run", "--break-system-packages"]
        options += ["--python", base.python, "--requirements", wanted, "--constraints", limits]
        places = places_of(*releases)
        plan = installer.pip("install", *options, purpose=purpose, places=places, log=True)
    planned = dict(re.findall(r"^ \+ ([\w.-]+)==(\S+)", plan, re.MULTILINE))
    planned.pop(releases[0].distribution, None)
    asked = [*requirements, *base.held, *constraints]
    in_plan = [item for item in asked if distribution_of(item) in planned]
    installed.require_versions(in_plan, planned, base.python_version)
    return planned
