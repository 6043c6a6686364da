"""Telling another random stream from another result."""

from __future__ import annotations

import pickle
import re
import sys
import zlib
from types import FrameType
from typing import Any

import torch

from kernelwatch.measure.users_code.files import UsersFiles
from kernelwatch.watcher.messages import Draw

_MOST_DRAWS = 5000
_RANDOM_FUNCTION = re.compile(
    r"rand|dropout|bernoulli|normal_?$|uniform|multinomial|poisson|exponential|rrelu|dot_product"
)


def random_state() -> int:
    """A checksum of the global generators of torch, NumPy and Python."""
    checksum = torch_state()
    if "numpy.random" in sys.modules:
        _, keys, position, *_ = sys.modules["numpy.random"].get_state()
        checksum = zlib.crc32(keys.tobytes() + str(position).encode(), checksum)
    return zlib.crc32(pickle.dumps(sys.modules["random"].getstate(), protocol=4), checksum)


def torch_state() -> int:
    states = [torch.get_rng_state()]
    if torch.cuda.is_initialized():
        states.append(torch.cuda.get_rng_state())
    return zlib.crc32(bytes(torch.cat(states).tolist()))


class DrawLog:
    """Each call that moves torch's generators. It slows Python, so it ends with the start-up."""

    def __init__(self, files: UsersFiles) -> None:
        self._files, self._state, self._count = files, torch_state(), 0
        self._draws: list[Draw] = []
        sys.setprofile(self._look)

    def take(self) -> list[Draw]:
        taken, self._draws = self._draws, []
        return taken

    def stop(self) -> None:
        if sys.getprofile() == self._look:
            sys.setprofile(None)

    def _look(self, frame: FrameType, event: str, function: Any) -> None:
        if event != "c_return" or not _RANDOM_FUNCTION.search(getattr(function, "__name__", "")):
            return
        state = torch_state()
        if state == self._state:
            return
        self._state, self._count = state, self._count + 1
        own = self._files.frames(frame)
        self._draws.append(Draw(state, function.__name__, self._files.line(own[-1]) if own else ""))
        if self._count >= _MOST_DRAWS:
            self.stop()
