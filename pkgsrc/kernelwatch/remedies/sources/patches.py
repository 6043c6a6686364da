"""The difference between the user's files and their edited copies, for `git apply` or `patch`."""

from __future__ import annotations

import difflib
import io
import os
from collections.abc import Mapping
from pathlib import Path

from kernelwatch.remedies.sources.edits import EditedFile
from kernelwatch.remedies.sources.files import ScriptFile

_NO_NEWLINE = b"\n\\ No newline at end of file\n"


def folder_for(edited: Mapping[ScriptFile, EditedFile]) -> Path:
    """In which the patch is applied: the working folder, unless a file lies outside it."""
    return Path(os.path.commonpath([Path.cwd(), *(file.path.parent for file in edited)]))


def unified(edited: Mapping[ScriptFile, EditedFile]) -> bytes:
    patch, folder = b"", folder_for(edited)
    for file in sorted(edited, key=lambda file: file.path):
        name = os.fsencode(file.path.relative_to(folder))
        if b" " in name:
            name += b"\t"  # or else `patch` would end the name at the space
        old, new = (
            io.BytesIO(file.original).readlines(),
            io.BytesIO(edited[file].contents).readlines(),
        )
        lines = difflib.diff_bytes(difflib.unified_diff, old, new, b"a/" + name, b"b/" + name)
        for line in lines:
            patch += line if line.endswith(b"\n") else line + _NO_NEWLINE
    return patch
