"""Reads what kernelwatch's own modules declare, without importing them.

Most workloads import torch, which the host does not have, and a backend imports a library that a
stack may lack. So their labels, and the code for a bug report, are read from their source.
"""

from __future__ import annotations

import ast
import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Dict, Mapping, Sequence

_PACKAGE = Path(__file__).resolve().parents[1]


class NotConstant(Exception):
    """An expression's value cannot be known without importing its module."""


@dataclass(frozen=True)
class Declaration:
    """A function, a class or a variable, in the body of a module or of a class."""

    file: SourceFile
    name: str
    node: ast.FunctionDef | ast.ClassDef | ast.expr  # of a variable, its value

    @property
    def full_name(self) -> str:
        return f"{self.file.module}.{self.name}"

    def value(self, **known: object) -> Any:
        if not isinstance(self.node, ast.expr):
            raise NotConstant(self.full_name)
        return self.file.evaluate(self.node, **known)

    def lineage(self) -> list[tuple[SourceFile, ast.ClassDef]]:
        """Of a class: those of its ancestors that are ours, the oldest first, and then itself."""
        assert isinstance(self.node, ast.ClassDef)
        classes = []
        for base in reversed(self.node.bases):
            parent = self.file.resolve(base)
            if isinstance(parent, Declaration):
                classes += parent.lineage()
        return [*classes, (self.file, self.node)]

    def members(self) -> dict[str, Declaration]:
        """Of a class: its methods and attributes, with those that it inherits."""
        members = {}
        for file, node in self.lineage():
            members.update(_declarations(file, node.body))
        return members


@dataclass(frozen=True)
class ForeignImport:
    """A name that comes from outside kernelwatch."""

    statement: str  # such as "import numpy as np"


class SourceFile:
    def __init__(self, module: str, text: str) -> None:
        self.module = module
        self._tree = ast.parse(text)
        self.declarations = _declarations(self, self._tree.body)

    @property
    def path(self) -> Path:
        return _path(self.module)

    def lookup(self, name: str) -> Declaration | SourceFile | ForeignImport | None:
        """What a global name of this module stands for. Imports within kernelwatch are followed."""
        if name in self.declarations:
            return self.declarations[name]
        if name not in self._imports:
            return None
        statement, alias = self._imports[name]
        renaming = f" as {alias.asname}" if alias.asname else ""
        if isinstance(statement, ast.Import):
            return ForeignImport(f"import {alias.name}{renaming}")
        if not is_ours(statement.module or ""):
            return ForeignImport(f"from {statement.module} import {alias.name}{renaming}")
        submodule = f"{statement.module}.{alias.name}"
        if _path(submodule).exists():
            return source_file(submodule)
        return source_file(str(statement.module)).lookup(alias.name)

    def resolve(self, expression: ast.expr) -> Declaration | SourceFile | ForeignImport | None:
        """As `lookup`, for a name or for `module.name`."""
        if isinstance(expression, ast.Name):
            return self.lookup(expression.id)
        if isinstance(expression, ast.Attribute):
            owner = self.resolve(expression.value)
            if isinstance(owner, SourceFile):
                return owner.lookup(expression.attr)
        return None

    def evaluate(self, expression: ast.expr, **known: object) -> Any:
        """The value of an expression of literals, of our constants, and of the `known` names."""
        code = compile(ast.fix_missing_locations(ast.Expression(expression)), self.module, "eval")
        return eval(code, {}, _Constants(self, known))

    @functools.cached_property
    def _imports(self) -> dict[str, tuple[ast.Import | ast.ImportFrom, ast.alias]]:
        """By the name that each binds. Those inside functions count too."""
        imports: dict[str, tuple[ast.Import | ast.ImportFrom, ast.alias]] = {}
        for node in ast.walk(self._tree):
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                for alias in node.names:
                    imports.setdefault(bound_name(alias), (node, alias))
        return imports


class _Constants(Dict[str, object]):
    """A module's names, for `eval`. Each is worked out when it is asked for."""

    def __init__(self, file: SourceFile, known: Mapping[str, object]) -> None:
        super().__init__(known)
        self._file = file

    def __missing__(self, name: str) -> object:
        found = self._file.lookup(name)
        if isinstance(found, Declaration):
            return found.value()
        if isinstance(found, SourceFile):
            return _ModuleConstants(found)
        raise NotConstant(name)


class _ModuleConstants:
    def __init__(self, file: SourceFile) -> None:
        self._constants = _Constants(file, {})

    def __getattr__(self, name: str) -> object:
        return self._constants[name]


@functools.lru_cache(maxsize=None)
def source_file(module: str) -> SourceFile:
    return SourceFile(module, _path(module).read_text(encoding="utf-8"))


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == "kernelwatch"


def bound_name(alias: ast.alias) -> str:
    """`import a.b` binds `a`."""
    return alias.asname or alias.name.partition(".")[0]


def _path(module: str) -> Path:
    stem = _PACKAGE.joinpath(*module.split(".")[1:])
    if (stem / "__init__.py").exists():
        return stem / "__init__.py"
    return stem.with_suffix(".py")


def _declarations(file: SourceFile, body: Sequence[ast.stmt]) -> dict[str, Declaration]:
    found = {}

    def assign(target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Name):
            found[target.id] = Declaration(file, target.id, value)
        elif isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            for one_target, one_value in zip(target.elts, value.elts):
                assign(one_target, one_value)

    for statement in body:
        if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
            found[statement.name] = Declaration(file, statement.name, statement)
        elif isinstance(statement, ast.AnnAssign) and statement.value:
            assign(statement.target, statement.value)
        elif isinstance(statement, ast.Assign):
            for target in statement.targets:
                assign(target, statement.value)
    return found
