"""Why a step cannot be captured, and whose code is the cause."""

from __future__ import annotations

import enum
import functools
import os
import sys
import sysconfig
import traceback
from types import FrameType
from typing import Iterable


class NotCapturable(Exception):
    """Its message completes the sentence "This step runs plainly, because ..."."""


class Author(enum.Enum):
    TORCH = enum.auto()
    PYG = enum.auto()
    TUNEDOPS = enum.auto()
    PYTHON = enum.auto()  # its standard library
    USER = enum.auto()  # which includes every other library


_AUTHORS = {
    "torch": Author.TORCH,
    "torch_geometric": Author.PYG,
    "torch_scatter": Author.PYG,
    "torch_sparse": Author.PYG,
    "pyg_lib": Author.PYG,
    "tunedops": Author.TUNEDOPS,
    "typing_extensions": Author.PYTHON,  # it replaces parts of `typing`
}
_STANDARD_LIBRARY = sysconfig.get_paths()["stdlib"]


@functools.lru_cache(maxsize=None)
def author_of_module(name: str | None) -> Author:
    package = (name or "").partition(".")[0]
    if package in _AUTHORS:
        return _AUTHORS[package]
    if name and name.endswith(("_propagate", "_edge_updater")):
        # PyG generates such a module for a user's layer, in a file that adds a random suffix.
        file = getattr(sys.modules.get(name), "__file__", None) or ""
        if os.path.basename(file).startswith(f"{name}_"):
            return Author.PYG
    if package in sys.stdlib_module_names:
        # A user's module may have the same name.
        file = getattr(sys.modules.get(package), "__file__", None) or _STANDARD_LIBRARY
        if file.startswith(_STANDARD_LIBRARY):
            return Author.PYTHON
    return Author.USER


def author_of_frame(frame: FrameType) -> Author:
    return author_of_module(frame.f_globals.get("__name__"))


def is_own_frame(frame: FrameType) -> bool:
    """Whether it belongs to the capturing itself."""
    return frame.f_globals.get("__package__") == __package__


def calling_author() -> Author:
    """Of the code that made the present call to torch."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        # A module is the user's choice, even where a layer of ours calls it.
        if frame.f_globals.get("__name__", "").startswith("torch.nn.modules."):
            return Author.TORCH
        if not is_own_frame(frame) and author_of_frame(frame) not in (Author.TORCH, Author.PYTHON):
            return author_of_frame(frame)
        frame = frame.f_back
    return Author.USER


def users_line(frame: FrameType | None = None) -> str:
    """The innermost line of the user's that is running."""
    return _first_of_the_users(traceback.walk_stack(frame or sys._getframe(1)))


def users_line_in(error: BaseException) -> str:
    return _first_of_the_users(reversed(list(traceback.walk_tb(error.__traceback__))))


def _first_of_the_users(lines: Iterable[tuple[FrameType, int]]) -> str:
    for frame, number in lines:
        if author_of_frame(frame) is Author.USER:
            return f"{os.path.basename(frame.f_code.co_filename)}, line {number}"
    return "inside torch"
