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

_QUIET_SECONDS = 20  # between lines of progress in a log
_FIRST_GUESS_SECONDS, _FIRST_GUESS_SHARE = 5, 0.05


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
def of_run(name: str) -> Iterator[Callable[[int, int], None]]:
    start = time.monotonic()
    with shown() as show:

        def tell(done: int, total: int) -> None:
            elapsed = time.monotonic() - start
            if done > _FIRST_GUESS_SHARE * total and elapsed > _FIRST_GUESS_SECONDS:
                left = duration(elapsed * (total - done) / done)
                show(f"{name}: {done / total:.0%} measured, about {left} left", done, total)

        yield tell
