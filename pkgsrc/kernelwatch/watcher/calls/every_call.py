"""How `kernelwatch record` asks for all of a command's calls, and gets them. It needs no torch."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, NamedTuple

from kernelwatch.watcher.messages import WantedCall


class SeenCall(NamedTuple):
    function: str
    line: str  # the user's
    device: str
    row: str  # empty if it cannot be written as one
    obstacle: str = ""  # why not


@dataclass(frozen=True)
class EveryCall(WantedCall):
    """Each process notes its calls in a file at once, since it may be ended at any step."""

    folder: str = ""

    def note(self, call: SeenCall) -> None:
        with Path(self.folder, f"calls-{os.getpid()}").open("a") as file:
            file.write(json.dumps(call) + "\n")

    def noted(self) -> Iterator[SeenCall]:
        for path in sorted(Path(self.folder).glob("calls-*")):
            *whole_lines, _ = path.read_text().split("\n")
            for line in whole_lines:
                yield SeenCall(*json.loads(line))
