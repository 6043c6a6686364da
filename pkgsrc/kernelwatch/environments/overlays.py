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
    base = _base(python, [hold for hold in holds if hold != overlay])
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


def fill_for_trial(
    folder: Path, together: Sequence[Overlay], python: Path, needs: Sequence[str]
) -> None:
    """With these packages, and what the interpreter lacks of the first one's needs.

    It is used once, so it shares no versions with the library's other releases, and a compile that
    has failed before is tried again.
    """
    base = _base(python, holds=[])
    for overlay in together:
        if overlay.library.compiled:
            _unpack_extension(overlay, python, folder, retry=True)
        else:
            _install_alone(overlay, _target(base, folder))
    needed = companions.versions_with_needs(together[0], base, needs)
    _install_needed(together[0], base, needed, folder)


def _base(python: Path, holds: Sequence[Overlay]) -> Base:
    versions = interpreter.distributions(python)
    held = [hold.requirement for hold in holds]
    if "torch" in versions:
        held.append(f"torch=={versions['torch']}")
    return Base(python, interpreter.version(python), versions, tuple(sorted(held)))


def is_installed(overlay: Overlay, python: Path) -> bool:
    own = interpreter.distributions(python).get(overlay.distribution, "")
    return same_release(own, overlay.version)


def _unpack_extension(overlay: Overlay, python: Path, folder: Path, *, retry: bool = False) -> None:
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
        wheels = extensions.wheels(
            target, [overlay.requirement], may_compile=may_compile, retry=retry
        )
        stacks.install_wheels(python, wheels, "--target", folder)


def _install(
    overlay: Overlay, base: Base, shared: Versions, folder: Path, for_python: str | None
) -> None:
    commands.announce(f"fetching {overlay.name} into a cached folder of its own")
    _install_alone(overlay, _target(base, folder, for_python))
    needed = companions.needed_versions(overlay, base, shared)
    _install_needed(overlay, base, needed, folder, for_python)
    for name in sorted(needed.keys() & base.versions.keys()):
        commands.announce(
            f"{overlay.name} is measured with {name} {needed[name]}, in place of"
            f" {base.versions[name]}"
        )


def _target(base: Base, folder: Path, for_python: str | None = None) -> commands.Command:
    """uv's options to install into the folder what it is asked for, and no more."""
    options: list[str | Path] = ["--python", base.python, "--no-deps", "--target", folder]
    if for_python:
        # Source is built by this Python, and uv refuses the result unless it suits that one too.
        options += ["--python-version", for_python]
    return options


def _install_alone(overlay: Overlay, target: commands.Command) -> None:
    requirement, own = installer.from_place(overlay.requirement, overlay.index)
    installer.pip("install", *target, requirement, purpose=f"install {overlay.name}", places=own)


def _install_needed(
    overlay: Overlay, base: Base, needed: Versions, folder: Path, for_python: str | None = None
) -> None:
    if not needed:
        return
    pins, places = companions.pins(needed), companions.places_of(overlay)
    target = _target(base, folder, for_python)
    installer.pip("install", *target, *pins, purpose=f"install {overlay.name}", places=places)
    installed.require_versions(pins, installed.versions_in(folder), base.python_version)
