"""Finding the history repository that a command works on."""

from __future__ import annotations

from pathlib import Path

from asv import util
from asv.config import Config

from kernelwatch.errors import UserError


def root() -> Path:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / "asv.conf.json").exists():
            return folder
    raise UserError("No asv.conf.json here or above. Run this in a history repository.")


def results_dir(project: Path) -> Path:
    try:
        return project / str(Config.load(str(project / "asv.conf.json")).results_dir)
    except (util.UserError, ValueError) as error:
        raise UserError(f"asv.conf.json cannot be read: {error}") from None
