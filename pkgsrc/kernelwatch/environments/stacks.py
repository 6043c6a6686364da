"""A stack is the cached virtual environment of one torch release in `releases.toml`."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.environments import extensions, installed, installer, interpreter
from kernelwatch.errors import UserError
from kernelwatch.project.releases import Release, distribution_of, same_release
from kernelwatch.system import commands, files

# A virtual environment cannot be renamed into place, so a file says that it is whole.
_MARKER = "complete"


def stacks_dir() -> Path:
    return files.cache_dir() / "stacks"


def overlays_dir() -> Path:
    return files.cache_dir() / "overlays"


def compile_allowed(by_default: bool = True) -> bool:
    value = os.environ.get("KERNELWATCH_COMPILE", str(int(by_default)))
    if value not in ("0", "1"):
        raise UserError(f"KERNELWATCH_COMPILE must be 0 or 1, not {value!r}.")
    return value == "1"


@dataclass(frozen=True)
class Stack:
    release: Release

    @property
    def folder(self) -> Path:
        """Named after the row's content, so that an edited row gets a new stack."""
        row = self.release
        content = repr((row.python, row.requirements, row.extensions, row.indexes))
        return stacks_dir() / f"{row.stack_name}-{hashlib.sha256(content.encode()).hexdigest()[:8]}"

    @property
    def python(self) -> Path:
        return self.folder / "venv/bin/python"

    @property
    def extensions_dir(self) -> Path:
        """Apart from the environment, since it may be added later."""
        return self.folder / "extensions"

    @property
    def ready(self) -> bool:
        return is_complete(self.folder) and self.python.exists() and not self._mismatches()

    def _mismatches(self) -> list[str]:
        versions = installed.versions_in(*self.folder.glob("venv/lib/*/site-packages"))
        return installed.mismatches(self.release.requirements, versions, self.release.python)

    def check_prerequisites(self) -> None:
        """Raise, before any download, if the stack cannot be made here."""
        if self.ready:
            return
        try:
            installer.find_python(self.release.python)
        except UserError as error:
            raise UserError(f"{self.release.stack_name}: {error}") from None
        stacks_dir().mkdir(parents=True, exist_ok=True)
        free_gb = (shutil.disk_usage(stacks_dir()).free + files.size_of(self.folder)) / 1e9
        if free_gb < self.release.disk_gb:
            raise UserError(
                f"{self.release.stack_name} needs {self.release.disk_gb:g} GB in {stacks_dir()},"
                f" and {free_gb:.1f} GB are free. Remove stacks with `kernelwatch stacks remove`,"
                " or point KERNELWATCH_CACHE at a larger disk."
            )

    def create(self) -> None:
        with files.locked(self.folder):
            if self.ready:
                return
            self.check_prerequisites()
            row = self.release
            wrong = self._mismatches() if is_complete(self.folder) else []
            if wrong:
                commands.announce(f"the stack {row.stack_name} has {', and '.join(wrong)}")
            commands.announce(
                f"making the stack {row.stack_name}, a virtual environment of up to"
                f" {row.disk_gb:g} GB"
            )
            (self.folder / _MARKER).unlink(missing_ok=True)
            venv = self.folder / "venv"
            try:
                shutil.rmtree(venv, ignore_errors=True)
                base = installer.find_python(row.python)
                purpose = f"create an environment for {row.stack_name}"
                installer.uv("venv", "--no-project", "--python", base, venv, purpose=purpose)
                install_packages(self.python, row)
                require_release(self.python, row)
            except BaseException:
                shutil.rmtree(venv, ignore_errors=True)
                raise
            (self.folder / _MARKER).touch()

    def add_extensions(self, *, may_compile: bool, retry: bool = False) -> None:
        row = self.release

        def fill(folder: Path) -> None:
            target = interpreter.probe(self.python)
            wheels = extensions.wheels(target, row.extensions, may_compile=may_compile, retry=retry)
            install_wheels(self.python, wheels, "--target", folder)

        if row.extensions:
            installed.ensure_folder(self.extensions_dir, row.extensions, row.python, fill)


def install_packages(python: Path, release: Release) -> None:
    purpose, own_places = f"install the packages of {release.stack_name}", dict(release.indexes)
    requirements, places = [], installer.Places.usual()
    for item in release.requirements:
        requirement, own = installer.from_place(item, own_places.get(distribution_of(item)))
        requirements.append(requirement)
        if own:
            # First and alone, or another index's build could be taken for it.
            options: commands.Command = ["--python", python, "--no-deps", requirement]
            installer.pip("install", *options, purpose=purpose, places=own)
            places += own
    # Whatever uv's settings say, those builds stay.
    options = ["--python", python, "--no-upgrade", "--no-reinstall", *requirements]
    installer.pip("install", *options, purpose=purpose, places=places)
    versions = interpreter.distributions(python)
    installed.require_versions(release.requirements, versions, interpreter.version(python))


def install_wheels(python: Path, wheels: list[Path], *options: str | Path) -> None:
    purpose = f"install {', '.join(wheel.name for wheel in wheels)}"
    arguments: commands.Command = ["--python", python, "--no-deps", *options, *wheels]
    installer.pip(
        "install", *arguments, purpose=purpose, places=installer.Places(is_exclusive=True)
    )


def require_release(python: Path, release: Release) -> None:
    found = interpreter.probe(python).torch
    if not same_release(found, release.torch):
        raise UserError(f"The label {release.stack_name} is wrong: {python} has torch {found}.")


def is_complete(folder: Path) -> bool:
    return (folder / _MARKER).exists()


def cached() -> list[Path]:
    """Every stack's folder, including half-made ones and those of rows since edited."""
    return sorted(stacks_dir().glob("torch-*"))


def remove(folder: Path) -> None:
    with files.locked(folder):
        (folder / _MARKER).unlink(missing_ok=True)
        # Renamed first: half a folder of extensions would pass for a whole one.
        if (folder / "extensions").exists():
            (folder / "extensions").rename(tempfile.mkdtemp(dir=folder))
        shutil.rmtree(folder)


def drop_downloads() -> None:
    """uv's cache would keep a removed stack's files on the disk. Other stacks keep theirs."""
    installer.uv("cache", "clean", "--quiet", purpose="empty uv's cache")
    if not cached():
        shutil.rmtree(overlays_dir(), ignore_errors=True)
