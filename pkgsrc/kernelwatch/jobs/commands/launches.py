"""The sides of a check, ready to start: each with its values, and the scripts that it needs."""

from __future__ import annotations

import dataclasses
import filecmp
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.containment.plan import Edits
from kernelwatch.engine.commands.launches import Borrowing, CommandSide, Launcher, PreparedSide
from kernelwatch.jobs.commands import variations
from kernelwatch.system import commands


@dataclass(frozen=True)
class PreparedPair:
    old: PreparedSide
    new: PreparedSide

    @property
    def labels(self) -> tuple[str, str]:
        return self.old.side.label, self.new.side.label

    @property
    def is_varied(self) -> bool:
        return self.old.side.values != self.new.side.values

    def files_that_differ(self) -> set[Path]:
        """Between their commits."""
        old, new = self.old.of_commit, self.new.of_commit
        in_both = old.written.keys() & new.written.keys()
        alike = {
            path
            for path in in_both
            if old.written[path].is_file()
            and new.written[path].is_file()
            and filecmp.cmp(old.written[path], new.written[path], shallow=False)
        }
        return ({*old.written, *new.written} - alike) | (set(old.removed) ^ set(new.removed))


class Preparer:
    """Adds what only a check needs: varied values, and a script that a commit lacks."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher

    def prepare(self, side: CommandSide, borrowing: Borrowing | None = None) -> PreparedSide:
        """It makes the side's stack if need be."""
        prepared = self._launcher.prepare(side, borrowing)
        missing = prepared.missing_scripts
        for path in missing:
            commands.announce(f"{side.label} has no {path.name}, so it runs the working tree's.")
        removed = tuple(path for path in prepared.of_commit.removed if path not in missing)
        return dataclasses.replace(
            prepared,
            command=variations.with_values(prepared.command, dict(side.values)),
            of_commit=Edits(prepared.of_commit.written, removed),
        )
