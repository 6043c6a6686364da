"""The entries of `commands.toml` as benchmarks: their definitions for asv, and their measuring.

Each entry gives a few `track_` benchmarks that no file defines. They are one case, which
`engine/commands/followed.py` measures. This module tells it what each point and baseline stands
for: an environment, and the tracked files of a commit.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import os
import re
import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelwatch.asv_plugin.definitions import COMMAND_KEY
from kernelwatch.containment import sandbox
from kernelwatch.containment.sandbox import Permissions
from kernelwatch.containment.trees import Refused
from kernelwatch.engine.baselines import Baselines
from kernelwatch.engine.case_progress import CaseProgress
from kernelwatch.engine.cases import Case, Side
from kernelwatch.engine.commands import readings
from kernelwatch.engine.commands.command_lines import Command, command_from_words
from kernelwatch.engine.commands.followed import FollowedCommand, FollowedSide, Following
from kernelwatch.engine.commands.launches import CommandSide, Launcher
from kernelwatch.engine.needs import RoundPlan, Stored
from kernelwatch.environments import interpreter, runtime
from kernelwatch.errors import UserError
from kernelwatch.measure.record import publishable
from kernelwatch.project import (
    baselines,
    command_entries,
    flat_repositories,
    releases,
    revisions,
    vcs,
)
from kernelwatch.project.command_entries import CommandEntry
from kernelwatch.project.releases import Overlay
from kernelwatch.redaction import redacted_arguments
from kernelwatch.reporting import command_words
from kernelwatch.results import points
from kernelwatch.results.runs import Ring, Run
from kernelwatch.results.traces import Trace
from kernelwatch.system import commands

Show = Callable[[str, int, int], None]  # a sentence, the work done, and the whole work

_METHOD = "1"  # raise it when a command's numbers come to mean something else


# Definitions.


def definitions(project: Path) -> list[dict[str, Any]]:
    """As asv's discovery would list them."""
    found = []
    for entry in command_entries.load(project):
        version, shown = _version(project, entry), _fit_to_publish(project, entry.words)
        for figure in readings.FIGURES:
            found.append(
                {
                    "name": f"{entry.name}.track_{figure.key}",
                    "type": "track",
                    "unit": figure.unit,
                    "version": version,
                    "params": [],
                    "param_names": [],
                    "code": f"# {figure.label} of\n{shlex.join(shown)}",
                    "metric": figure.key,
                    COMMAND_KEY: entry.name,
                }
            )
    return found


def _version(project: Path, entry: CommandEntry) -> str:
    """Of all that decides what is run, and that no commit holds.

    Even an argument that looks like a secret counts, since it may be none. The digest is short and
    slow to compute, so that it does not serve to guess one.
    """
    with _in_folder_of(project, entry):
        scripts = [path for path in _command(entry).scripts if path.is_file()]
    tracked = vcs.git(project, "ls-files", "-z").split("\0")
    tracked_paths = {project.resolve() / name for name in tracked}
    untracked = [path.read_bytes() for path in scripts if path not in tracked_paths]
    facts = repr((_METHOD, entry.words, entry.python, Path(entry.folder).parts, untracked))
    return hashlib.pbkdf2_hmac("sha256", facts.encode(), b"kernelwatch", 100_000).hex()[:6]


def _fit_to_publish(project: Path, words: Sequence[str]) -> list[str]:
    """Without secrets, and without the folders of this machine."""
    shown = []
    for word in redacted_arguments(words):
        word = re.sub(rf"(?<![\w/]){re.escape(str(project.resolve()))}(/|$)", "", word)
        word = re.sub(r"\w+://([^/\s]*)/\S+", r"\1/***", word)  # as a webhook's path is its key
        word = re.sub(r"(^|=)~?/.*/", r"\1", word)  # folders may have spaces
        shown.append(publishable(word) or ".")
    return shown


def _command(entry: CommandEntry) -> Command:
    try:
        return command_from_words(entry.words, may_be_installed=True)
    except UserError as error:
        raise UserError(f"{command_entries.FILE_NAME}, {entry.name}: {error}") from None


@contextlib.contextmanager
def _in_folder_of(project: Path, entry: CommandEntry) -> Iterator[None]:
    if not (project / entry.folder).is_dir():
        raise UserError(
            f"{command_entries.FILE_NAME}, {entry.name}: there is no folder {entry.folder}."
        )
    if python := runtime.own_python():  # which may be relative to the present folder
        os.environ["KERNELWATCH_PYTHON"] = str(python)
    with contextlib.chdir(project / entry.folder):
        yield


# Environments.


def own_python(project: Path, entry: CommandEntry) -> Path | None:
    """In which its commits run. None for the pinned stack."""
    if chosen := runtime.own_python():
        return chosen
    if not entry.python:
        return None
    with contextlib.chdir(project):
        python = interpreter.named(entry.python)
    if not python:
        raise UserError(
            f"{command_entries.FILE_NAME}, {entry.name}: python is {entry.python!r}, which is"
            " neither an environment nor an interpreter on this machine. KERNELWATCH_PYTHON can"
            " name another."
        )
    return python


def needs_stack(project: Path, point: str, cases: Sequence[Case]) -> bool:
    """False for a commit of which nothing is wanted but commands with a `python` of their own."""
    with_python = {entry.name for entry in command_entries.load(project) if entry.python}
    if any(not case.is_command or case.name not in with_python for case in cases):
        return True
    return releases.load(project).find(point) is not None


def tree_at(project: Path, point: str) -> str:
    """Identifies the tracked files that a command sees there."""
    return flat_repositories.tree_seen_by_commands(project, _commit_at(project, point))


def _commit_at(project: Path, point: str) -> str:
    revision = runtime.revision_at(project, point)
    commit = revisions.commit_of(project, revision)
    if not commit:
        raise UserError(f"This clone lacks the commit {revision}.")
    return commit


# Measuring.


@dataclass(frozen=True)
class CommandsToMeasure:
    """What the commands of one ring share."""

    project: Path
    plan: RoundPlan
    order: Sequence[Sequence[str]]  # as `Stored` has it
    known: Sequence[Run]  # of this machine and environment
    with_baseline: bool
    points: Mapping[Side, str] = field(default_factory=dict)  # where a side's name is not its point
    holds: Sequence[Overlay] = ()
    variables: Mapping[str, str] = field(default_factory=dict)  # of asv's `matrix`


def measure(progress: CaseProgress, request: CommandsToMeasure, show: Show) -> None:
    project = request.project
    entry = next(one for one in command_entries.load(project) if one.name == progress.case.name)
    repository = revisions.repository_of(project) or project
    permissions = Permissions(network=entry.network, unprotected=entry.unprotected)
    rings = _stored_rings(progress, request.known)
    began = time.monotonic()

    def tell(round: int, steps: int) -> None:
        doing = f"step {steps:,}" if steps else "starting"
        spent, rounds = time.monotonic() - began, max(request.plan.fewest + 1, round)
        show(f"{entry.name}: round {round}, {doing}", int(spent), int(spent * rounds / round) + 1)

    with _in_folder_of(project, entry), sandbox.opened(repository, permissions) as box:
        command = _command(entry)
        sides = _Sides(request, entry, Launcher(project, request.holds, command, box, repository))
        following = Following(
            entry,
            box,
            command.users_folders(repository),
            prepare=sides.prepared,
            reason_for=lambda trace: _reason(project, trace),
            output_of=command_words.failure,
            tell=tell,
            plan=request.plan,
            stored=Stored.from_rings(request.order, rings),
            baselines=sides.baselines(next(iter(progress.wanted)))
            if request.with_baseline
            else None,
        )
        try:
            FollowedCommand(progress, following, rings).run()
        except Refused as refusal:
            raise UserError(f"{entry.name} could not be started: {refusal}.") from None


def _stored_rings(progress: CaseProgress, known: Sequence[Run]) -> list[Ring]:
    """Of all the command's metrics, at its present version."""
    wanted = (progress.case.name, progress.targets[0].version)
    rings = [ring for run in known for ring in run.rings]
    return [ring for ring in rings if (points.suite_of(ring.benchmark), ring.version) == wanted]


def _reason(project: Path, trace: Trace) -> str:
    """One line, without the outcome that `failure` begins with."""
    first, *printed = command_words.failure(trace).partition(": ")[2].splitlines()
    if trace.ending and not trace.ending.exception:
        first = first.removesuffix(". It last printed:")  # which may be the user's data
    elif printed and first.endswith(":"):
        first = f"{first} {printed[0].strip()}"
    without_project = first.replace(f"{project.resolve()}/", "")  # its name may hold a space
    return publishable(" ".join(_fit_to_publish(project, without_project.split())))


class _Sides:
    def __init__(self, request: CommandsToMeasure, entry: CommandEntry, launcher: Launcher) -> None:
        self._request, self._launcher = request, launcher
        self._project = request.project
        self._python = own_python(request.project, entry)
        if self._python:
            interpreter.require_measurable(self._python)

    def prepared(self, side: Side) -> FollowedSide:
        point = self._request.points.get(side, side.name)
        python = self._python if self._runs_in_own_python(point) else None
        commit = _commit_at(self._project, point)
        prepared = self._launcher.prepare(
            CommandSide(side.name, side.name, point, commit), in_place=runtime.InPlace(python)
        )
        prepared = dataclasses.replace(prepared, env={**prepared.env, **self._request.variables})
        return FollowedSide(prepared, tree_at(self._project, point)[:12], bool(python))

    def _runs_in_own_python(self, point: str) -> bool:
        if runtime.is_interpreter(point):
            return False
        if baseline := baselines.split(point):
            return baseline.stack == baselines.OWN_PYTHON
        return releases.load(self._project).find(point) is None

    def baselines(self, first: Side) -> Baselines:
        """The `first` point stands in for a configured one that this clone lacks."""
        name = self._in_own_python(baselines.configured(self._project))
        stand_in = Side.by_name(self._name_as_baseline(first), is_baseline=True)
        configured = self._baseline_named(name) or stand_in
        return Baselines(configured, self._baseline_named, self._name_as_baseline)

    def _in_own_python(self, name: str) -> str:
        baseline = baselines.split(name)
        assert baseline
        return f"{baselines.OWN_PYTHON}@{baseline.revision}" if self._python else name

    def _name_as_baseline(self, side: Side) -> str:
        name = baselines.at_point(self._project, side.name)
        return self._in_own_python(name) if self._runs_in_own_python(side.name) else name

    def _baseline_named(self, name: str) -> Side | None:
        try:
            _commit_at(self._project, name)
            if not (self._python and self._runs_in_own_python(name)):
                runtime.prepare(self._project, name, compiles=False, with_memray=False)
        except UserError as error:
            commands.announce(f"the baseline {name} cannot be measured: {error}")
            return None
        return Side.by_name(name, is_baseline=True)
