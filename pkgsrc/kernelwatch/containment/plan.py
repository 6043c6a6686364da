"""What the keeper of one command is asked to do."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path


class Protection(Enum):
    """The best first."""

    LAYERS = "layers"  # namespaces, in which every write lands in a layer that is thrown away
    GUARDED_COPY = "guarded copy"  # a copy of the project, and Landlock refuses other writes
    COPY = "copy"  # a copy of the project, and nothing guards the other files


@dataclass(frozen=True)
class Edits:
    """How the files that the command sees differ from the real ones."""

    written: dict[Path, Path] = field(default_factory=dict)  # each path, and the file to put there
    removed: tuple[Path, ...] = ()

    def __or__(self, other: Edits) -> Edits:
        return Edits(self.written | other.written, self.removed + other.removed)


@dataclass(frozen=True)
class SandboxPlan:
    protection: Protection
    words: tuple[str, ...]
    env: dict[str, str]
    project: Path  # the folder that is copied, where there are no layers
    working_folder: Path  # the project, or a folder in it
    private: Path  # an empty folder for the layers or the copy
    output: Path  # the folder that gets the files `stdout` and `stderr`
    writable: tuple[Path, ...]  # real files and folders, whose changes last
    has_network: bool
    edits: Edits
    places_to_write: tuple[Path, ...]  # see `ownership.py`
