"""Gives each measurement a fresh process without paying for its imports again.

Importing torch takes seconds, and most cases take less. So each side has a tree of *workers*. The
root is a bare interpreter. Each other worker is a fork of its parent that has taken one more
*step*: it has imported torch, or a case's libraries, or its benchmark. A case runs in a fork of the
worker that has taken all of its steps, and so sees no library that it does not name.

Starting CUDA takes seconds too, and no fork can inherit it. So on a GPU, a process that has served
one case is kept as a *session* for the next case of its suite. A screen does so on a CPU too.

A process's memory layout changes its speed, and forks share their worker's layout. That is why the
schedule closes all the workers between rounds now and then. They start again when next needed.
"""

from __future__ import annotations

import contextlib
import functools
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from kernelwatch.engine.cases import Case, Side, StackFunction
from kernelwatch.engine.messages import PrepareAnswer
from kernelwatch.engine.processes import Process
from kernelwatch.measure import libraries
from kernelwatch.measure.record import NoNumber, Outcome, publishable

_PREPARING = "kernelwatch.measure.serving.preparing"
_IMPORT_TORCH = StackFunction.with_arguments(f"{_PREPARING}:import_torch")
_START_CUDA = StackFunction.with_arguments(f"{_PREPARING}:start_cuda")
_TIDY_GPU = StackFunction.with_arguments(f"{_PREPARING}:tidy_gpu")


class CaseOnSide(NamedTuple):
    side: Side
    case: Case
    session: tuple[str, ...] = ()  # that may serve it; empty for a process of its own


@dataclass(frozen=True)
class FailedStart:
    """Stands in for a process that did not get as far as its case."""

    failure: NoNumber
    output: str = ""


@dataclass(frozen=True)
class _Worker:
    process: Process
    returned: Any = None  # by its last step
    started_cuda: bool = False


@dataclass(frozen=True)
class _Lineage:
    """A place in a side's tree: the steps that a worker and its ancestors have taken."""

    side: Side
    steps: tuple[StackFunction, ...]

    def ancestor(self, depth: int) -> _Lineage:
        return _Lineage(self.side, self.steps[:depth])

    @property
    def parent(self) -> _Lineage:
        return _Lineage(self.side, self.steps[:-1])


class Workers:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._folders: dict[Side, Path] = {}  # each outlasts its workers, with what they compiled
        self._tree: dict[_Lineage, _Worker | FailedStart] = {}
        self._sessions: dict[tuple[Side, tuple[str, ...]], Process] = {}  # by `Order.session`
        self._roots: list[Process] = []
        self._forks: list[Process] = []

    def prepare(self, wanted: Iterable[CaseOnSide]) -> None:
        """Start the workers that these lack. Those of one depth import at the same time."""
        lineages = list(dict.fromkeys(_lineage_for(one.side, one.case) for one in wanted))
        deepest = max((len(lineage.steps) for lineage in lineages), default=0)
        for depth in range(deepest + 1):
            level = [one.ancestor(depth) for one in lineages if len(one.steps) >= depth]
            missing = [one for one in dict.fromkeys(level) if one not in self._tree]
            begun = {lineage: self._begin_worker(lineage) for lineage in missing}
            for lineage, process in begun.items():
                if isinstance(process, FailedStart):
                    self._tree[lineage] = process
                else:
                    self._tree[lineage] = _ready_worker(process, is_root=depth == 0)

    def _begin_worker(self, lineage: _Lineage) -> Process | FailedStart:
        """It does not wait for the worker's step."""
        if not lineage.steps:
            root = Process.start(lineage.side, self._folder(lineage.side))
            self._roots.append(root)
            return root
        parent = self._tree[lineage.parent]
        if isinstance(parent, FailedStart):
            return parent
        try:
            process = self._fork(parent)
        except NoNumber as failure:
            return FailedStart(failure)
        process.begin_preparing(lineage.steps[-1])
        return process

    def _folder(self, side: Side) -> Path:
        if side not in self._folders:
            self._folders[side] = Path(tempfile.mkdtemp(dir=self._scratch))
        return self._folders[side]

    def _fork(self, worker: _Worker) -> Process:
        process = worker.process.fork()
        self._forks.append(process)
        return process

    def returned_by_load(self, side: Side, case: Case) -> Any:
        """Raises NoNumber if the case's `load`, or an import before it, has failed."""
        self.prepare([CaseOnSide(side, case)])
        worker = self._tree[_lineage_for(side, case)]
        if isinstance(worker, FailedStart):
            raise worker.failure
        return worker.returned

    def processes(
        self, wanted: Sequence[CaseOnSide], *, unused: bool
    ) -> list[Process | FailedStart]:
        """One for each, ready to measure, and to be released. With `unused`, none is a session."""
        self.prepare(wanted)
        found: list[Process | FailedStart] = []
        starting_cuda = {}
        for one in wanted:
            side, case, _ = one
            session = None if unused else self._take_session(one)
            process = session or self._new_process(side, case)
            found.append(process)
            if case.session and isinstance(process, Process):
                starting_cuda[process] = _START_CUDA
        prepare_together(starting_cuda)
        return found

    def _take_session(self, wanted: CaseOnSide) -> Process | None:
        session = self._sessions.pop((wanted.side, wanted.session), None)
        return session if session and session.is_alive else None

    def _new_process(
        self, side: Side, case: Case, *, may_start_anew: bool = True
    ) -> Process | FailedStart:
        self.prepare([CaseOnSide(side, case)])
        lineage = self._lineage_to_fork(side, case)
        worker = self._tree[lineage]
        if isinstance(worker, FailedStart):
            return worker
        try:
            process = self._fork(worker)
        except NoNumber as failure:
            if not may_start_anew:
                return FailedStart(failure)
            # The worker has died since it was ready, which is no fault of this case.
            self._tree = {one: its for one, its in self._tree.items() if one.side != side}
            return self._new_process(side, case, may_start_anew=False)
        try:
            for step in _steps_for(case)[len(lineage.steps) :]:
                process.begin_preparing(step)
                _finish_preparing(process)
        except NoNumber as failure:
            return _failed_start(process, failure)
        return process

    def _lineage_to_fork(self, side: Side, case: Case) -> _Lineage:
        """No fork can use a GPU if its parent has started CUDA, as some imports do."""
        lineage = _lineage_for(side, case)
        while case.may_use_gpu and lineage.steps and self._has_started_cuda(lineage):
            lineage = lineage.parent
        return lineage

    def _has_started_cuda(self, lineage: _Lineage) -> bool:
        worker = self._tree[lineage]
        return isinstance(worker, _Worker) and worker.started_cuda

    def release(self, process: Process, wanted: CaseOnSide, *, is_sound: bool) -> float:
        """End it, or keep it as a session. Return the share of the GPU's memory that it took."""
        gpu_share = None
        if wanted.case.session and process.is_alive:
            gpu_share = _tidy_gpu(process)
            is_sound = is_sound and gpu_share is not None
        key = (wanted.side, wanted.session)
        if wanted.session and is_sound and process.is_alive and key not in self._sessions:
            self._sessions[key] = process
        else:
            self._end(process)
        return gpu_share or 0.0

    def end_session(self, wanted: CaseOnSide) -> None:
        if session := self._sessions.pop((wanted.side, wanted.session), None):
            self._end(session)

    def end_sessions(self) -> None:
        sessions = list(self._sessions.values())
        self._sessions.clear()
        for process in sessions:
            process.kill_without_waiting()  # a CUDA context takes a while to go
        for process in sessions:
            self._end(process)

    def _end(self, process: Process) -> None:
        process.kill()
        self._forks.remove(process)

    def close(self) -> None:
        """End every process. An interruption may have left any in the middle of a message."""
        for process in [*self._roots, *self._forks]:
            process.kill_without_waiting()
        for process in self._roots:
            process.kill()
        self._roots.clear()
        self._forks.clear()
        self._tree.clear()
        self._sessions.clear()


def prepare_together(steps: dict[Process, StackFunction]) -> None:
    """Have processes that are about to measure take a step each, at the same time."""
    for process, step in steps.items():
        process.begin_preparing(step)
    for process in steps:
        with contextlib.suppress(NoNumber):  # the case meets the failure again, and records it
            process.answer()


def _lineage_for(side: Side, case: Case) -> _Lineage:
    """Of the worker that the case is usually forked from."""
    steps = () if case.imports_itself else _steps_for(case)
    return _Lineage(side.forked_from or side, steps)


def _steps_for(case: Case) -> tuple[StackFunction, ...]:
    return (*_import_steps(case.preloaded), case.load)


@functools.cache
def _import_steps(preloaded: tuple[str, ...]) -> tuple[StackFunction, ...]:
    """The most widely shared step comes first."""
    steps = [_IMPORT_TORCH]
    if "torch_geometric" in preloaded or libraries.OPTIMIZER_IMPORT in preloaded:
        # Both import torch's compiler, which is slow to import.
        steps.append(_import_step([libraries.OPTIMIZER_IMPORT], hides_helpers=False))
    steps.append(_import_step(preloaded, hides_helpers=True))
    return tuple(steps)


def _import_step(modules: Sequence[str], *, hides_helpers: bool) -> StackFunction:
    return StackFunction.with_arguments(f"{_PREPARING}:import_libraries", modules, hides_helpers)


def _ready_worker(process: Process, *, is_root: bool) -> _Worker | FailedStart:
    try:
        if is_root:
            process.answer()  # it says that it has started
            return _Worker(process)
        answer = _finish_preparing(process)
        return _Worker(process, answer.returned, answer.started_cuda)
    except NoNumber as failure:
        return _failed_start(process, failure)


def _finish_preparing(process: Process) -> PrepareAnswer:
    answer = PrepareAnswer.from_json(process.answer())
    if answer.failed:
        process.kill()
        raise NoNumber(Outcome.CRASHED, "")  # the reason is in its output
    return answer


def _tidy_gpu(process: Process) -> float | None:
    """Return the share of the GPU's memory that its last case took, or None if this fails."""
    process.begin_preparing(_TIDY_GPU)
    try:
        return float(_finish_preparing(process).returned)
    except NoNumber:
        return None


def _failed_start(process: Process, failure: NoNumber) -> FailedStart:
    """A traceback's last line says more than an exit status, but less than a signal or a limit."""
    output = process.take_output()
    last_line = publishable(output.rpartition("\n")[2])
    has_exited = failure.outcome is Outcome.CRASHED and not failure.reason.startswith("killed")
    if has_exited and last_line:
        failure = NoNumber(failure.outcome, last_line)
    return FailedStart(failure, output)
