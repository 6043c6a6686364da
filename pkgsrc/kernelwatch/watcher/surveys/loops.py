"""The loops that a running frame is in, and how long they are."""

from __future__ import annotations

import ast
import functools
import linecache
import math
from types import FrameType
from typing import Sequence

from kernelwatch.watcher.surveys import counters
from kernelwatch.watcher.surveys.expressions import UnknownValue, call_of, callee_name, value_of

_AS_LONG_AS_THEIR_ARGUMENT = ("enumerate", "tqdm", "track", "reversed")


def enclosing_loops(frame: FrameType) -> list[ast.For | ast.While]:
    """Within its own function."""
    loops: list[ast.For | ast.While] = []
    node: ast.AST | None = _tree(frame.f_code.co_filename)
    while node is not None:
        if isinstance(node, (ast.FunctionDef, ast.Lambda)):
            loops.clear()
        elif isinstance(node, (ast.For, ast.While)):
            loops.append(node)
        node = _child_around(node, frame.f_lineno)
    return loops


def loop_lengths(stack: Sequence[FrameType]) -> tuple[int | None, ...]:
    """Of all loops on the stack, the outermost first. None for one that does not tell."""
    lengths: list[int | None] = []
    for frame in stack:
        loops = enclosing_loops(frame)
        for depth in range(len(loops)):
            try:
                lengths.append(_passes(loops[depth:], frame))
            except UnknownValue:
                lengths.append(None)
    return tuple(lengths)


def _passes(nested: Sequence[ast.For | ast.While], frame: FrameType) -> int:
    """Of the first and outermost of these loops.

    The counter of a `while` loop may go up in a loop inside it, as with a step for each batch.
    """
    loop = nested[0]
    if isinstance(loop, ast.For):
        return _length(loop.iter, frame)
    for depth, counting in enumerate(nested):
        if count := counters.final_count(loop, counting, frame):
            inner_passes = [_passes(nested[inner:], frame) for inner in range(1, depth + 1)]
            if all(inner_passes):
                return math.ceil(count / math.prod(inner_passes))
    raise UnknownValue


@functools.lru_cache(maxsize=None)
def _tree(path: str) -> ast.AST | None:
    try:
        return ast.parse("".join(linecache.getlines(path)))
    except (SyntaxError, ValueError):  # a notebook's cell may have lines for IPython
        return None


def _child_around(node: ast.AST, line: int) -> ast.AST | None:
    for child in ast.iter_child_nodes(node):
        if getattr(child, "lineno", line + 1) <= line <= getattr(child, "end_lineno", 0):
            return child
    return None


def _length(iterable: ast.expr, frame: FrameType) -> int:
    if isinstance(iterable, ast.Call) and iterable.args:
        if callee_name(iterable) in _AS_LONG_AS_THEIR_ARGUMENT:
            return _length(iterable.args[0], frame)
        if callee_name(iterable) == "zip":
            return min(_length(argument, frame) for argument in iterable.args)
        if callee_name(iterable) == "trange":
            iterable = call_of("range", *iterable.args)
    length: int = value_of(call_of("len", iterable), frame)
    return length
