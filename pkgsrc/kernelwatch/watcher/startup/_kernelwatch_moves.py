"""Gives a process some packages and variables of another environment, for a bisection.

It also runs the lines of a remedy for which `tune` has found no place in the user's files.

Neither environment is changed: a borrowed package is imported from where it lies. Like the rest of
this folder, this runs before the user's code, and so imports as little as it can.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# As `environments/moves.py` writes it.
_MOVES: dict[str, Any] = eval(os.environ.get("KERNELWATCH_MOVES", "{}"), {"__builtins__": {}})


class _BorrowedPackages:
    """A finder of modules, and of the metadata from which libraries read each other's versions."""

    def find_spec(self, name: str, *_: Any) -> Any:
        folder = _MOVES["module_folders"].get(name)
        if folder is None:
            return None
        from importlib.machinery import PathFinder

        return PathFinder.find_spec(name, [folder])

    def find_distributions(self, context: Any) -> Any:
        import importlib.metadata
        import re
        from pathlib import Path

        wanted = re.sub(r"[-_.]+", "-", context.name or "").lower()
        for name, folder in _MOVES["metadata_folders"].items():
            if wanted in (name, ""):
                yield importlib.metadata.PathDistribution(Path(folder))


def set_variables() -> None:
    for name, value in _MOVES.get("variables", {}).items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def set_switches(torch: Any) -> None:
    """Each is the line that the report tells the user to type."""
    for statement in _MOVES.get("statements", ()):
        exec(statement, {"torch": torch})


def change_model(torch: Any, model: Any) -> None:
    """Just before its first call. The statements see the variables of all its callers."""
    for statement in _MOVES.get("model_statements", ()):
        names: dict[str, Any] = {}
        frame: Any = sys._getframe()
        while frame:
            names.update(frame.f_locals)  # so the outermost has the last word
            frame = frame.f_back
        exec(statement, {**names, "torch": torch, "first_called_model": model})


if _MOVES:
    sys.meta_path.insert(0, _BorrowedPackages())
    _modules: dict[str, Any] = sys.modules
    _modules.update(dict.fromkeys(_MOVES["hidden_modules"]))  # None makes an import fail
    set_variables()
