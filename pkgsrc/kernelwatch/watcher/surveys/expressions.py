"""The values of expressions from the user's source, where working them out changes nothing."""

from __future__ import annotations

import ast
from types import FrameType
from typing import Any

_HARMLESS_CALLS = ("range", "len", "int", "min", "max")


class UnknownValue(Exception):
    pass


def value_of(expression: ast.expr, frame: FrameType) -> Any:
    for node in ast.walk(expression):
        if isinstance(node, ast.Call) and callee_name(node) not in _HARMLESS_CALLS:
            raise UnknownValue
        if isinstance(node, ast.NamedExpr):
            raise UnknownValue
    try:
        code = compile(ast.fix_missing_locations(ast.Expression(expression)), "<loop>", "eval")
        return eval(code, frame.f_globals, frame.f_locals)
    except Exception:  # `*loaders` is no expression, and an object may refuse in any way
        raise UnknownValue from None


def call_of(function: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(function, ast.Load()), list(arguments), [])


def callee_name(call: ast.Call) -> str:
    if isinstance(call.func, ast.Attribute):
        return call.func.attr
    return call.func.id if isinstance(call.func, ast.Name) else ""


def dotted_name(node: ast.AST) -> str | None:
    """Such as `step` or `self.step`. None for any other kind of node."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute) and (owner := dotted_name(node.value)):
        return f"{owner}.{node.attr}"
    return None
