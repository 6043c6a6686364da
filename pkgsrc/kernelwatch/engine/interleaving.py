"""Hands out the turns in a ring. `measure/interleaved.py` is the other end, in each process.

A shared machine's speed changes within a second, so two measurements must lie milliseconds apart
for that to cancel in their ratio. One member of the ring works at a time. The others are stopped,
or their idle threads would spin.

A *series* is all the turns that the members of one case take for one time. A case with several
times has several series, and all members begin each together.
"""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from kernelwatch.measure import interleaved, settings

_PAUSE_SECONDS = 0.01  # between two looks at whether other work has paused
_REGAINED_SECONDS = 0.2  # of patience, by each turn on a quiet machine


class Member(Protocol):
    """What takes turns: as a rule, a process that measures one case on one side."""

    case: Hashable  # the members of one case take the same number of turns
    said: str  # its last word: START, SAMPLE or DELAYED. Empty once it has ended
    turns: int  # that it needs in this series; 0 if any number will do
    series_seconds: float  # that its turns are to take, if any number will do

    def resume(self, reply: int) -> None:
        """Let it go on. The reply is made of the flags in `measure/interleaved.py`."""

    def listen(self) -> None:
        """Wait until it has said its next word or has ended."""


@dataclass
class _TurnSeries:
    members: list[Member] = field(default_factory=list)
    was_disturbed: bool = False  # in its last turn
    clean_turns: int = 0
    endured_turns: int = 0  # disturbed, but counted since no patience was left
    seconds: float = 0.0  # of the counted turns, by all members together

    @property
    def running(self) -> list[Member]:
        return [member for member in self.members if member.said]

    @property
    def is_over(self) -> bool:
        if not self.running:
            return True
        turns = self.clean_turns + self.endured_turns
        if needed := max(member.turns for member in self.members):
            return turns >= needed
        budget = max(member.series_seconds for member in self.members)
        return interleaved.enough(turns, self.seconds / len(self.members), budget)

    @property
    def reply(self) -> int:
        """What each member is told about its last sample."""
        return interleaved.DISCARD if self.was_disturbed else 0

    def last_reply(self, mark: int) -> int:
        """`mark` is stored with the times, to show later which of them shared their turns."""
        reply = self.reply | interleaved.STOP | (interleaved.SERIES * mark)
        if self.endured_turns > self.clean_turns:
            reply |= interleaved.BUSY
        return reply

    def count_turn(self, seconds: float) -> None:
        self.seconds += seconds
        if self.was_disturbed:
            self.endured_turns += 1
        else:
            self.clean_turns += 1


def others_are_running() -> bool:
    """To be asked while all of our processes are stopped. They take a moment, so it looks again."""
    for _ in range(4):
        running_and_total = Path("/proc/loadavg").read_text().split()[3]
        if int(running_and_total.partition("/")[0]) <= 1:  # this process
            return False
        time.sleep(2e-4)
    return True


class Interleaver:
    """A turn that other work has disturbed is taken again, for as long as the patience lasts.

    Patience is in seconds. Repeated turns and waiting use it up, and quiet turns restore it.
    """

    def __init__(self, is_busy: Callable[[], bool] = others_are_running) -> None:
        self._is_busy = is_busy
        self._most_patience = settings.patience()
        self._patience = self._most_patience

    def run(self, members: Sequence[Member], *, on_gpu: bool = False) -> None:
        """Until all have ended. Each has said START, or has ended already."""
        while all_series := _next_series(members):
            while going := [series for series in all_series if not series.is_over]:
                for series in going:
                    self._take_turn(series)
            _end_series(all_series, on_gpu=on_gpu)

    def _take_turn(self, series: _TurnSeries) -> None:
        start = time.monotonic()
        for member in series.running:
            member.resume(series.reply)
            member.listen()
        seconds = time.monotonic() - start
        was_delayed = any(member.said == interleaved.DELAYED for member in series.members)
        # A case with more threads than cores delays itself, and that is part of its time.
        series.was_disturbed = was_delayed and self._is_busy()
        if series.was_disturbed and self._patience > seconds:
            self._patience -= seconds
            self._wait_for_quiet()
            return
        series.count_turn(seconds)
        if not was_delayed:
            self._regain_patience()

    def _wait_for_quiet(self) -> None:
        while self._patience > 0 and self._is_busy():
            time.sleep(_PAUSE_SECONDS)
            self._patience -= _PAUSE_SECONDS

    def _regain_patience(self) -> None:
        if self._patience < self._most_patience and not self._is_busy():
            self._patience = min(self._patience + _REGAINED_SECONDS, self._most_patience)


def _next_series(members: Sequence[Member]) -> list[_TurnSeries]:
    """One for each case that has a member left."""
    by_case: dict[Hashable, _TurnSeries] = {}
    for member in members:
        if member.said:
            by_case.setdefault(member.case, _TurnSeries()).members.append(member)
    return list(by_case.values())


def _end_series(all_series: Sequence[_TurnSeries], *, on_gpu: bool) -> None:
    """Each member goes on to its next series or its end. Only on a GPU do they at the same time."""
    mark = random.SystemRandom().getrandbits(32)
    unheard = []
    for series in all_series:
        for member in series.running:
            member.resume(series.last_reply(mark))
            if on_gpu:
                unheard.append(member)
            else:
                member.listen()
    for member in unheard:
        member.listen()
