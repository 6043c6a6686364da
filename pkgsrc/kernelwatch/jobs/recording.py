"""`kernelwatch record`: watches a user's command, tries its calls, and adds them to the table."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from kernelwatch import redaction
from kernelwatch.containment import sandbox
from kernelwatch.containment.sandbox import Permissions, Sandbox
from kernelwatch.engine.commands import probes, runs, safeguards
from kernelwatch.engine.commands.command_lines import Command
from kernelwatch.engine.commands.launches import Launcher, PreparedSide
from kernelwatch.engine.commands.probes import Probe
from kernelwatch.errors import UserError
from kernelwatch.jobs.commands import watching
from kernelwatch.jobs.commands.sides import Resolver
from kernelwatch.measure.calls import notation, sources
from kernelwatch.measure.calls.records import RecordedCall
from kernelwatch.measure.record import Outcome
from kernelwatch.project import call_tables, user_files
from kernelwatch.reporting import command_words
from kernelwatch.results.traces import Trace
from kernelwatch.watcher.calls.every_call import EveryCall, SeenCall
from kernelwatch.watcher.messages import FOLDER_VARIABLE, Setup, StepKind

_MOST_ELEMENTS = 2**27  # a case keeps several copies of them, one of them in float64
_TRIAL = "kernelwatch.workloads.recorded.trial"
_TRIAL_SECONDS = 300.0


@dataclass(frozen=True)
class RecordRequest:
    command: Command
    permissions: Permissions
    python: str | None  # None for the active one
    steps: int  # of an optimizer, after which the command is ended
    seconds: float  # after which it is ended all the same


@dataclass(frozen=True)
class RemarkOnCall:
    function: str
    line: str  # the user's, as "train.py:19"
    reason: str


@dataclass
class Recording:
    steps: int  # that were watched
    has_ended: bool  # by itself
    added: list[str] = field(default_factory=list)  # rows
    known: int = 0  # calls that the table had
    left_out: list[RemarkOnCall] = field(default_factory=list)
    wrong: list[RemarkOnCall] = field(default_factory=list)  # those are among the added
    written: list[str] = field(default_factory=list)  # files, within the history


class _Tried(NamedTuple):
    outcome: Outcome
    reason: str

    @property
    def has_run(self) -> bool:
        return self.outcome in (Outcome.OK, Outcome.WRONG)


def record(project: Path, request: RecordRequest, tell: Callable[[str], None]) -> Recording:
    rows = user_files.calls(project)
    call_tables.require_addable(project)
    redaction.keep_secret(request.command.typed)
    resolver = Resolver(project, (), request.python)
    with sandbox.opened(Path.cwd(), request.permissions) as box:
        launcher = Launcher(project, (), request.command, box, resolver.repository)
        side = launcher.prepare(resolver.active_side())
        tell(f"watching {request.command.name}")
        trace, seen = _watched(box, side, request, resolver.repository)
        recording = Recording(trace.steps, has_ended=trace.ending is not None)
        calls = call_tables.largest_of_each_form(_as_calls(seen, recording))
        new = call_tables.lacking(calls, rows)
        recording.known = len(calls) - len(new)
        tell(f"trying {len(new)} calls with made-up values")
        device = "cuda" if any(one.device == "cuda" for one in seen) else "cpu"
        _add_those_that_run(new, lambda texts: _tried(box, side, device, texts), recording)
    recording.left_out = list(
        {(one.function, one.reason): one for one in recording.left_out}.values()
    )
    if recording.added:
        written = call_tables.add(project, recording.added, request.command.name)
        recording.written = [str(path.relative_to(project)) for path in written]
    return recording


def _watched(
    box: Sandbox, side: PreparedSide, request: RecordRequest, repository: Path | None
) -> tuple[Trace, list[SeenCall]]:
    folder = box.new_folder()
    wanted = EveryCall("", "", folder=str(folder))
    setup = Setup(
        request.command.users_folders(repository), watching.STEP_KINDS, wanted_call=wanted
    )
    # Compiled code makes no calls that could be seen, so here it runs as it is written.
    env = {**side.env, "TORCHDYNAMO_DISABLE": "1"}
    launch = dataclasses.replace(side, env=env, caches=(*side.caches, folder)).launch()
    probe = Probe(setup, StepKind.OPTIMIZER, request.steps, request.seconds)
    (trace,) = probes.traces(box, [launch], probe, lambda: None, are_apart=True)
    if trace.ending and not trace.ending.is_clean:
        failure = command_words.failure(trace)
        cure = box.cure_for(failure, trace.ending.path)
        raise UserError(f"Nothing was recorded, as the command {failure}\n{cure}".strip())
    if trace.ending and trace.torch_imported_at is None:
        raise UserError(f"Nothing was recorded, as {safeguards.NO_TORCH}")
    seen = list(wanted.noted())
    if not seen:
        when = "" if trace.ending else f" within {request.seconds:g} s, which --budget raises"
        raise UserError(f"No call of torch was seen{when}. Recording needs torch 2.0 or later.")
    return trace, seen


def _as_calls(seen: Sequence[SeenCall], recording: Recording) -> list[RecordedCall]:
    """Those that can be rows. The others are noted in the recording."""
    calls = []
    for one in seen:
        obstacle = one.obstacle
        if not obstacle:
            try:
                call = dataclasses.replace(notation.parse_row(one.row), line=one.line)
            except notation.BadRow as error:
                obstacle = str(error)
            else:
                if call.elements <= _MOST_ELEMENTS:
                    calls.append(call)
                    continue
                obstacle = f"its tensors have more than {_MOST_ELEMENTS:,} elements"
        recording.left_out.append(
            RemarkOnCall(sources.short_name(one.function), one.line, obstacle)
        )
    return calls


def _add_those_that_run(
    calls: Sequence[RecordedCall],
    try_rows: Callable[[Sequence[str]], dict[str, _Tried]],
    recording: Recording,
) -> None:
    """One whose backward pass does not run is added without that."""
    choices = [
        list(dict.fromkeys(map(notation.row_text, (call, call.without_gradients()))))
        for call in calls
    ]
    tried = try_rows([row for rows in choices for row in rows])
    for call, rows in zip(calls, choices, strict=True):
        name = sources.short_name(call.function)
        row = next((row for row in rows if tried[row].has_run), None)
        if row != rows[0]:
            what = f"the backward pass of {name}" if row else name
            reason = f"it fails with made-up values ({tried[rows[0]].reason})"
            recording.left_out.append(RemarkOnCall(what, call.line, reason))
        if row:
            recording.added.append(row)
            if tried[row].outcome is Outcome.WRONG:
                recording.wrong.append(RemarkOnCall(name, call.line, tried[row].reason))


def _tried(box: Sandbox, side: PreparedSide, device: str, rows: Sequence[str]) -> dict[str, _Tried]:
    """Contained like the command. Where a row ends the process, another one takes the rest."""
    tried: dict[str, _Tried] = {}
    while waiting := [row for row in rows if row not in tried]:
        listing = box.new_folder() / "rows.json"
        listing.write_text(json.dumps([[device, row] for row in waiting]))
        words = ("env", "-u", FOLDER_VARIABLE, str(side.python), "-m", _TRIAL, str(listing))
        command = dataclasses.replace(side.command, words=words)
        trial = dataclasses.replace(side, command=command, caches=(*side.caches, listing.parent))
        (run,) = runs.to_their_ends(box, [trial.launch()], Setup((), ()), _TRIAL_SECONDS)
        outcomes = listing.with_suffix(".outcomes")
        if not outcomes.exists():
            raise UserError(f"The calls could not be tried: {command_words.failure(run.trace)}")
        *lines, _ = outcomes.read_text().split("\n")
        for row, (outcome, reason) in zip(waiting, map(json.loads, lines), strict=False):
            tried[row] = _Tried(Outcome(outcome), reason)
        if not lines:
            tried[waiting[0]] = _Tried(Outcome.CRASHED, "it ends its process, or does not return")
    return tried
