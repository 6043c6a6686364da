"""The tree of workers on each side, in which every library is imported once."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelwatch.engine.cases import Case, Side, StackFunction
from kernelwatch.engine.processes import Process
from kernelwatch.measure import libraries
from kernelwatch.measure.record import NoNumber, Outcome, publishable

_PREPARING = "kernelwatch.measure.serving.preparing"
Place = tuple[Side, Case]
_Path = tuple[
    StackFunction, ...
]  # what has been run in a worker and in those that it was forked from


@dataclass
class WorkerNode:
    process: Process | None  # None if it failed
    failure: NoNumber | None = None
    output: str = ""
    started_cuda: bool = False
    answer: Any = None


@dataclass
class Workers:
    """Each worker has the luck of its addresses, which its forks share, so rounds need several."""

    folders: dict[Side, Path]
    _nodes: dict[tuple[Side, _Path], WorkerNode] = field(default_factory=dict)
    _sessions: dict[tuple[Side, tuple[str, ...]], Process] = field(default_factory=dict)
    _all: list[Process] = field(default_factory=list)

    def prepare(self, places: Iterable[Place]) -> None:
        """Those of one depth import side by side."""
        paths = [(side, _path_of(case)) for side, case in places]
        for depth in range(max((len(path) for _, path in paths), default=0) + 1):
            keys = dict.fromkeys((side, path[:depth]) for side, path in paths if len(path) >= depth)
            begun = [key for key in keys if key not in self._nodes and self._begin(*key)]
            for key in begun:
                self._finish(self._nodes[key], is_root=not key[1])

    def _begin(self, side: Side, path: _Path) -> bool:
        if not path:
            self._nodes[side, path] = WorkerNode(Process.start(side, self.folders[side]))
        elif not (parent := self._nodes[side, path[:-1]]).process:
            self._nodes[side, path] = parent
            return False
        else:
            try:
                self._nodes[side, path] = node = WorkerNode(parent.process.fork())
            except NoNumber as failure:
                self._nodes[side, path] = WorkerNode(None, failure)
                return False
            assert node.process
            node.process.prepare(path[-1])
        self._all += filter(None, [self._nodes[side, path].process])
        return True

    def _finish(self, node: WorkerNode, *, is_root: bool) -> None:
        assert node.process
        try:
            answer = node.process.answer() if is_root else _prepared(node.process)
            if not is_root:
                node.answer, node.started_cuda = answer["answer"], answer["started_cuda"]
        except NoNumber as failure:
            node.output = node.process.take_output()
            node.process, node.failure = None, _with_last_line(failure, node.output)

    def answer(self, side: Side, case: Case) -> Any:
        """What the case's `load` has returned."""
        self.prepare([(side, case)])
        if failure := (node := self._nodes[side, _path_of(case)]).failure:
            raise failure
        return node.answer

    def processes(self, places: Sequence[Place], *, fresh: bool) -> list[Process | WorkerNode]:
        """One for each place, or the node that has failed. They start CUDA side by side."""
        self.prepare(places)
        found = [self._process(side, case, fresh=fresh) for side, case in places]
        prepare_together(
            (process, StackFunction.with_arguments(f"{_PREPARING}:start_cuda"))
            for process, (_, case) in zip(found, places, strict=True)
            if case.session and isinstance(process, Process)
        )
        return found

    def _process(self, side: Side, case: Case, *, fresh: bool) -> Process | WorkerNode:
        session = self._sessions.pop((side, case.session), None) if not fresh else None
        if session and session.is_alive:
            return session
        path = _path_of(case)
        may_use_gpu = case.needs_cuda or not case.params  # a plain benchmark names no device
        while path and may_use_gpu and self._nodes[side, path].started_cuda:
            path = path[:-1]
        if not (node := self._nodes[side, path]).process:
            return node
        process = None
        try:
            self._all.append(process := node.process.fork())
            for step in _steps(case)[len(path) :]:
                process.prepare(step)
                _prepared(process)
            return process
        except NoNumber as failure:
            output = process.take_output() if process else ""
            return WorkerNode(None, _with_last_line(failure, output), output)

    def release(self, process: Process, side: Side, case: Case, *, is_sound: bool) -> float:
        """End it, or keep it for the next case. Return its share of the GPU's memory."""
        share = 0.0
        if case.session and process.is_alive:
            process.prepare(StackFunction.with_arguments(f"{_PREPARING}:tidy_gpu"))
            with contextlib.suppress(NoNumber):
                share = float(_prepared(process)["answer"])
                if is_sound and (side, case.session) not in self._sessions:
                    self._sessions[side, case.session] = process
                    return share
        process.kill()
        self._all.remove(process)
        return share

    def end_sessions(self) -> None:
        ending = [self._sessions.popitem()[1] for _ in range(len(self._sessions))]
        for process in ending:
            process.abandon()  # a context takes a while to go, so they go side by side
        for process in ending:
            process.kill()
            self._all.remove(process)

    def close(self) -> None:
        """It may have been interrupted in the middle of any message."""
        for process in self._all:
            process.abandon()
        for (_, path), node in self._nodes.items():
            if not path and node.process:
                node.process.kill()
        for known in (self._all, self._nodes, self._sessions):
            known.clear()


def prepare_together(steps: Iterable[tuple[Process, StackFunction]]) -> None:
    """Side by side, in processes that are about to measure."""
    begun = list(steps)
    for process, step in begun:
        process.prepare(step)
    for process, _ in begun:
        with contextlib.suppress(NoNumber):  # the case records it
            process.answer()


def _steps(case: Case) -> _Path:
    compiler = "torch_geometric" in case.libraries or libraries.OF_OPTIMIZERS in case.libraries
    importing = f"{_PREPARING}:import_libraries"
    return (
        StackFunction.with_arguments(f"{_PREPARING}:import_torch"),
        *[StackFunction.with_arguments(importing, [libraries.OF_OPTIMIZERS], False)] * compiler,
        StackFunction.with_arguments(importing, case.libraries, True),
        case.load,
    )


def _path_of(case: Case) -> _Path:
    return () if case.imports_itself else _steps(case)


def _prepared(process: Process) -> dict[str, Any]:
    answer: dict[str, Any] = process.answer()
    if "failed" in answer:
        process.kill()
        raise NoNumber(Outcome.CRASHED, "")
    return answer


def _with_last_line(failure: NoNumber, output: str) -> NoNumber:
    last = publishable(output.rpartition("\n")[2])
    is_told = failure.outcome is not Outcome.CRASHED or failure.reason.startswith("killed")
    return failure if is_told or not last else NoNumber(failure.outcome, last)
