"""Which names the Python code of a step uses, and whether it does what a replay cannot repeat."""

from __future__ import annotations

import contextlib
import dis
import random
import sys
from types import CodeType, FrameType
from typing import Any, Iterator

import torch

from tunedops.batches.refusal import (
    Author,
    author_of_frame,
    author_of_module,
    is_own_frame,
    users_line,
)

# Of the standard library, these neither look at the world nor change it.
_PURE_MODULES = frozenset(
    [
        "abc",
        "builtins",
        "collections",
        "contextlib",
        "copy",
        "copyreg",
        "dataclasses",
        "enum",
        "functools",
        "importlib",
        "inspect",
        "itertools",
        "math",
        "numbers",
        "operator",
        "re",
        "types",
        "typing",
        "typing_extensions",
        "warnings",
        "weakref",
        "weakrefset",
    ]
)
_IMPURE_BUILTINS = frozenset(["print", "input", "open", "breakpoint", "eval", "exec", "globals"])
_IMPURE_IN_TORCH = (
    "torch.random",
    "torch.cuda.random",
    "torch.cuda.memory",
    "torch.cuda.streams",
    "torch.serialization",
    "torch.distributed",
    "torch.utils.data",
    "torch.utils.tensorboard",
)

# The code of functions that only look on, as a benchmarking tool's hooks do. They and all that they
# call are no part of a step. Such a tool adds its own.
ONLOOKERS: set[CodeType] = set()


class Reads:
    """It grows with each run that it follows."""

    def __init__(self) -> None:
        self.codes: set[CodeType] = set()
        self.users_names: set[str] = set()  # of attributes; any string may be one
        self.libraries_names: set[str] = set()
        self.globals: list[tuple[dict[str, Any], str]] = []
        self.impurity: str | None = None  # of the latest run
        self._skipped: FrameType | None = None  # an import or an onlooker that is under way

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        self.impurity = self._skipped = None
        draws = _states_of_generators()
        # Hooks of the backward pass would run in a thread that is not followed.
        with torch.autograd.set_multithreading_enabled(False):
            sys.setprofile(self._note)
            try:
                yield
            finally:
                sys.setprofile(None)
        if draws != _states_of_generators():
            self.impurity = "it draws random numbers from Python or NumPy, and not from torch"

    def _note(self, frame: FrameType, event: str, called: Any) -> None:
        if self._skipped is not None:
            if event == "return" and frame is self._skipped:
                self._skipped = None
        elif event == "call" and (_is_import(frame) or frame.f_code in ONLOOKERS):
            self._skipped = frame
        elif event == "call":
            if frame.f_code not in self.codes and not is_own_frame(frame):
                self._note_code(frame)
            if frame.f_back is not None:
                module = frame.f_globals.get("__name__") or ""
                self._note_call(frame.f_back, module, frame.f_code.co_name)
        elif event == "c_call":
            module = called.__module__ or type(called.__self__).__module__
            self._note_call(frame, module, called.__name__)

    def _note_code(self, frame: FrameType) -> None:
        code = frame.f_code
        self.codes.add(code)
        strings = {constant for constant in code.co_consts if isinstance(constant, str)}
        if author_of_frame(frame) is not Author.USER:
            self.libraries_names.update(code.co_names, strings)
            return
        self.users_names.update(code.co_names, strings)
        for instruction in dis.get_instructions(code):
            if instruction.opname.endswith("_GLOBAL"):
                self.globals.append((frame.f_globals, instruction.argval))
            elif instruction.opname == "IMPORT_NAME":
                self.globals.append((sys.modules, instruction.argval))

    def _note_call(self, caller: FrameType, module: str, name: str) -> None:
        if module == "torch.utils.checkpoint":
            self.impurity = "it uses activation checkpointing, whose second pass cannot be followed"
        if self.impurity or author_of_frame(caller) is not Author.USER:
            return
        if _is_impure(module, name):
            called = name if module == "builtins" else f"{module}.{name}"
            self.impurity = f"it calls `{called}` ({users_line(caller)}), and a replay would not"


def _is_import(frame: FrameType) -> bool:
    """Its code runs once, and is no part of the step."""
    is_named_so = frame.f_code.co_name == "_find_and_load"
    return is_named_so and frame.f_globals is vars(sys.modules["importlib._bootstrap"])


def _is_impure(module: str, name: str) -> bool:
    if module == "builtins":
        return name in _IMPURE_BUILTINS
    if author_of_module(module) is Author.PYTHON:
        package = module.partition(".")[0].lstrip("_")
        return package not in _PURE_MODULES and not package.startswith("collections")
    return module.startswith(_IMPURE_IN_TORCH) or (module, name) == ("torch.cuda", "synchronize")


def _states_of_generators() -> tuple[object, ...]:
    numpy_random = sys.modules.get("numpy.random")
    if numpy_random is None:
        return (random.getstate(),)
    _, key, *rest = numpy_random.get_state()
    return random.getstate(), key.tobytes(), rest
