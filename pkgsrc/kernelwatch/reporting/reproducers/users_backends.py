"""A file of the user's `backends/`, which a script holds whole, but for its imports from us."""

from __future__ import annotations

import ast
import tokenize
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.reporting.reproducers.specialising import NoScript
from kernelwatch.workloads.source_files import (
    Declaration,
    SourceFile,
    bound_name,
    is_ours,
    source_file,
)

# In place of the exported names whose own definitions would bring the harness along.
_STAND_INS = SourceFile(
    "kernelwatch",
    """
import importlib

def require_library(module, distribution=None):
    return importlib.import_module(module)

class NoNumber(Exception):
    pass
""",
)


@dataclass(frozen=True)
class UsersFile:
    text: str
    needs: dict[str, Declaration]  # by the name under which it imports each from kernelwatch
    own_names: set[str]  # all others that it binds
    attributes: set[str]


def read(path: Path) -> UsersFile:
    try:
        with tokenize.open(path) as file:  # in the encoding that Python would read it in
            text = file.read()
        tree = ast.parse(text)
    except (SyntaxError, ValueError) as error:
        raise NoScript(f"{path} is not valid Python ({error})") from None
    needs: dict[str, Declaration] = {}
    own_names: set[str] = set()
    attributes: set[str] = set()
    dropped: list[ast.ImportFrom] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            dropped.append(node)  # it may stand only at the top of a script
        elif isinstance(node, ast.ImportFrom) and node.module == "kernelwatch" and not node.level:
            dropped.append(node)
            for alias in node.names:
                needs[bound_name(alias)] = _exported(alias.name, path)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            _require_foreign(node, path)
            own_names.update(map(bound_name, node.names))
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            own_names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            own_names.add(node.id)
        elif isinstance(node, ast.Attribute):
            attributes.add(node.attr)
    return UsersFile(_without(text, dropped), needs, own_names, attributes)


def _exported(name: str, path: Path) -> Declaration:
    found = _STAND_INS.declarations.get(name) or source_file("kernelwatch").lookup(name)
    if not isinstance(found, Declaration):
        raise NoScript(f"{path} imports {name} from kernelwatch, which cannot be copied")
    return found


def _require_foreign(node: ast.Import | ast.ImportFrom, path: Path) -> None:
    if isinstance(node, ast.ImportFrom):
        is_foreign = not node.level and not is_ours(node.module or "")
    else:
        is_foreign = not any(is_ours(alias.name) for alias in node.names)
    if not is_foreign:
        raise NoScript(
            f"{path} has `{ast.unparse(node)}`, which a script cannot follow."
            " Of kernelwatch, a backend can use only `from kernelwatch import …`"
        )


def _without(text: str, statements: list[ast.ImportFrom]) -> str:
    """One that shares its line or is in a block becomes `pass`, so that the rest stays valid."""
    lines = text.encode().split(b"\n")  # Python counts columns in bytes
    for node in sorted(statements, key=lambda one: (one.lineno, one.col_offset), reverse=True):
        assert node.end_lineno
        before = lines[node.lineno - 1][: node.col_offset]
        after = lines[node.end_lineno - 1][node.end_col_offset :]
        rest = [before + b"pass" + after] if before or after else []
        lines[node.lineno - 1 : node.end_lineno] = rest
    return b"\n".join(lines).decode().strip()
