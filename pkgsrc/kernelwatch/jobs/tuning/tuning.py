"""A whole `kernelwatch tune`: the survey, the remedies that suit it, the search, and the advice."""

from __future__ import annotations

import dataclasses
import itertools
import os
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch import redaction
from kernelwatch.analysis.tuning import breakdown, windows
from kernelwatch.analysis.tuning.records import (
    Caveat,
    ChangedLines,
    NotTried,
    PastedLines,
    StepBreakdown,
    TuningAdvice,
    TuningReport,
)
from kernelwatch.containment import sandbox
from kernelwatch.containment.sandbox import Permissions, Sandbox
from kernelwatch.containment.trees import Refused
from kernelwatch.engine.commands import safeguards
from kernelwatch.engine.commands.command_lines import Command
from kernelwatch.engine.commands.launches import Launcher
from kernelwatch.engine.commands.runs import Launch
from kernelwatch.errors import UserError
from kernelwatch.jobs import conditions
from kernelwatch.jobs.commands.sides import Resolver
from kernelwatch.jobs.commands.watching import STEP_KINDS, Progress
from kernelwatch.jobs.tuning import sides
from kernelwatch.jobs.tuning.search import BestSet, Search, SearchTerms
from kernelwatch.jobs.tuning.sides import RemedySides
from kernelwatch.jobs.tuning.surveying import Surveyed, Surveyor
from kernelwatch.jobs.tuning.trials import TrialConditions, Trials
from kernelwatch.measure import hardware
from kernelwatch.project import new_history
from kernelwatch.remedies import known
from kernelwatch.remedies.remedy import Remedy, in_order
from kernelwatch.remedies.script import KnownWayRound, Script
from kernelwatch.remedies.sources import patches
from kernelwatch.reporting import names, published
from kernelwatch.results import axes, machines
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.traces import Trace
from kernelwatch.watcher.messages import WARM_UP, Setup
from kernelwatch.watcher.surveys.facts import ScriptFacts

USUAL_BUDGET = 240.0  # seconds
_SHORT_WINDOW, _LONG_WINDOW = 1 / 200, 1 / 100  # of the budget, for one side in one round
_PATIENCE = 0.5  # of the budget, for a start that compiles
_GPU_CONTEXT_BYTES = 1e9
_ROOM = 0.6  # of the memory, since a remedy may need more than the script does


@dataclass(frozen=True)
class TuningRequest:
    command: Command
    permissions: Permissions
    python: str | None = None
    budget: float = USUAL_BUDGET
    allowed: Sequence[Caveat] = ()
    profiles_only: bool = False


def tune(request: TuningRequest, progress: Progress) -> TuningReport:
    redaction.keep_secret(request.command.typed)
    project = new_history.stand_in()
    resolver = Resolver(project, (), request.python)
    side = resolver.active_side()
    with sandbox.opened(Path.cwd(), request.permissions) as box:
        prepared = Launcher(project, (), request.command, box, resolver.repository).prepare(side)
        setup = Setup(request.command.users_folders(resolver.repository), STEP_KINDS)
        try:
            return _Tuning(request, box, prepared.launch(), setup, progress).report()
        except Refused as refusal:
            cure = box.cure_for(str(refusal))
            raise UserError(f"The command could not be started: {refusal}. {cure}") from None


class _Tuning:
    def __init__(
        self, request: TuningRequest, box: Sandbox, launch: Launch, setup: Setup, progress: Progress
    ) -> None:
        self._request, self._sandbox, self._launch, self._setup = request, box, launch, setup
        self._progress, self._doing = progress, "watching the script as it is"
        self._began, self._began_by_date = time.monotonic(), time.time()

    def report(self) -> TuningReport:
        load = conditions.LoadMonitor()
        load.look()
        surveying = dataclasses.replace(self._setup, surveys=True)
        surveyed = Surveyor(self._sandbox, self._launch, surveying, self._tick).surveyed()
        timed = surveyed.timed
        assert timed.facts and timed.origin
        step = breakdown.step_breakdown(timed, surveyed.profiled, _device_label(timed.facts))
        typed = redaction.redacted_arguments(self._request.command.typed[1:])
        report = TuningReport(shlex.join(typed), step, allowed=list(self._request.allowed))
        if not self._request.profiles_only:
            report = self._with_remedies(report, surveyed)
        folders = self._setup.users_folders
        if path := safeguards.file_saved_since(self._began_by_date, [timed], folders):
            raise UserError(f"{path} was saved while the command was being tuned. Run it again.")
        load.look()
        provenance = timed.origin.provenance
        return dataclasses.replace(
            report,
            warnings=load.warnings(provenance, provenance, axis=axes.MAIN),
            seconds=round(time.monotonic() - self._began, 1),
        )

    def _with_remedies(self, report: TuningReport, surveyed: Surveyed) -> TuningReport:
        script = self._script(surveyed, report.breakdown)
        offers = known.all_offers(script)
        remedies = [offer for offer in offers if isinstance(offer, Remedy)]
        trials = Trials(self._conditions(surveyed.timed, script), self._tick)
        search = Search(trials, remedies, self._terms(surveyed.timed, script), self._begin)
        best = search.best()
        not_tried = [offer for offer in offers if isinstance(offer, NotTried)]
        not_tried += [
            NotTried(one.label, "that needs a larger --budget") for one in search.left_out
        ]
        tried = [
            dataclasses.replace(trials.outcome(one), is_single=one in search.singles.values())
            for one in trials.tried_sets()
        ]
        return dataclasses.replace(
            report,
            tried=tried,
            not_tried=not_tried,
            best=best.outcome if best else None,
            advice=_advice(best, script.facts) if best else None,
        )

    def _script(self, surveyed: Surveyed, step: StepBreakdown) -> Script:
        facts, origin = surveyed.timed.facts, surveyed.timed.origin
        assert facts and origin
        return Script(
            facts,
            step,
            breakdown.costly_calls(surveyed.profiled, self._setup.users_folders),
            origin.users_files,
            cores=hardware.usable_cores(),
            ways_round=_ways_round(facts),
            may_draw_otherwise=Caveat.OTHER_RANDOM in self._request.allowed,
        )

    def _conditions(self, timed: Trace, script: Script) -> TrialConditions:
        start_seconds = timed.clock_at(WARM_UP)
        return TrialConditions(
            self._sandbox,
            RemedySides(self._sandbox, self._launch, has_tunedops=script.facts.has_tunedops),
            self._setup,
            timed,
            script.breakdown.seconds,
            start_seconds,
            script.cores,
            most_sides=_most_sides(timed, script.facts),
            patience=_PATIENCE * self._request.budget + 3 * start_seconds + _longest_turn(timed),
            thresholds=Thresholds(),
        )

    def _terms(self, timed: Trace, script: Script) -> SearchTerms:
        step, budget = script.breakdown, self._request.budget
        epoch = windows.steps_of_an_epoch(timed)
        # A small budget tries fewer sets. In shorter windows, a loader's queue would fake a gain.
        scale = max(budget, USUAL_BUDGET)
        return SearchTerms(
            self._request.allowed,
            step.run_steps,
            windows.window(step.seconds, epoch, step.run_steps, _SHORT_WINDOW * scale),
            windows.window(step.seconds, epoch, step.run_steps, _LONG_WINDOW * scale),
            deadline=self._began + budget,
        )

    def _begin(self, doing: str) -> None:
        self._doing = doing
        self._tick()

    def _tick(self) -> None:
        spent = round(time.monotonic() - self._began)
        self._progress(self._doing, spent, max(round(self._request.budget), spent + 1))


def _device_label(facts: ScriptFacts) -> str:
    return facts.device.label or names.processor("cpu", machines.describe())


def _ways_round(facts: ScriptFacts) -> list[KnownWayRound]:
    found = []
    for entry in published.entries():
        is_present = published.spans(entry, entry.last_good, facts.torch_version)
        if entry.replacement and entry.device == facts.device.type and is_present:
            found.append(KnownWayRound(entry.original, entry.replacement))
    return found


def _longest_turn(timed: Trace) -> float:
    """So that a long validation is not taken for a stall."""
    return 3 * max(later - earlier for earlier, later in itertools.pairwise(timed.clocks))


def _most_sides(timed: Trace, facts: ScriptFacts) -> int:
    peak = timed.memory[-1]
    fitting = _ROOM * hardware.available_memory() / max(peak.host_peak, 1)
    if peak.gpu_peak and facts.device.gpu_bytes:
        on_gpu = _ROOM * facts.device.gpu_bytes / (peak.gpu_peak + _GPU_CONTEXT_BYTES)
        fitting = min(fitting, on_gpu)
    return int(fitting)


def _advice(best: BestSet, facts: ScriptFacts) -> TuningAdvice:
    script = sides.changed_script(best.remedies)
    return TuningAdvice(
        patch=patches.unified(script.files),
        changed_lines=[
            ChangedLines(os.path.relpath(file.path), hunk.line, hunk.removed, hunk.added)
            for file, edited in script.files.items()
            for hunk in edited.hunks
        ],
        patch_folder=os.path.relpath(patches.folder_for(script.files)),
        to_paste=[PastedLines(one.where, one.lines) for one in script.to_paste],
        conditions=[
            f"{remedy.label} is right only if {remedy.condition}."
            for remedy in in_order(best.remedies)
            if remedy.condition
        ],
        lacks_tunedops=script.uses_tunedops and not facts.has_tunedops,
        rehearsal=best.rehearsal,
    )
