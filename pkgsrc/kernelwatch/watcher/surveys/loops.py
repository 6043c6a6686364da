"""The loops that a running frame is in, and how long they are."""

from __future__ import annotations

import ast
import functools
import linecache
from types import FrameType
from typing import Sequence

_AS_LONG_AS_THEIR_ARGUMENT = ("enumerate", "tqdm", "track", "reversed")
_HARMLESS_CALLS = ("range", "len", "int", "min", "max")


class _UnknownLength(Exception):
    pass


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
        for loop in enclosing_loops(frame):
            try:
                lengths.append(_length(loop.iter, frame) if isinstance(loop, ast.For) else None)
            except _UnknownLength:
                lengths.append(None)
    return tuple(lengths)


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
        if _callee_name(iterable) in _AS_LONG_AS_THEIR_ARGUMENT:
            return _length(iterable.args[0], frame)
        if _callee_name(iterable) == "zip":
            return min(_length(argument, frame) for argument in iterable.args)
        if _callee_name(iterable) == "trange":
            iterable = ast.Call(ast.Name("range", ast.Load()), iterable.args, [])
    for node in ast.walk(iterable):
        if isinstance(node, ast.Call) and _callee_name(node) not in _HARMLESS_CALLS:
            raise _UnknownLength
    try:
        code = compile(ast.fix_missing_locations(ast.Expression(iterable)), "<loop>", "eval")
        return len(eval(code, frame.f_globals, frame.f_locals))
    except Exception:  # `*loaders` is no expression, and an object may refuse in any way
        raise _UnknownLength from None


def _callee_name(call: ast.Call) -> str:
    if isinstance(call.func, ast.Attribute):
        return call.func.attr
    return call.func.id if isinstance(call.func, ast.Name) else ""
