"""Runs a training script from one step of its optimizer to the next.

The script has the main thread, as it expects. Another thread measures, and lets it go on.
"""

from __future__ import annotations

import contextlib
import functools
import os
import queue
from typing import Any, Callable, Iterator, NoReturn

import torch

from kernelwatch.measure import compat


class Ended(RuntimeError):
    """The script has come to its end."""


class Stepper:
    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._steps_left = 0.0
        self.is_whole = False  # then a call is a whole run

    def __call__(self) -> None:
        with contextlib.suppress(*[Ended] * self.is_whole):
            self.advance(float("inf") if self.is_whole else 1)

    def advance(self, steps: float) -> None:
        self._ask(steps)

    @contextlib.contextmanager
    def within(self, manager: Any) -> Iterator[Any]:
        """Enter it on the script's thread."""
        entered = self._ask(manager.__enter__)
        try:
            yield entered
        finally:
            self._ask(lambda: manager.__exit__(None, None, None))

    def _ask(self, task: object) -> Any:
        self._tasks.put(task)
        if isinstance(answer := self._answers.get(), BaseException):
            raise answer
        return answer

    def serve(self, script: Callable[[], object]) -> NoReturn:
        """A script that is stopped is killed where it stands, so that it saves nothing."""
        _after_each_step(compat.uncompiled(self._stepped))
        while True:
            self._wait()
            try:
                script()
                self._answers.put(Ended("the script has ended"))
            except BaseException as error:
                is_end = isinstance(error, SystemExit) and not error.code
                self._answers.put(Ended("the script has ended") if is_end else error)

    def _stepped(self) -> None:
        self._steps_left -= 1
        if self._steps_left <= 0:
            self._answers.put(None)
            self._wait()

    def _wait(self) -> None:
        while callable(task := self._tasks.get()):
            try:
                self._answers.put(task())
            except Exception as error:
                self._answers.put(error)
        self._steps_left = task


def _after_each_step(hook: Callable[[], None]) -> None:
    """Of several optimizers one counts, until another has stepped twice without it."""
    pid, initialise = os.getpid(), torch.optim.Optimizer.__init__
    patched: set[type] = set()
    stepping: list[int] = []  # one optimizer may wrap another
    since: list[int] = []  # the one that counts, and those that have stepped after it

    def counted(step: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(step)
        def wrapper(optimizer: Any, *arguments: Any, **options: Any) -> Any:
            stepping.append(id(optimizer))
            try:
                result = step(optimizer, *arguments, **options)
            finally:
                own = stepping.pop()
            if not stepping and os.getpid() == pid:
                counts = not since or own in since
                since[:] = [own] if counts else [*since, own]
                if counts:
                    hook()
            return result

        return wrapper

    def watched(optimizer: Any, *arguments: Any, **options: Any) -> None:
        initialise(optimizer, *arguments, **options)
        if (kind := type(optimizer)) not in patched:
            patched.add(kind)
            kind.step = counted(kind.step)

    torch.optim.Optimizer.__init__ = watched  # type: ignore[method-assign, assignment]
