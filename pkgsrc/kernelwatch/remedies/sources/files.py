"""One of the user's Python files, and the places in it."""

from __future__ import annotations

import ast
import io
import tokenize
from collections.abc import Iterator
from pathlib import Path

Function = ast.FunctionDef | ast.AsyncFunctionDef
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class ScriptFile:
    def __init__(self, path: Path) -> None:
        """Raises SyntaxError if it is no Python that this one can read."""
        self.path, self.original = path, path.read_bytes()
        self.encoding, _ = tokenize.detect_encoding(io.BytesIO(self.original).readline)
        self.text = self.original.decode(self.encoding)
        self.lines = io.StringIO(self.text, newline="").readlines()  # each with its own ending
        self.tree = ast.parse(self.original)

    def code_of(self, node: ast.AST) -> str:
        return (ast.get_source_segment(self.text, node) or "").replace("\r\n", "\n")

    def indentation(self, statement: ast.stmt) -> str:
        line = self.lines[statement.lineno - 1]
        return line[: len(line) - len(line.lstrip())]

    @property
    def indentation_step(self) -> str:
        """Four spaces, unless the file has its own way."""
        for statement in self.tree.body:
            for inner in getattr(statement, "body", ())[:1]:
                return self.indentation(inner) or "    "
        return "    "

    def has_lines_to_itself(self, statement: ast.stmt) -> bool:
        """And so is neither one of `a; b`, nor the body of `if a: b`, nor an `elif`."""
        before = self.lines[statement.lineno - 1].encode()[: statement.col_offset]
        after = self.lines[last_line(statement) - 1].encode()[statement.end_col_offset :].strip()
        is_elif = isinstance(statement, ast.If) and self.code_of(statement).startswith("elif")
        return not before.strip() and after[:1] in (b"", b"#") and not is_elif

    def expressions_at(self, line: int) -> Iterator[ast.expr]:
        """Those that Python may be running when it reports that line."""
        for node in ast.walk(self.tree):
            if isinstance(node, ast.expr) and line in _reported_lines(node):
                yield node

    def only_call(self, line: int, name: str) -> ast.Call | None:
        """Of a function or class of that name, however it was imported. None for none or two."""
        calls = [
            node
            for node in self.expressions_at(line)
            if isinstance(node, ast.Call) and last_name(node.func) == name
        ]
        return calls[0] if len(calls) == 1 else None

    def statements_around(self, line: int) -> list[ast.stmt]:
        """The outermost first."""
        around = [
            node
            for node in ast.walk(self.tree)
            if isinstance(node, ast.stmt) and node.lineno <= line <= last_line(node)
        ]
        return sorted(around, key=lambda node: (node.lineno, node.col_offset))

    def statement_before_loop(self, line: int, variable: str = "") -> ast.stmt | None:
        """The outermost loop around that line, or else its statement, in which `variable` is set
        already and stays so. A line that is put before it runs as seldom as it can.
        """
        around = self.statements_around(line)
        scopes = [at for at, statement in enumerate(around) if isinstance(statement, _SCOPES)]
        within_function = around[scopes[-1] + 1 :] if scopes else around
        for statement in within_function:
            is_a_place = isinstance(statement, _LOOPS) or statement is within_function[-1]
            if is_a_place and not _assigns(statement, variable):
                return statement if self.has_lines_to_itself(statement) else None
        return None

    def imports(self, module: str, before_line: int) -> bool:
        """Whether its name is bound at the top level by then."""
        for statement in self.tree.body:
            if isinstance(statement, ast.Import) and statement.lineno < before_line:
                bound = [one.asname or one.name.partition(".")[0] for one in statement.names]
                if module in bound:
                    return True
        return False


def first_line(statement: ast.stmt) -> int:
    """With its decorators."""
    return min(node.lineno for node in [statement, *getattr(statement, "decorator_list", ())])


def last_line(node: ast.stmt | ast.expr) -> int:
    return node.end_lineno or node.lineno


def last_name(expression: ast.expr) -> str:
    """As "Adam" for `torch.optim.Adam`."""
    if isinstance(expression, ast.Attribute):
        return expression.attr
    return expression.id if isinstance(expression, ast.Name) else ""


def _reported_lines(node: ast.expr) -> tuple[int, ...]:
    """A method's call is reported on the line of the method's name."""
    if isinstance(node, ast.Call):
        return node.lineno, last_line(node.func)
    return (node.lineno,)


def _assigns(statement: ast.stmt, variable: str) -> bool:
    """To `self.model`, for one, or to `self`."""
    for node in ast.walk(statement):
        is_target = isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store)
        if is_target and f"{variable}.".startswith(f"{ast.unparse(node)}."):
            return True
    return False
