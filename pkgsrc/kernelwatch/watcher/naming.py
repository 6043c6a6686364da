"""The names under which a user knows the functions on a stack. It needs no torch."""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import linecache
import os
import sys
from types import CodeType, FrameType
from typing import Sequence

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def source_line(frame: FrameType) -> str:
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0).strip()


def public_name(frame: FrameType) -> str:
    """As "numpy.unique". It is empty for a function that the user would not know."""
    if frame.f_code.co_name.startswith(("_", "<")):
        return ""
    function, parts = frame.f_code.co_name, frame.f_globals.get("__name__", "").split(".")
    for end in range(1, len(parts) + 1):
        module = ".".join(parts[:end])
        found = getattr(sys.modules.get(module), "__dict__", {}).get(function)
        if callable(found):
            return f"{module}.{function}"
    return ""


def innermost_entry(frames: Sequence[FrameType]) -> str:
    """Of libraries' frames, the outermost first: the first public function of the last library.

    Python's own modules do not count, since any library may use them.
    """
    found, named_library = "", ""
    for frame in frames:
        path = frame.f_code.co_filename
        if path.startswith(_STANDARD_LIBRARY) and "site-packages" not in path:
            continue
        library = frame.f_globals.get("__name__", "").partition(".")[0]
        if library not in (named_library, "kernelwatch") and (name := public_name(frame)):
            found, named_library = name, library
    return found


def failed_callee(frames: Sequence[FrameType]) -> str:
    """Of the frames through which an error has come: as "torch.load", or "import torch_sparse"."""
    if frames and frames[0].f_code.co_name == "<module>":
        return f"import {frames[0].f_globals.get('__name__')}"
    return innermost_entry(frames)


def written_call(frame: FrameType) -> str:
    """What the frame is calling, as its source has it: "time.sleep", "self.conv1" or ".tolist".

    A function in C has no frame of its own to tell.
    """
    return _written_call(frame.f_code, frame.f_lasti, frame.f_lineno or 0)


def imported_name(written: str, frame: FrameType) -> str:
    """As "numpy.dot" for `np.dot`. Empty unless it leads through a module, or is a built-in's."""
    first, dot, rest = written.partition(".")
    value = frame.f_globals.get(first)
    if inspect.ismodule(value) and rest:
        return f"{value.__name__}.{rest}"
    if inspect.isbuiltin(value) and not dot and value.__module__:
        return f"{value.__module__}.{value.__name__}"
    return ""


@functools.lru_cache(maxsize=None)
def _written_call(code: CodeType, instruction: int, line: int) -> str:
    try:
        if hasattr(code, "co_positions"):  # from Python 3.11
            tree = ast.parse(f"({_source_of_instruction(code, instruction)}\n)", mode="eval")
            calls = [tree.body] if isinstance(tree.body, ast.Call) else []
        else:
            statement = ast.parse(linecache.getline(code.co_filename, line).strip())
            calls = [node for node in ast.walk(statement) if isinstance(node, ast.Call)]
    except (SyntaxError, ValueError):
        return ""
    return dotted_name(calls[0].func) if len(calls) == 1 else ""


def _source_of_instruction(code: CodeType, instruction: int) -> str:
    positions = itertools.islice(code.co_positions(), max(instruction // 2, 0), None)
    first, last, start, end = next(positions, (None, None, None, None))
    if first is None or last is None:
        return ""
    lines = [linecache.getline(code.co_filename, at).encode() for at in range(first, last + 1)]
    lines[-1] = lines[-1][:end]
    return b"".join(lines)[start:].decode()


def dotted_name(node: ast.AST) -> str:
    """As "self.conv1", or ".tolist" for `x[0].tolist`. Empty if it is no name or attribute."""
    if isinstance(node, ast.Attribute):
        return f"{dotted_name(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""
