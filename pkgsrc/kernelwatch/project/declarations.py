"""Where a repository declares its dependencies. None of its code is run."""

from __future__ import annotations

import ast
import configparser
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from kernelwatch.errors import UserError
from kernelwatch.project import requirement_files
from kernelwatch.project.requirement_files import RequirementLine, text_of

_NOT_READ = (
    "environment.y*ml",
    "Pipfile",
    "requirements*.in",
    "requirements/*",
    "requirements?*.txt",
)


@dataclass(frozen=True)
class Declared:
    lines: list[RequirementLine]
    gaps: list[str] = field(default_factory=list)  # sentences on what could not be read


def pyproject(folder: Path) -> dict[str, Any]:
    path = folder / "pyproject.toml"
    try:
        return tomllib.loads(text_of(path))
    except ValueError as error:
        raise UserError(f"{path}: {error}") from None


def in_repository(folder: Path) -> list[Declared]:
    """One for each place that declares any, the one to be preferred first."""
    tables, path = pyproject(folder), folder / "pyproject.toml"
    if listed := tables.get("project", {}).get("dependencies"):
        return [Declared([RequirementLine(str(text), path) for text in listed])]
    tools = tables.get("tool", {})
    dynamic = tools.get("setuptools", {}).get("dynamic", {}).get("dependencies", {})
    found = [
        _declared_in_files(folder, dynamic.get("file", [])),
        _declared_in_files(folder, "requirements.txt"),
        _declared_in_poetry(tools.get("poetry", {}).get("dependencies", {}), path),
        _declared_in_setup_cfg(folder / "setup.cfg"),
        _declared_in_setup_py(folder / "setup.py"),
    ]
    if not any(declared.lines for declared in found):
        others = sorted(one for pattern in _NOT_READ for one in folder.glob(pattern))
        found.append(Declared([], [f"{one.relative_to(folder)} was not read." for one in others]))
    return found


def _declared_in_files(folder: Path, names: str | list[str]) -> Declared:
    listed = [names] if isinstance(names, str) else names
    return Declared([line for name in listed for line in requirement_files.read(folder / name)])


def _declared_in_setup_cfg(path: Path) -> Declared:
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(text_of(path), str(path))
    except configparser.Error as error:
        raise UserError(f"{path} cannot be read: {error}") from None
    value = parser.get("options", "install_requires", fallback="").strip()
    if value.startswith("file:"):
        names = value.removeprefix("file:").split(",")
        return _declared_in_files(path.parent, [name.strip() for name in names])
    if "\n" not in value and not any(quote in value for quote in "'\""):
        value = value.replace(";", "\n")  # setuptools splits a list on one line there
    return Declared(requirement_files.parse(value, path))


def _declared_in_setup_py(path: Path) -> Declared:
    text = text_of(path)
    if "install_requires" not in text:
        return Declared([])
    try:
        value = ast.literal_eval(_install_requires(ast.parse(text)))
        lines = value if isinstance(value, str) else "\n".join(value)
    except (SyntaxError, TypeError, ValueError):
        return Declared([], ["setup.py computes its install_requires, and was not run."])
    return Declared(requirement_files.parse(lines, path))


def _install_requires(module: ast.Module) -> ast.expr:
    """The argument, or the value of the variable that it names, unless that may change."""
    nodes = list(ast.walk(module))
    (argument,) = (
        node.value
        for node in nodes
        if isinstance(node, ast.keyword) and node.arg == "install_requires"
    )
    if not isinstance(argument, ast.Name):
        return argument
    uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == argument.id]
    if len(uses) == 2:
        for statement in module.body:
            match statement:
                case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                    if target in uses:
                        return value
    return argument


def _declared_in_poetry(dependencies: dict[str, Any], path: Path) -> Declared:
    lines, gaps = [], []
    for name, value in dependencies.items():
        table = value if isinstance(value, dict) else {"version": value}
        if name == "python" or table.get("optional"):
            continue
        if requirement := _poetrys_requirement(name, table):
            lines.append(RequirementLine(requirement, path))
        else:
            gaps.append(f"{name} in pyproject.toml is left out: pip has no such form.")
    return Declared(lines, gaps)


def _poetrys_requirement(name: str, table: dict[str, Any]) -> str | None:
    if table.keys() - {"version", "extras", "markers", "optional", "git", "rev", "tag", "branch"}:
        return None
    if "extras" in table:
        name += f"[{','.join(table['extras'])}]"
    marker = f" ; {table['markers']}" if "markers" in table else ""
    if "git" in table:
        revision = table.get("rev") or table.get("tag") or table.get("branch") or "HEAD"
        return f"{name} @ git+{table['git']}@{revision}{marker}"
    version = table.get("version", "*")
    if not isinstance(version, str):  # several, each for another Python
        return None
    try:
        return name + _poetrys_specifier(version.strip()) + marker
    except InvalidVersion:
        return None


def _poetrys_specifier(text: str) -> str:
    """`^1.2` keeps the first number that is not 0, and `~1.2` the first two."""
    if text == "*":
        return ""
    if text[:1].isdecimal():
        return f"=={text}"
    if not text.startswith(("^", "~")) or text.startswith("~="):
        return text
    least = Version(text[1:])
    if text.startswith("~"):
        kept = least.release[:2]
    else:
        nonzero = [at for at, number in enumerate(least.release) if number]
        kept = least.release[: nonzero[0] + 1] if nonzero else least.release
    limit = ".".join(map(str, [*kept[:-1], kept[-1] + 1]))
    return f">={least},<{limit}"
