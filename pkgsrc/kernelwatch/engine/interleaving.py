"""Processes that take turns, a few milliseconds each. `measure/interleaved.py` is their part.

A shared machine's speed changes within a second, so this is as close as two measurements must
lie for that to cancel. A process that waits is stopped, or its idle threads would spin.
"""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from kernelwatch.measure import interleaved, settings

_PAUSE_SECONDS = 0.01
_REGAINED_SECONDS = 0.2  # of patience, by each turn on a quiet machine


class Member(Protocol):
    case: Hashable  # the members of one case take the same number of turns
    said: str  # empty once it has ended
    turns: int  # that it needs in this series; 0 for any number
    series_seconds: float  # that its turns are to take, if any number will do

    def resume(self, reply: int) -> None: ...

    def listen(self) -> None: ...


@dataclass
class _Series:
    members: list[Member] = field(default_factory=list)
    reply: int = 0
    clean: int = 0
    endured: int = 0  # disturbed turns for which no patience was left
    seconds: float = 0.0

    def is_over(self) -> bool:
        turns, needed = self.clean + self.endured, max(member.turns for member in self.members)
        if not any(member.said for member in self.members):
            return True
        if needed:
            return turns >= needed
        budget = max(member.series_seconds for member in self.members)
        return interleaved.enough(turns, self.seconds / len(self.members), budget)


def others_are_running() -> bool:
    """While all of our processes are stopped. They take a moment to stop, so it looks again."""
    for _ in range(4):
        running = Path("/proc/loadavg").read_text().split()[3].partition("/")[0]
        if int(running) <= 1:
            return False
        time.sleep(2e-4)
    return True


class Interleaver:
    """Turns that other work has disturbed are discarded, for as long as its patience lasts."""

    def __init__(self, is_busy: Callable[[], bool] = others_are_running) -> None:
        self._is_busy = is_busy
        self._patience = self._most_patience = settings.patience()

    def run(self, members: Sequence[Member], *, on_gpu: bool = False) -> None:
        """Until all have ended. Each has said START, or has ended already."""
        while waiting := [member for member in members if member.said]:
            cases: dict[Hashable, _Series] = {}
            for member in waiting:
                cases.setdefault(member.case, _Series()).members.append(member)
            while going := [one for one in cases.values() if not one.is_over()]:
                for series in going:
                    self._turn(series)
            stop = interleaved.STOP + interleaved.SERIES * random.SystemRandom().getrandbits(32)
            replies = [
                (member, one.reply | stop | interleaved.BUSY * (one.endured > one.clean))
                for one in cases.values()
                for member in one.members
                if member.said
            ]
            for member, reply in replies:
                member.resume(reply)
                if not on_gpu:  # there they set up the next series side by side
                    member.listen()
            for member, _ in replies if on_gpu else ():
                member.listen()

    def _turn(self, series: _Series) -> None:
        start = time.monotonic()
        for member in series.members:
            if member.said:
                member.resume(series.reply)
                member.listen()
        took = time.monotonic() - start
        delayed = any(member.said == interleaved.DELAYED for member in series.members)
        # A case with more threads than cores delays itself, and that is part of its time.
        series.reply = interleaved.DISCARD if delayed and self._is_busy() else 0
        if series.reply and self._patience > took:
            self._patience -= took
            self._wait_for_quiet()
            return
        series.seconds += took
        series.clean, series.endured = (
            series.clean + (not series.reply),
            series.endured + bool(series.reply),
        )
        if not delayed and self._patience < self._most_patience and not self._is_busy():
            self._patience += min(_REGAINED_SECONDS, self._most_patience - self._patience)

    def _wait_for_quiet(self) -> None:
        while self._patience > 0 and self._is_busy():
            time.sleep(_PAUSE_SECONDS)
            self._patience -= _PAUSE_SECONDS
