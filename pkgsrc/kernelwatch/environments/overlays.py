"""An overlay is a folder with another version of one package, for the front of `sys.path`.

With it, a library's releases are measured in one environment. It holds that package, and those of
its requirements that the environment lacks.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from kernelwatch.environments import (
    companions,
    extensions,
    installed,
    installer,
    interpreter,
    stacks,
)
from kernelwatch.environments.companions import Base, Versions
from kernelwatch.project.releases import Overlay, same_release
from kernelwatch.system import commands

PACKED = "overlays"  # in a pack, with a folder for each overlay and Python


def folder_of(
    overlay: Overlay, python: Path, for_python: str | None = None, holds: Sequence[Overlay] = ()
) -> Path:
    """With `for_python`, such as "3.12", it is for a node that has that one.

    It has no other version of a package in `holds`, so the order of the overlays does not matter.
    """
    versions = interpreter.distributions(python)
    held = [hold.requirement for hold in holds if hold != overlay]
    if "torch" in versions:
        held.append(f"torch=={versions['torch']}")
    base = Base(python, interpreter.version(python), versions, tuple(sorted(held)))
    shared = {} if overlay.library.compiled else companions.shared_versions(overlay, base)
    key = base.digest(overlay, companions.pins(shared), for_python)
    folder = stacks.overlays_dir() / f"{overlay.name}-{key}"
    # The label that names a user's wheel is not in the wheel's metadata.
    wanted = overlay.requirement.removesuffix("+wheel")

    def fill(partial: Path) -> None:
        if overlay.library.compiled:
            _unpack_extension(overlay, python, partial)
        else:
            _install(overlay, base, shared, partial, for_python)

    installed.ensure_folder(folder, [wanted], base.python_version, fill)
    return folder


def is_installed(overlay: Overlay, python: Path) -> bool:
    own = interpreter.distributions(python).get(overlay.distribution, "")
    return same_release(own, overlay.version)


def _unpack_extension(overlay: Overlay, python: Path, folder: Path) -> None:
    target, may_compile = interpreter.probe(python), stacks.compile_allowed()
    if overlay.index:
        requirement, places = installer.from_place(overlay.requirement, overlay.index)
        options: commands.Command = [
            "--python",
            python,
            "--no-deps",
            "--target",
            folder,
            requirement,
        ]
        installer.pip("install", *options, purpose=f"install {overlay.name}", places=places)
    else:
        wheels = extensions.wheels(target, [overlay.requirement], may_compile=may_compile)
        stacks.install_wheels(python, wheels, "--target", folder)


def _install(
    overlay: Overlay, base: Base, shared: Versions, folder: Path, for_python: str | None
) -> None:
    commands.announce(f"fetching {overlay.name} into a cached folder of its own")
    requirement, own = installer.from_place(overlay.requirement, overlay.index)
    purpose = f"install {overlay.name}"
    target: list[str | Path] = ["--python", base.python, "--no-deps", "--target", folder]
    if for_python:
        # Source is built by this Python, and uv refuses the result unless it suits that one too.
        target += ["--python-version", for_python]
    installer.pip("install", *target, requirement, purpose=purpose, places=own)
    needed = companions.needed_versions(overlay, base, shared)
    if not needed:
        return
    pins, places = companions.pins(needed), companions.places_of(overlay)
    installer.pip("install", *target, *pins, purpose=purpose, places=places)
    installed.require_versions(pins, installed.versions_in(folder), base.python_version)
    for name in sorted(needed.keys() & base.versions.keys()):
        commands.announce(
            f"{overlay.name} is measured with {name} {needed[name]}, in place of"
            f" {base.versions[name]}"
        )
