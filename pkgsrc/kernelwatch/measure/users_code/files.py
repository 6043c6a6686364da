"""Telling the user's own code from that of libraries."""

from __future__ import annotations

import functools
import os
import sys
from types import FrameType
from typing import Sequence

_HARNESS = os.path.realpath(os.path.join(os.path.dirname(__file__), "..", "..")) + os.sep


class UsersFiles:
    def __init__(self, folders: Sequence[str], copy_root: str = "") -> None:
        """`copy_root` stands before every path of a command that runs in a copy."""
        self._folders = [os.path.join(folder, "") for folder in folders]
        self._copy_root = copy_root
        not_the_users = [_HARNESS]
        for prefix in (sys.prefix, sys.base_prefix):
            environment = os.path.join(os.path.realpath(prefix), "")
            # An environment may lie in a project, and in an image a project may lie in /usr.
            if not any(folder.startswith(environment) for folder in self._folders):
                not_the_users.append(environment)
        self._not_the_users = tuple(not_the_users)
        self.name = functools.lru_cache(maxsize=None)(self._name)

    def real_path(self, path: str) -> str:
        """As it is outside the check."""
        real = os.path.realpath(path)
        return real[len(self._copy_root) :] if real.startswith(self._copy_root) else real

    def _name(self, path: str) -> str:
        """Within its folder, or empty for a file that is not the user's."""
        if path.startswith("<") or "site-packages" in path or "dist-packages" in path:
            return ""
        real = self.real_path(path)
        if real.startswith(self._not_the_users):
            return ""
        return next((real[len(one) :] for one in self._folders if real.startswith(one)), "")

    def line(self, frame: FrameType) -> str:
        """As "train.py:19", or empty."""
        name = self.name(frame.f_code.co_filename)
        return f"{name}:{frame.f_lineno}" if name else ""

    def frames(self, innermost: FrameType | None) -> list[FrameType]:
        """The user's part of a stack, the outermost first."""
        found, frame = [], innermost
        while frame:
            if self.line(frame):
                found.append(frame)
            frame = frame.f_back
        return found[::-1]
