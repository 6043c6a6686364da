"""Whether a library's release works with a release of torch: the record of a trial, and its file.

The file has one trial on each line, in JSON, and only ever gains lines. So git can merge two
branches by keeping the lines of both, and a line that cannot be read costs no other.
"""

from __future__ import annotations

import dataclasses
import json
import re
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from kernelwatch.project import new_history
from kernelwatch.system import commands, files

# Not `.json`: asv takes each such file among the results for one of its own.
FILE_NAME = "compatibility.jsonl"
FORMAT = 1
_MERGE_RULE = f"{FILE_NAME} merge=union".encode()
_CONFLICT_MARKER = re.compile(rb"<{7}|\|{7}|={7}|>{7}")


class PairOutcome(StrEnum):
    WORKS = "works"
    NOT_INSTALLABLE = "cannot be installed or compiled"
    NOT_IMPORTABLE = "cannot be imported"
    STEP_FAILS = "the step fails"
    WRONG = "wrong result"
    NOT_TRIED = "not tried"  # is never stored

    @property
    def is_failure(self) -> bool:
        return self not in (PairOutcome.WORKS, PairOutcome.NOT_TRIED)


@dataclass(frozen=True)
class Pair:
    torch: str  # its version, such as "2.16.0"
    library: str  # its name for pip
    version: str


@dataclass(frozen=True)
class PairTrial:
    pair: Pair
    outcome: PairOutcome
    reason: str = ""  # the error, if it failed
    needs: tuple[str, ...] = ()  # requirements that were installed too, and that pip would not add
    imported: dict[str, str] = field(default_factory=dict)  # versions, by their names for pip
    python: str = ""  # such as "3.11"
    platform: str = ""  # such as "linux-x86_64"
    finished: str = ""  # in UTC, such as "2027-01-02T15:04:05Z"


def read(results: Path) -> list[PairTrial]:
    """A history's own, oldest first."""
    return _read_file(results / FILE_NAME)


def published() -> list[PairTrial]:
    """Those of kernelwatch's own history, which the wheel carries."""
    return _read_file(new_history.shipped(f"results/{FILE_NAME}"))


def add(trial: PairTrial, results: Path) -> None:
    line = json.dumps({"format": FORMAT, **dataclasses.asdict(trial)}).encode()
    with files.locked(results):
        _add_line(results / FILE_NAME, line)
        _add_line(results / ".gitattributes", _MERGE_RULE)


def _add_line(path: Path, line: bytes) -> None:
    lines = _lines(path)
    if line not in lines:
        files.write_atomically(path, b"\n".join([*lines, line, b""]))


def _lines(path: Path) -> list[bytes]:
    """Where git has left a conflict, those of both branches."""
    if not path.exists():
        return []
    lines = path.read_bytes().splitlines()
    return [line for line in lines if line.strip() and not _CONFLICT_MARKER.match(line)]


def _read_file(path: Path) -> list[PairTrial]:
    found, causes = [], []
    for line in dict.fromkeys(_lines(path)):
        try:
            found.append(_decoded(line))
        except (KeyError, RecursionError, TypeError, ValueError) as error:
            causes.append(f"{type(error).__name__}: {error}")
    if causes:
        commands.announce(
            f"{len(causes)} of the lines of {path} cannot be read, and were left as they are."
            f" The first: {causes[0]}"
        )
    return sorted(found, key=lambda trial: trial.finished)


def _decoded(line: bytes) -> PairTrial:
    fields = json.loads(line)
    if fields["format"] != FORMAT:
        raise ValueError(f"format {fields['format']} needs a newer kernelwatch")
    pair = fields["pair"]
    for requirement in (pair["library"], *fields["needs"]):
        Requirement(requirement)  # raises for anything else, which must not reach a command line
    return PairTrial(
        pair=Pair(str(Version(pair["torch"])), pair["library"], str(Version(pair["version"]))),
        outcome=PairOutcome(fields["outcome"]),
        reason=str(fields["reason"]),
        needs=tuple(fields["needs"]),
        imported=dict(fields["imported"]),
        python=str(fields["python"]),
        platform=str(fields["platform"]),
        finished=str(fields["finished"]),
    )
