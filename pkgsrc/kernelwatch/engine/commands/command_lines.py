"""What the user has typed after `--` or `--script`, as a command that any side can run."""

from __future__ import annotations

import ast
import json
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.environments import runtime
from kernelwatch.errors import UserError
from kernelwatch.project import user_files

PYTHON = "python"  # as a first word, the side's interpreter
_SCRIPTS = (".py", ".ipynb", ".sh")
_IMPORT = re.compile(rb"^\s*(?:from|import)\s+(\w+)", re.MULTILINE)


@dataclass(frozen=True)
class Command:
    name: str  # in the reports
    words: tuple[str, ...]
    typed: tuple[str, ...]  # the part of `kernelwatch check`'s arguments that names it
    scripts: tuple[Path, ...] = ()  # the user's files that it names
    has_functions: bool = False

    def users_folders(self, repository: Path | None) -> tuple[str, ...]:
        """Those that hold the user's own code."""
        folders = [Path.cwd(), *(path.parent for path in self.scripts), repository]
        return tuple(str(folder) for folder in dict.fromkeys(folders) if folder)

    def names_pyg_helpers(self) -> bool:
        """In its scripts, or in the neighbours that they import. A stack compiles them only so."""
        files = list(self.scripts)
        for script in self.scripts:
            for name in map(bytes.decode, _IMPORT.findall(script.read_bytes())):
                files += [script.with_name(f"{name}.py"), *script.parent.glob(f"{name}/**/*.py")]
            if script.suffix != ".py":  # it may run any
                files += [*Path.cwd().glob("*.py"), *Path.cwd().glob("*/*.py")]
        return user_files.import_pyg_helpers(files)


def is_script(word: str) -> bool:
    return word.endswith(_SCRIPTS) and os.path.isfile(word)


def functions_command(path: Path) -> Command:
    if b"bench_" not in _contents(path):
        raise UserError(no_functions(path))
    words = (PYTHON, _watchers_program("functions.py"), str(path))
    return Command(_name(path.stem), words, ("--script", str(path)), (_real(path),), True)


def no_functions(path: Path) -> str:
    return (
        f"{path.name} has no function whose name starts with bench_. Each does its set-up, and"
        f" returns the function to time. To check it as it is, write `-- {path.name}` in place of"
        " --script."
    )


def command_from_words(typed: Sequence[str], *, may_be_installed: bool) -> Command:
    """With `may_be_installed`, the sides are the user's own environments, with any packages."""
    words = with_its_program(typed)
    scripts = [Path(word) for word in typed if is_script(word)]
    name = Path(typed[0]).stem
    if scripts:
        name = scripts[0].stem
    elif "-m" in words[:-1]:
        name = words[words.index("-m") + 1]
    if words[:2] == [PYTHON, "-m"]:
        scripts += _module_files(words[2:], may_be_installed=may_be_installed)
    return Command(_name(name), tuple(words), ("--", *typed), tuple(map(_real, scripts)))


def with_its_program(typed: Sequence[str]) -> list[str]:
    first, *arguments = typed
    path = Path(first)
    if re.fullmatch(r"python[\d.]*", first):
        return [PYTHON, *arguments]
    if re.match(r"\w+=", first):
        return ["env", *typed]
    if first.startswith("-"):
        return [PYTHON, *typed]
    if path.suffix == ".ipynb":
        _require_notebook(path)
        return [PYTHON, _watchers_program("notebooks.py"), *typed]
    if path.suffix not in _SCRIPTS and (not path.is_file() or shutil.which(first)):
        return list(typed)
    first_line = _contents(path).partition(b"\n")[0]
    if path.suffix == ".py" or re.match(rb"#!.*python", first_line):
        return [PYTHON, *typed]
    if first_line.startswith(b"#!") and os.access(path, os.X_OK):
        return [os.path.join(".", first), *arguments]
    if path.suffix == ".sh" or first_line.startswith(b"#!"):
        return ["bash", *typed]
    _require_python(path)
    return [PYTHON, *typed]


def _module_files(words: Sequence[str], *, may_be_installed: bool) -> list[Path]:
    if not words or not all(map(str.isidentifier, words[0].split("."))):
        raise UserError("-m needs the name of a module, such as pkg.train.")
    place = words[0].replace(".", "/")
    found = [path for path in (Path(f"{place}.py"), Path(place, "__main__.py")) if path.is_file()]
    is_elsewhere = may_be_installed or words[0].startswith("torch.") or "PYTHONPATH" in os.environ
    if not found and not is_elsewhere:
        raise UserError(f"There is no {place}.py here, which -m {words[0]} would run.")
    return found


def _require_notebook(path: Path) -> None:
    try:
        json.loads(_contents(path))["cells"]
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is not a notebook that Jupyter 4 or later has saved.") from None


def _require_python(path: Path) -> None:
    try:
        ast.parse(_contents(path), path)
    except (SyntaxError, ValueError) as error:
        line = getattr(error, "lineno", None) or 1
        raise UserError(f"{path}, line {line}: it is neither Python nor a program.") from None


def _contents(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"The script {path} cannot be read: {error.strerror}.") from None


def _watchers_program(name: str) -> str:
    return str(runtime.package_dir("kernelwatch") / "watcher/programs" / name)


def _name(text: str) -> str:
    return re.sub(r"\W", "_", text)


def _real(path: Path) -> Path:
    return path.parent.resolve() / path.name
