"""The values of expressions from the user's source, where working them out changes nothing."""

from __future__ import annotations

import ast
from types import FrameType
from typing import Any

from kernelwatch.watcher.naming import dotted_name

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
    """As "tqdm" for `tqdm.auto.tqdm(loader)`."""
    return dotted_name(call.func).rpartition(".")[2]


def variable_name(node: ast.AST) -> str:
    """Such as "step" or "self.step". Empty for anything else, such as `runs[0].step`."""
    name = dotted_name(node)
    return "" if name.startswith(".") else name
