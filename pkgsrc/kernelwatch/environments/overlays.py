"""A folder that puts another version of one package in front of an interpreter's own.

It holds that package, and what the interpreter lacks of its requirements.
"""

from __future__ import annotations

import hashlib
import re
import tempfile
from pathlib import Path

from kernelwatch.environments import extensions, installer, interpreter, stacks
from kernelwatch.environments.installer import Places
from kernelwatch.project.releases import Overlay, same_release
from kernelwatch.system import commands, files

PACKED = "overlays"  # in a pack, with a folder for each overlay and Python


def folder_of(overlay: Overlay, python: Path, for_python: str | None = None) -> Path:
    """With `for_python`, such as "3.12", it is for a node that has that one."""
    installed = interpreter.distributions(python)
    content = repr((overlay, str(python), sorted(installed.items()), for_python))
    key = hashlib.sha256(content.encode()).hexdigest()[:8]
    folder = stacks.overlays_dir() / f"{overlay.name}-{key}"
    with files.locked(folder.parent):
        if not folder.exists():
            with files.staged(folder) as partial:
                if overlay.library.compiled:
                    _unpack_extension(overlay, python, partial)
                else:
                    _install(overlay, python, installed, partial, for_python)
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
    overlay: Overlay, python: Path, installed: dict[str, str], folder: Path, for_python: str | None
) -> None:
    commands.announce(f"fetching {overlay.name}, as an overlay")
    requirement, own = installer.from_place(overlay.requirement, overlay.index)
    purpose, usual = f"install {overlay.name}", Places.usual()
    target: list[str | Path] = ["--python", python, "--no-deps", "--target", folder]
    if for_python:
        # Source is built by this Python, and uv refuses the result unless it suits that one too.
        target += ["--python-version", for_python]
    installer.pip("install", *target, requirement, purpose=purpose, places=own)
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as held:
        held.write(f"torch=={installed['torch']}" if "torch" in installed else "")
        held.flush()
        options: commands.Command = [
            "--dry-run",
            "--break-system-packages",
            "--python",
            python,
            "-c",
            held.name,
        ]
        places = usual + own if own else usual
        plan = installer.pip(
            "install", *options, requirement, purpose=purpose, places=places, log=True
        )
    lacking = [
        f"{name}=={version}"
        for name, version in re.findall(r"^ \+ ([\w.-]+)==(\S+)", plan, re.MULTILINE)
        if name != overlay.distribution
    ]
    if lacking:
        installer.pip("install", *target, *lacking, purpose=purpose, places=places)
