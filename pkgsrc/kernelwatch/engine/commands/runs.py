"""One start of a user's command, as the check sees it. `watcher/turns.py` is the other end."""

from __future__ import annotations

import collections
import contextlib
import pickle
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing import connection
from pathlib import Path
from typing import Any

from kernelwatch.containment.plan import Edits
from kernelwatch.containment.sandbox import Sandbox
from kernelwatch.engine.commands import endings
from kernelwatch.engine.commands.host_memory import HostPeak
from kernelwatch.engine.processes import MEMORY_RESERVE
from kernelwatch.measure import hardware
from kernelwatch.measure.users_code.files import UsersFiles
from kernelwatch.results.traces import Ending, EndKind, MemoryMark, Trace
from kernelwatch.watcher import messages
from kernelwatch.watcher.messages import (
    NEVER,
    WARM_UP,
    Hello,
    Profiling,
    Setup,
    StepKind,
    TurnOrder,
    TurnReport,
)

EARLY_STEPS = 10
_LOOK_SECONDS = 0.25  # between two looks at its memory within a turn
_READINGS_A_TURN = 20  # of the clock
_RANK_PATIENCE_SECONDS = 10.0


@dataclass(frozen=True)
class Launch:
    """How the command starts on one side."""

    words: tuple[str, ...]
    env: Mapping[str, str]
    edits: Edits
    caches: tuple[Path, ...]  # folders that last from one start to the next


@dataclass(eq=False)
class _Process:
    """One that has imported torch, or a fork that has taken a step."""

    line: connection.Connection
    kind: StepKind = StepKind.NONE
    earlier_steps: int = 0  # that other processes had taken before its first
    steps: int = 0  # of the command, so with those
    awaits_order: bool = False
    is_straggler: bool = False  # no turn waits for it any more
    key: tuple[int, int] | None = None  # of its observations


class CommandRun:
    def __init__(self, sandbox: Sandbox, launch: Launch, setup: Setup) -> None:
        self.folder = sandbox.new_folder()
        self.trace = Trace(stderr_file=self.folder / "stderr")
        self.has_workers = False  # processes that work beside those that take the steps
        self._files = UsersFiles(setup.users_folders)
        self._processes: list[_Process] = []
        self._processes_by_rank: collections.Counter[int] = collections.Counter()
        self._host_peak, self._gpu_peak, self._in_use = HostPeak(), 0, 0
        self._target, self._stride = WARM_UP, 1
        self._profiling: Profiling | None = None
        self._saves_trace = False
        self._is_frozen = False  # once it is profiled, its time and memory no longer count
        self._steps = 0
        self._clocks_of_turn: dict[int, float] = {}
        self._clock_at_resume, self._resumed_at = 0.0, time.monotonic()
        self._first_arrival: float | None = None
        self._last_goodbye = 0.0
        self.is_alive = True
        self.is_exiting = False  # the processes that took its steps have ended
        (self.folder / messages.SETUP_FILE).write_bytes(pickle.dumps(setup, protocol=4))
        self._listener = socket.socket(socket.AF_UNIX)
        with messages.socket_address(str(self.folder)) as address:
            self._listener.bind(address)
        self._listener.listen(socket.SOMAXCONN)
        env = {**launch.env, messages.FOLDER_VARIABLE: str(self.folder)}
        self._tree = sandbox.start(
            launch.words, env, self.folder, shared=launch.caches, edits=launch.edits
        )

    @property
    def steps(self) -> int:
        """With those that were profiled, which the trace leaves out."""
        return self._steps

    @property
    def may_be_starting(self) -> bool:
        """A few steps of a lower kind may still be followed by training's own first step."""
        return self.trace.kind < StepKind.OPTIMIZER and self._steps < EARLY_STEPS

    def begin_turn(
        self, target: int, profiling: Profiling | None = None, *, saves_trace: bool = False
    ) -> None:
        """It goes on until so many steps have ended, or until it shows a higher kind of step."""
        self._target, self._profiling, self._saves_trace = target, profiling, saves_trace
        self._stride = max((target - self._steps) // _READINGS_A_TURN, 1)
        self._is_frozen = self._is_frozen or profiling is not None
        self._first_arrival = None
        self._send_orders()
        self._clock_at_resume, self._resumed_at = self.trace.clocks[-1], time.monotonic()
        self._tree.resume()

    def is_in_its_turn(self) -> bool:
        """Ranks take their turn together. One that cannot get there without the others, which
        are waiting for the next turn, is no longer waited for.
        """
        if not self.is_alive:
            return False
        stepping = [one for one in self._stepping() if not one.is_straggler]
        late = [one for one in stepping if not one.awaits_order]
        if len(late) == len(stepping):  # none has arrived yet, or none has taken a step
            return True
        if self.may_be_starting:  # ranks can differ in their calls before the first backward pass
            return False
        self._first_arrival = self._first_arrival or time.monotonic()
        patience = max(_RANK_PATIENCE_SECONDS, 10 * (self._first_arrival - self._resumed_at))
        if time.monotonic() > self._first_arrival + patience:
            for process in late:
                process.is_straggler = True
            return False
        return bool(late)

    def end_turn(self) -> None:
        if self.is_alive:
            self._tree.pause()
            pids = self._tree.pids()
            self._host_peak.look(pids)
            self.has_workers = len(pids) > len(self._stepping())
        self._record_turn()

    def sources(self) -> list[Any]:
        """What to wait on."""
        return [*(process.line for process in self._processes), self._listener, self._tree]

    def read_from(self, source: object) -> None:
        if not self.is_alive:
            return
        if source is self._listener:
            line = connection.Connection(self._listener.accept()[0].detach())
            self._processes.append(_Process(line))
        elif source is self._tree:
            status = self._tree.exit_status()
            self._end(endings.exited(self._tree, status, self.folder, self._files))
        else:
            self._read_message(next(one for one in self._processes if one.line is source))

    def watch_memory(self) -> None:
        self._host_peak.look(self._tree.pids())
        if 0 < hardware.proc_bytes("/proc/meminfo", "MemAvailable") < MEMORY_RESERVE:
            self._end(Ending(EndKind.OUT_OF_MEMORY))

    def give_up(self, waited: float) -> None:
        output = endings.last_output(self._tree)
        self._end(Ending(EndKind.STALLED, last_output=output, waited=waited))

    def begin_to_close(self) -> None:
        self.is_alive = False
        self._tree.begin_to_close()

    def close(self) -> None:
        self.begin_to_close()
        self._tree.close()
        self._listener.close()
        for process in self._processes:
            process.line.close()

    def _end(self, ending: Ending) -> None:
        self._record_turn()
        if not self._is_frozen:
            self.trace.ending = ending
            self.trace.positions.append(self._steps + 1)  # all that follows its last step
            end = self._last_goodbye or self._clock(time.monotonic())
            self.trace.clocks.append(max(end, self.trace.clocks[-1]))
            self._mark_memory()
        self.close()

    def _stepping(self) -> list[_Process]:
        return [one for one in self._processes if one.kind and one.kind == self.trace.kind]

    def _clock(self, moment: float) -> float:
        return self._clock_at_resume + moment - self._resumed_at

    def _read_message(self, process: _Process) -> None:
        try:
            message: Hello | TurnReport = process.line.recv()
        except (EOFError, OSError):
            process.line.close()
            self._processes.remove(process)
            return
        if isinstance(message, Hello):
            if self.trace.torch_imported_at is None:
                self.trace.torch_imported_at = self._clock(message.time)
            return
        self._note_steps(process, message)
        self._note_results(process, message)
        self._note_costs(process, message)
        process.awaits_order = True
        if message.ended_at is not None:
            self._host_peak.look(self._tree.pids())
            if message.kind or not self.trace.kind:  # and not a launcher's, which comes late
                self._last_goodbye = self._clock(message.ended_at)
            process.kind = StepKind.NONE
        self.is_exiting = message.ended_at is not None and not self._stepping()
        self._send_orders()

    def _note_steps(self, process: _Process, report: TurnReport) -> None:
        if report.kind > self.trace.kind:
            self._count_anew(report.kind)
        if report.kind < self.trace.kind or not report.kind:
            process.kind = report.kind
            return
        if process.kind != report.kind:  # it joins the ranks, or follows a process that has ended
            ranks = self._stepping()
            process.earlier_steps = ranks[0].earlier_steps if ranks else self._steps
            process.kind = report.kind
        for own_steps, moment in report.step_ends:
            process.steps = process.earlier_steps + own_steps
            of_slowest = max(self._clock(moment), self._clocks_of_turn.get(process.steps, 0))
            self._clocks_of_turn[process.steps] = of_slowest
        self._steps = max(self._steps, process.steps)

    def _count_anew(self, kind: StepKind) -> None:
        """All that came before was start-up."""
        trace = self.trace
        trace.kind, trace.steps, trace.positions, trace.clocks = kind, 0, [0], [0.0]
        trace.validations, trace.memory, trace.first_bad_loss = [], [], None
        trace.seconds_by_place.clear()
        self._steps, self._target, self._stride = 0, WARM_UP, 1
        self._clocks_of_turn.clear()
        for process in self._processes:
            process.is_straggler = False

    def _note_results(self, process: _Process, report: TurnReport) -> None:
        trace = self.trace
        if report.origin and (report.kind or not trace.kind):
            trace.origin = report.origin
        if report.rank == 0:
            trace.draws += report.draws
            trace.logged_calls += report.logged_calls
        trace.captured_call = report.captured_call or trace.captured_call
        if report.observations:
            if process.key is None:
                process.key = (report.rank, self._processes_by_rank[report.rank])
                self._processes_by_rank[report.rank] += 1
            trace.observations.setdefault(process.key, []).extend(report.observations)
        if report.first_bad_loss and not trace.first_bad_loss and not self._is_frozen:
            trace.first_bad_loss = process.earlier_steps + report.first_bad_loss

    def _note_costs(self, process: _Process, report: TurnReport) -> None:
        trace = self.trace
        self._gpu_peak = max(self._gpu_peak, report.gpu_peak)
        if process not in self._stepping()[:1]:  # one rank speaks for all
            return
        if report.profile:
            trace.profiles.append(report.profile)
        if report.call_profile:
            trace.call_profiles.append(report.call_profile)
        if report.gpu_profile:
            trace.gpu_profiles.append(report.gpu_profile)
        trace.trace_file = report.trace_file or trace.trace_file
        trace.facts = report.facts or trace.facts
        trace.survey_failure = report.survey_failure or trace.survey_failure
        trace.gpu_waits |= report.gpu_waits
        trace.synchronised_places |= report.synchronised_places
        trace.call_memory = report.call_memory or trace.call_memory
        if report.ended_at is None:
            self._in_use = report.bytes_in_use
        if not self._is_frozen:
            trace.validations += [process.earlier_steps + step for step in report.validations]
            trace.seconds_by_place.update(report.seconds_by_place)

    def _send_orders(self) -> None:
        """To each process that waits, unless it has come to the end of the turn."""
        stepping = self._stepping()
        for process in self._processes:
            if not process.awaits_order:
                continue
            if process not in stepping:
                order = TurnOrder(until=NEVER, stride=NEVER)
            elif process.steps < self._target:
                until = self._target - process.earlier_steps
                order = TurnOrder(until, self._stride, self._profiling, self._saves_trace)
            else:
                continue
            process.awaits_order = False
            with contextlib.suppress(OSError):  # its line will tell that it has ended
                process.line.send(order)

    def _record_turn(self) -> None:
        trace, clocks, self._clocks_of_turn = self.trace, self._clocks_of_turn, {}
        if self._is_frozen or trace.ending or not clocks:
            return
        for position, clock in sorted(clocks.items()):
            if position > trace.position:
                trace.positions.append(position)
                trace.clocks.append(max(clock, trace.clocks[-1]))
        trace.steps = trace.position
        if trace.steps <= WARM_UP:
            trace.started_up_on = time.time()
        self._mark_memory()

    def _mark_memory(self) -> None:
        mark = MemoryMark(self.trace.position, self._host_peak.bytes, self._gpu_peak, self._in_use)
        self.trace.memory.append(mark)


def finish_turns(
    runs: Sequence[CommandRun], seconds: float, tick: Callable[[], None]
) -> list[CommandRun]:
    """Serve them side by side until their turns end. Return those for which the time ran out."""
    deadline, next_look = time.monotonic() + seconds, time.monotonic() + _LOOK_SECONDS
    going = list(runs)
    while going and time.monotonic() < deadline:
        owners = {source: run for run in going for source in run.sources()}
        ready = connection.wait(list(owners), max(min(deadline, next_look) - time.monotonic(), 0))
        for source in filter(ready.__contains__, owners):  # a report before the exit that follows
            owners[source].read_from(source)
        if time.monotonic() >= next_look:
            for run in going:
                if run.is_alive:
                    run.watch_memory()
            tick()
            next_look = time.monotonic() + _LOOK_SECONDS
        for run in [run for run in going if not run.is_in_its_turn()]:
            run.end_turn()
            going.remove(run)
    return going


def to_their_ends(
    sandbox: Sandbox, launches: Sequence[Launch], setup: Setup, seconds: float
) -> list[CommandRun]:
    """Run commands that take no steps, side by side."""
    with contextlib.ExitStack() as started:
        runs = [
            started.enter_context(contextlib.closing(CommandRun(sandbox, one, setup)))
            for one in launches
        ]
        for run in finish_turns(runs, seconds, lambda: None):
            run.give_up(seconds)
    return runs
