"""What a remedy changes in a script, and what several changes come to."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from dataclasses import dataclass

from kernelwatch.remedies.sources import edits
from kernelwatch.remedies.sources.edits import Edit, EditedFile
from kernelwatch.remedies.sources.files import ScriptFile


@dataclass(frozen=True)
class FileChange:
    file: ScriptFile
    edit: Edit
    modules: tuple[str, ...] = ()  # that its code names


@dataclass(frozen=True)
class LinesToPaste:
    """For where the user's files have no clear place for an edit."""

    where: str  # as "Before training"
    lines: str
    statement: str  # that has the same effect from outside
    is_about_model: bool = False  # then that is run just before a model's first call


Change = FileChange | LinesToPaste


@dataclass(frozen=True)
class ChangedScript:
    files: dict[ScriptFile, EditedFile]
    to_paste: list[LinesToPaste]
    uses_tunedops: bool


def combined(changes: Iterable[Change]) -> ChangedScript:
    """Raises ConflictingEdits if two of them replace the same code."""
    by_file: dict[ScriptFile, list[FileChange]] = collections.defaultdict(list)
    to_paste = []
    for change in dict.fromkeys(changes):
        if isinstance(change, FileChange):
            by_file[change.file].append(change)
        else:
            to_paste.append(change)
    files = {}
    uses_tunedops = any("tunedops" in change.statement for change in to_paste)
    for file, own in by_file.items():
        modules = [module for change in own for module in change.modules]
        files[file] = edits.edited(file, [change.edit for change in own], modules)
        uses_tunedops = uses_tunedops or "tunedops" in modules
    return ChangedScript(files, to_paste, uses_tunedops)
