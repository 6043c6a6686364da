"""Rewriting an expression of the user's that has the form of a pattern, such as `x[index]`."""

from __future__ import annotations

import ast
import collections
import copy

from kernelwatch.remedies.sources.files import last_name

_MODULES = ("torch", "F")  # in a pattern, every other name stands for any expression

_Bindings = dict[str, ast.expr]


def rewritten(expression: ast.expr, pattern: str, replacement: str) -> str | None:
    """None if it has another form, or if the replacement would compute a part of it twice."""
    bindings: _Bindings = {}
    if not _matches(ast.parse(pattern, mode="eval").body, expression, bindings):
        return None
    new = ast.parse(replacement, mode="eval").body
    uses = collections.Counter(node.id for node in ast.walk(new) if isinstance(node, ast.Name))
    for name, count in uses.items():
        if name not in bindings and name != "torch":
            return None
        if count > 1 and name in bindings and not _is_plain(bindings[name]):
            return None
    filled = _Filler(bindings).visit(new)
    is_atom = isinstance(filled, ast.Call | ast.Subscript)
    return ast.unparse(filled) if is_atom else f"({ast.unparse(filled)})"


class _Filler(ast.NodeTransformer):
    def __init__(self, bindings: _Bindings) -> None:
        self._bindings = bindings

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return copy.deepcopy(self._bindings.get(node.id, node))


def _matches(pattern: object, found: object, bindings: _Bindings) -> bool:
    if isinstance(pattern, ast.Name) and isinstance(found, ast.expr):
        if pattern.id in _MODULES:
            bindings[pattern.id] = found
            return last_name(found) in (pattern.id, "functional")
        if isinstance(found, ast.Tuple | ast.Slice | ast.Starred):
            return False
        return ast.dump(bindings.setdefault(pattern.id, found)) == ast.dump(found)
    if type(pattern) is not type(found):
        return False
    if isinstance(pattern, ast.AST) and isinstance(found, ast.AST):
        fields = (getattr(pattern, name) for name in pattern._fields)
        others = (getattr(found, name) for name in pattern._fields)
        return all(_matches(*pair, bindings) for pair in zip(fields, others, strict=True))
    if isinstance(pattern, list) and isinstance(found, list):
        pairs = zip(pattern, found, strict=False)
        return len(pattern) == len(found) and all(_matches(*pair, bindings) for pair in pairs)
    return pattern == found


def _is_plain(expression: ast.expr) -> bool:
    if isinstance(expression, ast.Attribute):
        return _is_plain(expression.value)
    return isinstance(expression, ast.Name | ast.Constant)
