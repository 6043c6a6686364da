"""The user's own names for objects, so that advice can be written in them."""

from __future__ import annotations

import inspect
from types import FrameType
from typing import Any, Iterator, Sequence

import torch

from kernelwatch.measure.users_code.files import UsersFiles
from kernelwatch.watcher.surveys import loops
from kernelwatch.watcher.surveys.facts import SourceLine, Variable


def source_line(files: UsersFiles, frame: FrameType) -> SourceLine:
    return SourceLine(files.real_path(frame.f_code.co_filename), frame.f_lineno)


def loop_frame(users_frames: Sequence[FrameType]) -> FrameType | None:
    """The outermost that is in a loop. If a library has the loop, the one that calls it."""
    for frame in users_frames:
        if loops.enclosing_loops(frame):
            return frame
    return users_frames[0] if users_frames else None


def named_objects(
    files: UsersFiles, users_frames: Sequence[FrameType]
) -> list[tuple[Variable, Any]]:
    """Those that advice should prefer come first: plain names, and those near the training loop."""
    frames = _nearest_to_the_loop_first(users_frames)
    plain, attributes = [], []
    for frame in frames:
        line = source_line(files, frame)
        for name, value in list(frame.f_locals.items()):
            if name.startswith("_") or not name.isidentifier():
                continue
            plain.append((Variable(name, line), value))
            for attribute, held in _attributes(value):
                attributes.append((Variable(f"{name}.{attribute}", line), held))
    return plain + attributes


def _nearest_to_the_loop_first(frames: Sequence[FrameType]) -> list[FrameType]:
    """A line in a frame inside the loop runs again and again, so those come last."""
    of_loop = loop_frame(frames)
    if of_loop is None:
        return []
    at = frames.index(of_loop)
    return [of_loop, *reversed(frames[:at]), *frames[at + 1 :]]


def _attributes(owner: Any) -> Iterator[tuple[str, Any]]:
    if inspect.ismodule(owner) or inspect.isclass(owner):
        return
    held = dict(getattr(owner, "__dict__", {}))
    if isinstance(owner, torch.nn.Module):
        held.update(owner.named_buffers(recurse=False))
    for name, value in held.items():
        if isinstance(name, str) and name.isidentifier() and not name.startswith("_"):
            yield name, value
