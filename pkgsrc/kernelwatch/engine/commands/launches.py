"""How a command is started on one side: its words, its variables and the files that it sees."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.containment.plan import Edits
from kernelwatch.containment.sandbox import Sandbox
from kernelwatch.engine.commands import command_lines
from kernelwatch.engine.commands.command_lines import Command
from kernelwatch.engine.commands.runs import Launch
from kernelwatch.environments import activation, interpreter, moves, runtime
from kernelwatch.environments.moves import Moves
from kernelwatch.measure import libraries, settings
from kernelwatch.project import revisions
from kernelwatch.project.releases import Overlay
from kernelwatch.redaction import redacted_arguments
from kernelwatch.results.verdicts import side_label
from kernelwatch.watcher import messages

# Of the variables that our own workloads get, those that change nothing in how a command runs.
_PASSED_ON = (settings.MEMRAY, settings.WATCHED, settings.SUBJECT, settings.TUNEDOPS_TREE)
_COMPILERS_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
_TUNEDOPS_CACHE = "TUNEDOPS_CACHE"


@dataclass(frozen=True)
class CommandSide:
    id: str  # in the JSON
    name: str
    point: (
        str  # the environment, as `runtime.prepare` takes it: a release, an interpreter or a commit
    )
    revision: str | None = None  # a commit or WORKING_TREE, if the side is one
    axis: str | None = None  # of a release: the library whose release it is
    values: tuple[tuple[str, str], ...] = ()  # that `--vary` has given it, by name

    @property
    def label(self) -> str:
        return side_label(self.name, self.shown_values)

    @property
    def shown_values(self) -> dict[str, str]:
        words = redacted_arguments([f"{name}={value}" for name, value in self.values])
        return {
            name: word.partition("=")[2] for (name, _), word in zip(self.values, words, strict=True)
        }


@dataclass(frozen=True)
class PreparedSide:
    side: CommandSide
    command: Command  # with the side's values
    python: Path
    env: Mapping[str, str]
    of_commit: Edits
    of_watcher: Edits
    caches: tuple[Path, ...]

    def launch(self, function: str = "") -> Launch:
        """With `--script`, of one of the file's functions."""
        words = [*self.command.words, function] if function else list(self.command.words)
        if words[0] == command_lines.PYTHON:
            words[0] = str(self.python)
        activated = tuple(activation.activated(self.python, words))
        return Launch(activated, self.env, self.of_commit | self.of_watcher, self.caches)

    @property
    def missing_scripts(self) -> list[Path]:
        """Those of the command that the side's commit lacks."""
        return [path for path in self.of_commit.removed if path in self.command.scripts]

    @property
    def package_folders(self) -> list[str]:
        """In the order in which its Python looks through them."""
        own = self.env["PYTHONPATH"].split(os.pathsep)
        return [*own, *activation.layout_of(self.python).module_folders]


@dataclass(frozen=True)
class Borrowing:
    """What a side of a bisection takes from another."""

    lender: PreparedSide
    moves: Moves
    installed: Sequence[Overlay]  # in place of what cannot be borrowed


class Launcher:
    """Prepares the sides of one command."""

    def __init__(
        self,
        project: Path,
        holds: Sequence[Overlay],
        command: Command,
        sandbox: Sandbox,
        repository: Path | None,
    ) -> None:
        self._project, self._command = project, command
        self._sandbox, self._repository = sandbox, repository
        holds_a_helper = any(hold.library.module in libraries.PYG_HELPERS for hold in holds)
        self._needs_helpers = holds_a_helper or command.names_pyg_helpers()
        self._holds = holds

    def prepare(
        self,
        side: CommandSide,
        borrowing: Borrowing | None = None,
        in_place: runtime.InPlace | None = None,
    ) -> PreparedSide:
        """It makes the side's stack if need be."""
        ours = runtime.prepare(
            self._project,
            side.point,
            [*self._holds, *borrowing.installed] if borrowing else self._holds,
            compiles=self._needs_helpers,
            with_memray=self._command.has_functions,
            in_place=in_place,
        )
        env = activation.variables(ours.python, self._sandbox.new_folder())
        env |= {name: ours.env[name] for name in _PASSED_ON if name in ours.env}
        if os.environ.get("KERNELWATCH_THREADS"):
            env |= {name: ours.env[name] for name in ours.env if "_NUM_THREADS" in name}
        env.setdefault("PYTHONHASHSEED", "0")  # or else sets of names have another order each time
        modules = self._module_folders(side, ours.env["PYTHONPATH"])
        env[messages.PATH_VARIABLE] = os.pathsep.join(modules)
        entries = [str(moves.startup_folder()), *modules, os.environ.get("PYTHONPATH", "")]
        env["PYTHONPATH"] = os.pathsep.join(filter(None, entries))
        pythons = [ours.python]
        if borrowing:
            env = borrowing.moves.applied_to(env)
            pythons.append(borrowing.lender.python)
        caches = [*self._compilers_caches(env), *_bytecode_caches(pythons, modules, env)]
        of_commit, of_watcher = self._edits_of_commit(side), self._edits_of_watcher(ours.python)
        return PreparedSide(
            side, self._command, ours.python, env, of_commit, of_watcher, tuple(caches)
        )

    def _module_folders(self, side: CommandSide, python_path: str) -> list[str]:
        """The watcher's, the held packages' and those of the code under test.

        PyG takes other paths where it finds its helpers, so a stack shows them only if asked to.
        """
        left_out = set(os.environ.get("PYTHONPATH", "").split(os.pathsep))
        stack = runtime.stack_of(self._project, side.point)
        if stack and not self._needs_helpers:
            left_out.add(str(stack.extensions_dir))
        return [entry for entry in python_path.split(os.pathsep) if entry not in left_out]

    def _compilers_caches(self, env: dict[str, str]) -> list[Path]:
        """Empty at first on both sides, and kept so that only a side's first start compiles."""
        folders = {name: self._sandbox.new_folder() for name in _COMPILERS_CACHES}
        env |= {name: str(folder) for name, folder in folders.items()}
        # tunedops' also holds what the user has tuned, so that one begins as a copy of theirs.
        usual = Path(env.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tunedops")
        real, copy = Path(env.get(_TUNEDOPS_CACHE) or usual), self._sandbox.new_folder()
        if real.is_dir():
            shutil.copytree(real, copy, dirs_exist_ok=True)
        env[_TUNEDOPS_CACHE] = str(copy)
        return [*folders.values(), copy]

    def _edits_of_commit(self, side: CommandSide) -> Edits:
        if not self._repository or not side.revision or side.revision == revisions.WORKING_TREE:
            return Edits()
        found = revisions.differences(self._repository, side.revision, self._sandbox.new_folder())
        return Edits(found.written, found.removed)

    def _edits_of_watcher(self, python: Path) -> Edits:
        """A .pth file starts the watcher even where a shell script has replaced PYTHONPATH."""
        path = Path(activation.layout_of(python).site_packages).resolve() / "~kernelwatch.pth"
        if not self._sandbox.can_add(path):
            return Edits()
        source = self._sandbox.new_folder() / path.name
        source.write_text(
            f"import os, sys; {messages.FOLDER_VARIABLE!r} in os.environ and"
            f" (sys.path.append({str(moves.startup_folder())!a}),"
            " __import__('_kernelwatch_startup'), sys.path.pop())\n"
        )
        return Edits({path: source})


def has_compiled_since(launch: Launch, date: float) -> bool:
    """Whether one of the side's compilers has stored anything since then."""
    names = (*_COMPILERS_CACHES, _TUNEDOPS_CACHE)
    stored = (path for name in names for path in Path(launch.env[name]).rglob("*"))
    return any(path.is_file() and path.stat().st_mtime > date for path in stored)


def _bytecode_caches(
    pythons: Sequence[Path], modules: Sequence[str], env: dict[str, str]
) -> list[Path]:
    """Where the installer has compiled nothing, every start would compile torch anew."""
    layouts = [activation.layout_of(python) for python in pythons]
    if all(layout.has_bytecode for layout in layouts):
        return []
    installed = dict.fromkeys(folder for layout in layouts for folder in layout.module_folders)
    env |= interpreter.bytecode_elsewhere()
    of_libraries = [
        folder
        for folder in map(Path, [*installed, *modules])
        if not Path.cwd().is_relative_to(folder)
    ]
    caches = [Path(env["PYTHONPYCACHEPREFIX"], *folder.parts[1:]) for folder in of_libraries]
    for folder in caches:
        folder.mkdir(parents=True, exist_ok=True)
    return caches
