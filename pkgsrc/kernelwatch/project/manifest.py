"""`packed.json`: the commits that a pack carries. Without git, a pack asks this instead."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

FILE_NAME = "packed.json"
FINISHED = "finished"  # a file beside it, once a run has measured all that it was asked to


@dataclass(frozen=True)
class PackedCommit:
    name: str  # as it was given to `pack`
    hash: str
    date: int  # milliseconds, as asv keeps dates
    tunedops: str | None  # the git tree of its tunedops


@dataclass(frozen=True)
class Manifest:
    commits: list[PackedCommit]
    extensions: list[str]  # requirements whose sources are packed
    baseline: str  # the commit that times are paired with

    def find(self, name: str) -> PackedCommit | None:
        for commit in self.commits:
            if name == commit.name or (len(name) >= 7 and commit.hash.startswith(name)):
                return commit
        return None

    def write(self, project: Path) -> None:
        (project / FILE_NAME).write_text(json.dumps(dataclasses.asdict(self), indent=1))


def load(project: Path) -> Manifest | None:
    """None unless the project is an unpacked pack."""
    path = project / FILE_NAME
    if not path.exists():
        return None
    data = json.loads(path.read_text())
    return Manifest(**{**data, "commits": [PackedCommit(**commit) for commit in data["commits"]]})
