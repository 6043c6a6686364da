"""Where a command's time goes among the user's own lines, by looking at its stack now and then.

It covers all of a run, validations too, and what is no operator of torch's.
"""

from __future__ import annotations

import _thread
import collections
import itertools
import sys
import time
from types import FrameType
from typing import Callable

from kernelwatch.measure.users_code.files import UsersFiles
from kernelwatch.watcher import naming
from kernelwatch.watcher.messages import CodePlace
from kernelwatch.watcher.surveys.facts import Phase

_INTERVALS = (0.013, 0.023, 0.017, 0.029, 0.011, 0.021)  # seconds; uneven, unlike a script's rhythm
_CLOSER = 5  # times as many looks, where they are the result and not only a hint
_SHORT_SWITCH_SECONDS = 2e-4
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
_ELSEWHERE = CodePlace("", "", "", "")


class Sampler:
    """Of the thread that makes it."""

    def __init__(
        self, files: UsersFiles, phase_at: Callable[[FrameType | None], Phase] | None = None
    ) -> None:
        """With `phase_at` it looks closely, which slows the command a little."""
        self._phase_at, self._intervals = phase_at, list(_INTERVALS)
        if phase_at:
            self._intervals = [interval / _CLOSER for interval in _INTERVALS]
            # Or else a look would wait for the next call of torch, and never find plain Python.
            sys.setswitchinterval(_SHORT_SWITCH_SECONDS)
        self._files, self._thread = files, _thread.get_ident()
        self._seconds: dict[CodePlace, float] = collections.defaultdict(float)
        self._since: float | None = None  # None during a pause
        _thread.start_new_thread(self._keep_looking, ())  # the user's code never sees this kind

    def resume(self) -> None:
        self._since = time.monotonic()

    def pause(self) -> dict[CodePlace, float]:
        """Return the seconds since it resumed."""
        self._since = None
        taken, self._seconds = self._seconds, collections.defaultdict(float)
        return dict(taken)

    def _keep_looking(self) -> None:
        for interval in itertools.cycle(self._intervals):
            time.sleep(interval)
            since, now = self._since, time.monotonic()
            if since is None:
                continue
            self._since = now
            # A call that holds the interpreter's lock delays the look, which then counts for more.
            self._seconds[self._place()] += now - since

    def _place(self) -> CodePlace:
        frame: FrameType | None = sys._current_frames().get(self._thread)
        phase = self._phase_at(frame) if self._phase_at else None
        of_libraries: list[FrameType] = []  # the outermost first
        while frame and not self._files.line(frame):
            module = frame.f_globals.get("__name__", "")
            if module == "kernelwatch.watcher.turns":  # which waits for the GPU
                return _ELSEWHERE
            if not module.startswith("kernelwatch."):
                of_libraries.insert(0, frame)
            frame = frame.f_back
        if not frame:
            return _ELSEWHERE
        written = naming.written_call(frame)
        callee = naming.public_name(of_libraries[0]) if of_libraries else ""
        callee = callee or naming.imported_name(written, frame)
        return CodePlace(
            self._files.line(frame),
            _function_name(frame),
            callee,
            naming.source_line(frame),
            written="" if callee else written,
            innermost=naming.innermost_entry(of_libraries),
            awaits_loader=any(map(_awaits_workers, of_libraries)),
            phase=phase,
        )


def _awaits_workers(frame: FrameType) -> bool:
    is_of_loader = frame.f_globals.get("__name__") == "torch.utils.data.dataloader"
    return is_of_loader and frame.f_code.co_name == "_get_data"


def _function_name(frame: FrameType) -> str:
    """For a comprehension, that of the function around it."""
    while frame.f_code.co_name in _COMPREHENSIONS and frame.f_back:
        frame = frame.f_back
    return frame.f_code.co_name
