"""Finds a user's mistakes before a stack is made, since that downloads gigabytes.

asv would meet a bad pattern or a syntax error only when it imports the benchmarks in the stack.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.asv_plugin.definitions import BenchmarkDefinition
from kernelwatch.errors import UserError
from kernelwatch.project import user_files
from kernelwatch.results import points, selections

# The host has no torch. A grid is the same in every stack, so a stand-in serves to list it.
_WITHOUT_TORCH = """
import importlib.machinery, sys
from unittest.mock import MagicMock
from asv_runner import discovery

class StandIns:
    def find_spec(self, name, *_):
        if name.partition(".")[0] == "torch":
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
    def create_module(self, spec):
        return MagicMock(__path__=[], __spec__=spec, __name__=spec.name)
    def exec_module(self, module):
        pass

sys.meta_path.insert(0, StandIns())
with open(sys.argv[2], "w") as listing:
    discovery.list_benchmarks(sys.argv[1], listing)
"""


def as_list(patterns: Sequence[str] | str | None) -> list[str]:
    """asv's commands pass those of -b in any of these forms."""
    if isinstance(patterns, str):
        return [patterns]
    return list(patterns or ())


def check_patterns(patterns: Sequence[str] | str | None) -> None:
    for pattern in as_list(patterns):
        try:
            re.compile(pattern)
        except re.error as error:
            raise UserError(
                f"{pattern!r} is not a regular expression: {error}. Write \\( for a parenthesis."
            ) from None


def check_syntax(folder: Path) -> None:
    for path in sorted(folder.rglob("[!.]*.py")):
        try:
            compile(path.read_bytes(), path, "exec", dont_inherit=True)
        except SyntaxError as error:
            raise UserError(f"{path}, line {error.lineno}: {error.msg}") from None


def check_selection(project: Path, folder: Path, patterns: Sequence[str]) -> None:
    """Silent where the names cannot be known without the stack."""
    names = _case_names_without_torch(project, folder)
    if names is None:
        return
    for pattern in patterns:
        if any(re.search(pattern, name) for name in names):
            return
    message = f"No benchmark matches {' or '.join(patterns)}."
    if names:
        message += f" They are named like {names[0]}."
    raise UserError(message)


def selects_none(project: Path, folder: Path, patterns: Sequence[str]) -> bool:
    """Whether it is sure, without a stack, that no benchmark of the folder is selected."""
    names = _case_names_without_torch(project, folder)
    return names is not None and not any(selections.matches(patterns, name) for name in names)


def has_no_code(folder: Path) -> bool:
    return not any(path.read_bytes().strip() for path in folder.rglob("*.py"))


def _case_names_without_torch(project: Path, folder: Path) -> list[str] | None:
    """None if the benchmarks need the real torch to be imported, or to give their parameters."""
    with tempfile.NamedTemporaryFile("r") as listing:
        command = [sys.executable, "-B", "-c", _WITHOUT_TORCH, str(folder.absolute()), listing.name]
        env = {**os.environ, **user_files.environment(project)}
        if subprocess.run(command, env=env, capture_output=True).returncode:
            return None
        definitions = [BenchmarkDefinition.from_asv(entry) for entry in json.load(listing)]
    names = []
    for definition in definitions:
        names += [points.case_name(definition.name, params) for params in definition.grid]
    has_a_stand_in = any("Mock" in name for name in names)  # as a parameter's repr
    return None if has_a_stand_in else names
