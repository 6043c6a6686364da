"""pip's requirements files, with those that they include."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.errors import UserError

_INCLUDE = re.compile(r"(?:-r\s*|--requirement[\s=]+)(.+)")


@dataclass(frozen=True)
class RequirementLine:
    """A requirement, an address, a path or an option, as it was written."""

    text: str
    file: Path


def text_of(path: Path) -> str:
    """Empty for a file that is not there."""
    try:
        return path.read_text(encoding="utf-8-sig") if path.exists() else ""
    except UnicodeDecodeError:
        raise UserError(f"{path} is not in UTF-8. Save it so, and try again.") from None


def read(path: Path) -> list[RequirementLine]:
    return parse(text_of(path), path)


def parse(text: str, file: Path, including: tuple[Path, ...] = ()) -> list[RequirementLine]:
    """Without comments and hashes. `including` are the files that led to this one."""
    found = []
    without_comments = re.sub(r"(?m)(^|[ \t])#.*", "", text)
    for line in map(str.strip, without_comments.replace("\\\n", " ").splitlines()):
        include = _INCLUDE.fullmatch(line)
        if include and "://" not in line:
            found += _included(include[1].strip("'\""), file, including)
        elif line:
            without_options = re.sub(r"\s+--(hash|config-settings)\b.*", "", line)
            found.append(
                RequirementLine(re.sub(r"^(-e\s*|--editable[\s=]+)", "", without_options), file)
            )
    return found


def _included(name: str, file: Path, including: tuple[Path, ...]) -> list[RequirementLine]:
    path, chain = file.parent / name, (*including, file.resolve())
    if not path.is_file():
        raise UserError(f"{file} includes {name}, and there is no such file.")
    if path.resolve() in chain:
        raise UserError(f"{file} includes {name}, which includes it in turn.")
    return parse(text_of(path), path, chain)
