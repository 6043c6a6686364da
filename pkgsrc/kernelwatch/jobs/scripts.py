"""A user's script as a folder of benchmarks, for `kernelwatch check --script`."""

from __future__ import annotations

import ast
import json
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.environments import interpreter
from kernelwatch.environments.runtime import Runtime
from kernelwatch.errors import UserError
from kernelwatch.measure import hardware, libraries, settings
from kernelwatch.project import user_files
from kernelwatch.system import commands

_WORKLOAD = "kernelwatch.workloads.scripts"


@dataclass(frozen=True)
class Script:
    path: Path
    imports: tuple[str, ...]  # the top-level modules that it names

    @property
    def imports_pyg_helpers(self) -> bool:
        """Itself, or through a neighbour that it imports."""
        folder = self.path.parent
        near = (path for name in self.imports for path in folder.glob(f"{name}/**/*.py"))
        beside = (folder / f"{name}.py" for name in self.imports)
        return user_files.import_pyg_helpers([self.path, *beside, *near])

    @property
    def preloaded(self) -> tuple[str, ...]:
        """Importing a library may touch CUDA, after which a process cannot be forked."""
        known = (name for name in self.imports if name in libraries.LIBRARIES)
        return () if hardware.detect().gpu else (*known, libraries.OF_OPTIMIZERS)


def read(path: Path) -> Script:
    try:
        tree = ast.parse(path.read_bytes(), path)
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno or 1}: {error.msg}") from None
    except OSError as error:
        raise UserError(f"The script {path} cannot be read: {error.strerror}.") from None
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    return Script(path.absolute(), tuple(sorted({name.partition(".")[0] for name in names})))


def adapt(script: Script, runtime: Runtime) -> None:
    """Have this side record the versions of the script's libraries, and write nothing beside it."""
    installed = {name.replace("-", "_") for name in interpreter.distributions(runtime.python)}
    watched = [runtime.env[settings.WATCHED], *(n for n in script.imports if n in installed)]
    runtime.env[settings.WATCHED] = " ".join(watched)
    runtime.env.update(interpreter.bytecode_elsewhere())


def write_benchmarks(script: Script, sides: list[tuple[str, Runtime]], folder: Path) -> None:
    """Each side has its name for messages. A function that only one has is measured too."""
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda side: _ask(script, *side), sides))
    errors = [
        f"  {name}: {a['error']}"
        for (name, _), a in zip(sides, answers, strict=True)
        if "error" in a
    ]
    if len(errors) == len(sides):
        raise UserError("\n".join(["The script fails on both sides:", *errors]))
    functions = dict.fromkeys(name for answer in answers for name in answer.get("functions", ()))
    if not functions:
        raise UserError(
            f"{script.path.name} has no function whose name starts with bench_. Each does"
            " its set-up, and returns the function to time."
        )
    lines = [
        f"{name} = _scripts.suite_of({str(script.path)!a}, {name!a}, {str(Path.cwd())!a})"
        for name in functions
        if name.isidentifier()
    ]
    module = re.sub(r"\W|^(?=\d)", "_", script.path.stem, flags=re.ASCII).replace(
        "__init__", "init"
    )
    folder.mkdir()
    (folder / "__init__.py").touch()
    text = "\n".join([f"import {_WORKLOAD} as _scripts", *lines])
    (folder / f"{module}.py").write_text(text, encoding="utf-8")


def _ask(script: Script, name: str, runtime: Runtime) -> dict[str, list[str]]:
    with tempfile.NamedTemporaryFile("r") as listing:
        command: commands.Command = [runtime.python, "-m", _WORKLOAD, script.path, listing.name]
        commands.run(command, f"run {script.path.name} {name}", env=runtime.env)
        return dict(json.loads(listing.read() or '{"error": "it ended its process"}'))
