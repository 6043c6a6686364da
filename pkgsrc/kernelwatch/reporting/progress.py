"""How far a measurement has come. It is drawn only between processes: a thread that animated it
would disturb the timings.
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
    """Yields what to tell a sentence, the work done and all the work. A terminal gets a bar."""
    console = terminal.console(stderr=True)
    bar = progress.Progress(
        progress.BarColumn(bar_width=20),
        progress.TextColumn("{task.description}", markup=False),
        console=console,
        auto_refresh=False,
        transient=True,
    )
    task, spoke = bar.add_task(""), -float("inf")

    def tell(text: str, done: int, total: int) -> None:
        nonlocal spoke
        if console.is_terminal:
            bar.start()
            bar.update(task, description=text, completed=done, total=total, refresh=True)
        elif time.monotonic() > spoke + _QUIET_SECONDS:
            spoke = time.monotonic()
            commands.announce(text)

    try:
        yield tell
    finally:
        if console.is_terminal:
            bar.stop()


@contextlib.contextmanager
def run_progress(
    name: str, points: int, later_points: int
) -> Iterator[Callable[[float, float], None]]:
    """Yields what to tell the seconds spent on this ring of points, and those foreseen for it."""
    with shown() as show:

        def tell(spent: float, left: float) -> None:
            later = (spent + left) * max(later_points, 0) / points
            if spent > _FIRST_GUESS_SECONDS:
                rest = f", and {duration(later)} for the points after these" * bool(later)
                show(
                    f"{name}: about {duration(left)} left{rest}", round(spent), round(spent + left)
                )
            elif spent > _FIRST_WORD_SECONDS:
                show(f"{name}: measuring", round(spent), round(spent + left))

        yield tell
