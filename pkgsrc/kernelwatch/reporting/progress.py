"""Shows how far a measurement has come: a bar in a terminal, and an occasional line in a log.

It is redrawn only when it is called, since a thread that animated it would disturb the timings.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator

from rich import progress

from kernelwatch.reporting import terminal
from kernelwatch.reporting.text import duration
from kernelwatch.system import commands

_QUIET_SECONDS = 45  # between lines of progress in a log
_FIRST_WORD_SECONDS = 10
_FIRST_GUESS_SECONDS = 30  # the imports and the first few cases say little about the others


@contextlib.contextmanager
def shown() -> Iterator[Callable[[str, int, int], None]]:
    """Yields a function to call with a description, the work done and the whole work."""
    console = terminal.console(stderr=True)
    bar = progress.Progress(
        progress.BarColumn(bar_width=20),
        progress.TextColumn("{task.description}", markup=False),
        console=console,
        auto_refresh=False,
        transient=True,
    )
    task = bar.add_task("")
    last_line_at = -float("inf")

    def show(text: str, done: int, total: int) -> None:
        nonlocal last_line_at
        if console.is_terminal:
            bar.start()
            bar.update(task, description=text, completed=done, total=total, refresh=True)
        elif time.monotonic() > last_line_at + _QUIET_SECONDS:
            last_line_at = time.monotonic()
            commands.announce(text)

    try:
        yield show
    finally:
        if console.is_terminal:
            bar.stop()


@contextlib.contextmanager
def run_progress(
    name: str, points: int, later_points: int
) -> Iterator[Callable[[float, float], None]]:
    """Yields a function to call with the seconds spent on a batch, and those that it still needs.

    The batch has `points` releases or commits, and `later_points` more are measured after it.
    """
    with shown() as show:

        def update(spent: float, left: float) -> None:
            if spent <= _FIRST_WORD_SECONDS:
                return
            if spent <= _FIRST_GUESS_SECONDS:
                text = f"{name}: measuring"
            else:
                text = f"{name}: about {duration(left)} left"
                if later_points > 0:
                    later = (spent + left) * later_points / points
                    text += f", and {duration(later)} for the remaining releases or commits"
            show(text, round(spent), round(spent + left))

        yield update
