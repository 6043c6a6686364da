"""Runs at the start of each Python process of a watched command.

It imports nothing that Python has not, so that the user's code can still set variables and paths
before its own imports. It is outside the package for the same reason.
"""

from __future__ import annotations

import atexit
import os
import sys
import time

import _kernelwatch_moves  # type: ignore[import-not-found]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_FOLDER = os.environ["KERNELWATCH_WATCHER"]
_PROJECT, _, _COPY_ROOT = os.environ.get("KERNELWATCH_COPY", "").rpartition(os.pathsep)


class _AfterImport:
    """A finder that calls a function once a module has been imported."""

    def __init__(self) -> None:
        self._waiting: dict[str, list[Callable[[Any], object]]] = {}

    def __call__(self, name: str, action: Callable[[Any], object]) -> None:
        if name in sys.modules:
            action(sys.modules[name])
        else:
            self._waiting.setdefault(name, []).append(action)

    def find_spec(self, name: str, *where: Any) -> Any:
        if name not in self._waiting:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, *where) if hasattr(finder, "find_spec") else None
            if spec is not None:
                self._follow(name, spec.loader)
                return spec
        return None

    def _follow(self, name: str, loader: Any) -> None:
        if not hasattr(loader, "exec_module"):
            return
        execute = loader.exec_module

        def execute_and_act(module: Any) -> None:
            execute(module)
            if module.__name__ == name:
                for action in self._waiting.pop(name, ()):
                    action(sys.modules[name])

        loader.exec_module = execute_and_act


def _seed() -> int:
    return int(os.environ.get("RANK") or 0)


def _watch(torch: Any) -> None:
    import faulthandler

    from kernelwatch.watcher import hooks

    if not faulthandler.is_enabled():  # it writes the stack if a signal such as SIGSEGV comes
        path = os.path.join(_FOLDER, f"crash-{time.time_ns()}.fatal")
        faulthandler.enable(os.open(path, os.O_WRONLY | os.O_CREAT), all_threads=False)
    torch.manual_seed(_seed())
    _kernelwatch_moves.set_switches(torch)

    def before_first_call(model: Any) -> None:
        _kernelwatch_moves.set_switches(torch)  # again, as a library may have set them since
        _kernelwatch_moves.change_model(torch, model)

    hooks.install(_FOLDER, _COPY_ROOT, _after_import, before_first_call)


def _restore_path() -> None:
    """A shell script may have replaced PYTHONPATH, which held the side's own packages."""
    needed = os.environ["KERNELWATCH_WATCHER_PATH"].split(os.pathsep)
    sys.path[:0] = [entry for entry in needed if entry not in sys.path]


def _lead_editable_installs_into_copy() -> None:
    def in_copy(path: str) -> str:
        real = os.path.realpath(path)
        is_installed = path.startswith((sys.prefix + os.sep, sys.base_prefix + os.sep))
        is_copied = (real + os.sep).startswith(_PROJECT + os.sep) and not is_installed
        return _COPY_ROOT + real if is_copied else path

    sys.path[:] = map(in_copy, sys.path)
    for name, module in sys.modules.items():
        if name.startswith("__editable__") and hasattr(module, "MAPPING"):  # setuptools' finder
            module.MAPPING.update({key: in_copy(path) for key, path in module.MAPPING.items()})


def _save_crash_of_main_thread() -> None:
    """Whichever hook has printed the exception that ended this process, Python has kept it."""
    error = getattr(sys, "last_value", None)
    if error is not None:
        _save_crash(error, has_ended_process=True)


def _watch_threads(threading: Any) -> None:
    stock = threading.excepthook

    def save_and_print(arguments: Any) -> None:
        if not isinstance(arguments.exc_value, SystemExit):
            _save_crash(arguments.exc_value, has_ended_process=False)
        stock(arguments)

    threading.excepthook = save_and_print


def _save_crash(error: BaseException, *, has_ended_process: bool) -> None:
    import json
    import traceback

    frames = [(one.filename, one.lineno) for one in traceback.extract_tb(error.__traceback__)]
    message = "".join(traceback.format_exception_only(type(error), error))
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno))
        message = f"{type(error).__name__}: {error.msg}"
    crash = {
        "has_ended_process": has_ended_process,
        "frames": [(_real(path), line) for path, line in frames if not path.startswith("<")],
        "message": message.replace(_COPY_ROOT, ""),
        "path": _real(path) if (path := _path_behind(error)) else "",
        "callees": _callees(error),
    }
    with open(os.path.join(_FOLDER, f"crash-{time.time_ns()}.json"), "w") as file:
        json.dump(crash, file)


def _callees(error: BaseException) -> list[str]:
    """For each frame that has a file, what it had called: a library's function, or an import."""
    import traceback

    try:
        from kernelwatch.watcher import naming
    except (ImportError, RuntimeError):  # the crash itself must be saved all the same
        return []

    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    frames = [frame for frame in frames if not frame.f_code.co_filename.startswith("<")]
    return [naming.failed_callee(frames[at + 1 :]) for at in range(len(frames))]


def _path_behind(error: BaseException) -> str:
    """The file that it may be about. The error of `torch.save` does not name its file."""
    innermost = error.__traceback__
    while innermost and innermost.tb_next:
        innermost = innermost.tb_next
    variables = innermost.tb_frame.f_locals if innermost else {}
    for value in (getattr(error, "filename", None), variables.get("name")):
        if isinstance(value, (str, os.PathLike)):
            return str(value)
    return ""


def _real(path: str) -> str:
    """As it is outside a copy."""
    return os.path.realpath(path).replace(_COPY_ROOT, "", 1)


_restore_path()
if _COPY_ROOT:
    _lead_editable_installs_into_copy()
atexit.register(_save_crash_of_main_thread)
_after_import = _AfterImport()
sys.meta_path.insert(0, _after_import)
# Both sides must draw the same numbers for their results to be compared. The user's own seeds come
# later, and so they win.
_after_import("random", lambda module: module.seed(_seed()))
_after_import("numpy.random", lambda module: module.seed(_seed()))
_after_import("threading", _watch_threads)
_after_import("torch", _watch)
