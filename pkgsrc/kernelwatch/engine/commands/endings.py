"""Reading what a command has left behind about its end."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from kernelwatch.containment import copies
from kernelwatch.containment.trees import Tree
from kernelwatch.measure.users_code.files import UsersFiles
from kernelwatch.results.traces import Ending, EndKind
from kernelwatch.watcher import messages

_LAST_LINES = 12
_MOST_FRAMES = 8
_ESCAPE_CODE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))")


@dataclass(frozen=True)
class _Crash:
    """As `watcher/startup/` saves it."""

    has_ended_process: bool
    frames: list[tuple[str, int]]  # files and lines, the outermost first
    message: str
    path: str = ""  # of a file that it may be about
    callees: list[str] = field(default_factory=list)  # what each frame had called, if that is known


def exited(tree: Tree, status: int, folder: Path, files: UsersFiles) -> Ending:
    """Of several exceptions, the first in the user's code counts: a launcher's only follows it."""
    crashes = list(filter(None, map(_crash_in, sorted(folder.glob(messages.CRASH_FILES)))))
    in_users_code = [crash for crash in crashes if _users_frames(crash, files)]
    # The others count only as the cause of a failure. A shell script goes on after a crash, as
    # Python does after a thread's, and may well exit with 0.
    fatal = [crash for crash in crashes if status and crash.has_ended_process]
    if not in_users_code and not fatal:
        return Ending(EndKind.EXITED, status, last_output=last_output(tree))
    crash = (in_users_code or fatal)[0]
    exception, frames = _plain(crash.message), _users_frames(crash, files)
    line, callee = _last_own_call(crash, files)
    output = last_output(tree)
    return Ending(
        EndKind.EXITED, status, exception, frames, output, crash.path, line=line, callee=callee
    )


def last_output(tree: Tree) -> str:
    """Of a progress bar, which rewrites its line, only the last state."""
    text = _plain(tree.last_output("stderr")) or _plain(tree.last_output("stdout"))
    lines = [line.rstrip().rpartition("\r")[2] for line in text.split("\n")]
    return "\n".join([line for line in lines if line][-_LAST_LINES:])


def _crash_in(path: Path) -> _Crash | None:
    """None if its process has not crashed."""
    text = path.read_text(errors="replace")
    if not text:
        return None
    if path.suffix == ".json":
        try:
            return _Crash(**json.loads(text))
        except ValueError:  # a launcher has killed it while it wrote
            return None
    innermost_first = re.findall(r'File "(.*)", line (\d+)', copies.without_root(text))
    frames = [(file, int(line)) for file, line in reversed(innermost_first)]
    return _Crash(True, frames, text.partition("\n")[0].removeprefix("Fatal Python error: "))


def _users_frames(crash: _Crash, files: UsersFiles) -> tuple[str, ...]:
    named = ((files.name(path), line) for path, line in crash.frames)
    return tuple(f"{name}, line {line}" for name, line in named if name)[-_MOST_FRAMES:]


def _last_own_call(crash: _Crash, files: UsersFiles) -> tuple[str, str]:
    """The user's innermost line, and what has failed below it."""
    found = ("", "")
    for (path, line), callee in zip(crash.frames, crash.callees, strict=False):
        if name := files.name(path):
            found = (f"{name}:{line}", callee)
    return found


def _plain(text: str) -> str:
    return _ESCAPE_CODE.sub("", text).strip()
