"""A user's script as the engine's cases: its `bench_` functions, or the program as it is."""

from __future__ import annotations

import ast
import dataclasses
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.engine.cases import Call, Case, Side, Target
from kernelwatch.environments import interpreter
from kernelwatch.errors import UserError
from kernelwatch.measure import libraries, settings
from kernelwatch.project import user_files
from kernelwatch.system import commands
from kernelwatch.workloads import working_copy

_UNITS = {"time": "seconds", "peak_memory": "bytes", "held_memory": "bytes"}
_PROGRAM_SECONDS = 900.0
_WORTH_SAYING = 1e9  # bytes


@dataclass(frozen=True)
class Script:
    name: str
    path: Path | None  # None for a module that the environments have
    imports: tuple[str, ...]  # the top-level modules that it names
    command: tuple[str, ...] = ()  # what follows `python`, if it is to run as it is
    sees_helpers: bool = False  # of PyG

    def side(self, side: Side, copies: Path) -> Side:
        """It records the versions of the script's libraries, and writes nothing beside it."""
        installed = {name.replace("-", "_") for name in interpreter.distributions(side.python)}
        watched = [side.env[settings.WATCHED], *(n for n in self.imports if n in installed)]
        own = {settings.WATCHED: " ".join(watched), settings.COPY: str(copies)}
        env = {"PYTHONHASHSEED": "0", **side.env, **interpreter.bytecode_elsewhere(), **own}
        return dataclasses.replace(side, env=env)

    def function(self, name: str) -> Case:
        arguments = (str(self.path), name, os.getcwd())
        return self._case(f"{self.name}.{name}", _UNITS, "scripts:ScriptCase", arguments)

    def program(self, steps: int = 1, device: str = "cpu") -> Case:
        """With no steps, it is timed whole."""
        units = _UNITS | {"first_call_time": "seconds"}
        units = units if steps else {key: units[key] for key in ("time", "peak_memory")}
        arguments = (self.command, str(self.path or ""), os.getcwd(), steps, device)
        limit = settings.time_limit(_PROGRAM_SECONDS)
        case = self._case(self.name, units, "programs:ProgramCase", arguments)
        return dataclasses.replace(case, timeout=limit)

    def _case(self, name: str, units: dict[str, str], kind: str, given: Sequence[object]) -> Case:
        known = [name for name in self.imports if name in libraries.LIBRARIES]
        return Case(
            name,
            (),
            tuple(Target(f"{name}.track_{key}", "1", unit, key) for key, unit in units.items()),
            Call.of(f"kernelwatch.workloads.{kind}", *given),
            Call.of("kernelwatch.workloads.working_copy:enter", os.getcwd()),
            (*known, libraries.OF_OPTIMIZERS, *[libraries.ANY] * self.sees_helpers),
            is_users_code=True,
        )


def of_functions(path: Path) -> Script:
    script = _read(path, path.stem)
    if b"bench_" not in path.read_bytes():
        raise UserError(no_functions(script))
    return script


def no_functions(script: Script) -> str:
    name = script.path.name if script.path else script.name
    return (
        f"{name} has no function whose name starts with bench_. Each does its set-up, and returns"
        f" the function to time. To check it as it is, write `-- {name}` in place of --script."
    )


def of_program(command: Sequence[str], *, may_be_installed: bool) -> Script:
    if command[0] != "-m":
        if command[0].startswith("-") or re.fullmatch(r"python[\d.]*", Path(command[0]).name):
            raise UserError(f"After -- comes a script or `-m MODULE`, and not {command[0]}.")
        script = _read(Path(command[0]), Path(command[0]).stem)
        return dataclasses.replace(script, command=tuple(command))
    if len(command) < 2 or not all(map(str.isidentifier, command[1].split("."))):
        raise UserError("-m needs the name of a module, such as pkg.train.")
    place = command[1].replace(".", "/")
    found = next(filter(Path.is_file, map(Path, (f"{place}.py", f"{place}/__main__.py"))), None)
    if not found and not may_be_installed:
        raise UserError(f"There is no {place}.py here, which -m {command[1]} would run.")
    script = _read(found, command[1]) if found else Script(command[1], None, ())
    return dataclasses.replace(script, command=tuple(command))


def _read(path: Path, name: str) -> Script:
    try:
        tree = ast.parse(path.read_bytes(), path)
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno or 1}: {error.msg}") from None
    except OSError as error:
        raise UserError(f"The script {path} cannot be read: {error.strerror}.") from None
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module.partition(".")[0])
    # It may name PyG's helpers through a neighbour that it imports.
    near = (file for name in names for file in path.parent.glob(f"{name}/**/*.py"))
    beside = (path.parent / f"{name}.py" for name in names)
    sees_helpers = user_files.import_pyg_helpers([path, *beside, *near])
    path = path.parent.resolve() / path.name
    return Script(re.sub(r"\W", "_", name), path, tuple(sorted(names)), sees_helpers=sees_helpers)


def require_room() -> None:
    """Each side gets a copy of the working folder."""
    needed, place = 2 * working_copy.size(Path.cwd()), tempfile.gettempdir()
    text = f"Each side runs in a copy of this folder, which takes {needed / 1e9:.1f} GB in {place}"
    if needed > shutil.disk_usage(place).free:
        raise UserError(
            f"{text}. That does not fit. Point TMPDIR at a larger disk, or move the data elsewhere"
            " and leave a symbolic link."
        )
    if needed > _WORTH_SAYING:
        commands.announce(f"{text}.")
