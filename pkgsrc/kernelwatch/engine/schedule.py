"""The one scheduler: each case is checked on each side, and then takes its rounds."""

from __future__ import annotations

import dataclasses
import itertools
import math
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from kernelwatch.engine import needs
from kernelwatch.engine.baselines import Baselines
from kernelwatch.engine.cases import Case, Side, Target
from kernelwatch.engine.journal import Journal
from kernelwatch.engine.needs import Need, RoundPlan, Stored
from kernelwatch.engine.passes import Order, Passes, Report, started_together
from kernelwatch.engine.trials import CaseProgress
from kernelwatch.measure import hardware
from kernelwatch.measure.record import NO_CUDA, Outcome, Reading
from kernelwatch.measure.serving.request import Request
from kernelwatch.results.runs import Ring

_ROOM = 0.6  # of the memory that is available, and of a GPU's, for the processes of one ring
_MOST_SIDES = 96  # processes in one ring
_CONTEXT_SHARE = 0.01  # of a GPU's memory, for a process's own
_CROWDED = (Outcome.OUT_OF_MEMORY, Outcome.TIMED_OUT)
_ROUNDS_OF_WORKERS = 3  # before they are replaced; more where rounds are quicker than imports
_FURTHER_ROUNDS = 1.5  # that an open case is expected to take
_ROUND_SHARE, _COMPILED_SHARE = 0.7, 0.15  # of its check that a case's round is expected to take

Progress = Callable[[float, float], None]  # the seconds spent, and those that are foreseen
Measure = Callable[[Sequence[Order]], list[Report]]
Open = dict[CaseProgress, dict[Target, Need]]


class Schedule:
    def __init__(
        self,
        passes: Passes,
        selection: Mapping[Side, Sequence[Case]],
        plan: RoundPlan,
        *,
        baselines: Baselines | None = None,
        stored: Stored | None = None,
        journal: Journal | None = None,
        cprofile_file: Callable[[Side, Case], str | None] = lambda *_: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._passes, self._plan, self._baselines = passes, plan, baselines
        self._stored, self._journal, self._cprofile_file, self._clock = (
            stored or Stored(),
            journal,
            cprofile_file,
            clock,
        )
        trials: dict[Case, CaseProgress] = {}
        for side, cases in selection.items():
            for case in cases:
                trials.setdefault(case, CaseProgress(case, {})).wanted[side] = case.targets
        self.trials = list(trials.values())
        for trial in self.trials if baselines and not plan.quick else ():
            assert baselines
            trial.wanted[baselines.configured] = tuple(filter(trial.takes_turns, trial.targets))
        self._open: Open = {}
        self._has_gpu = bool(hardware.detect().gpu)
        self._without_cuda: dict[Side, Reading] = {}  # found once, it holds for every CUDA case
        self._random = random.Random(0)
        self._checked: dict[CaseProgress, float] = {}
        self._served = 0.0  # seconds for which the present workers have measured

    def rings(self) -> Iterator[Ring]:
        """As far as they have come."""
        return (ring for trial in self.trials for t in trial.targets for ring in trial.rings(t))

    def is_settled(self, trial: CaseProgress, target: Target) -> bool:
        return target not in self._open.get(trial, {})

    def run(self, progress: Progress = lambda *_: None) -> None:
        self._start, self._progress, self._importing = self._clock(), progress, 0.0
        for trial in self.trials:
            self._update(trial)
        for number in itertools.count():
            chosen = self._chosen(number)
            if not chosen and self._awaiting_workers():
                self._replace_workers()
                chosen = self._chosen(number)
            if not chosen:
                return
            began = self._clock()
            places = [(s, t.case) for t, wanted in chosen.items() for s in _sides(wanted)]
            if not number:  # the baseline imports beside the others, and not after them
                places += [(s, t.case) for t in chosen for s in t.wanted if t.wanted[s]]
            self._passes.workers.prepare(p for p in places if not p[1].needs_cuda or self._has_gpu)
            self._importing = max(self._importing * bool(self._served), self._clock() - began)
            began = self._clock()
            for group in _by_rivalry(chosen):
                self._visit(group)
            self._passes.workers.end_sessions()
            self._served += self._clock() - began
            # Three or more owed rounds have two sets of workers, and another confirms any step.
            is_halfway = number == self._plan.fewest // 2 and self._plan.fewest > 2
            later = number - self._plan.fewest
            is_due = later > 0 and not later % _ROUNDS_OF_WORKERS
            if is_halfway or not later or (is_due and self._served > 2 * self._importing):
                self._replace_workers()

    def _awaiting_workers(self) -> list[CaseProgress]:
        return [t for t, open in self._open.items() if any(n.awaits_workers for n in open.values())]

    def _replace_workers(self) -> None:
        self._passes.workers.close()
        self._served = 0.0
        for trial in self.trials:
            trial.workers += 1
        for trial in self._awaiting_workers():
            self._update(trial)

    def _chosen(self, number: int) -> Open:
        """Under a budget, every other round is for what looks changed or may hide a slowdown."""

        def where(holds: Callable[[Need], bool]) -> Open:
            found = {
                t: {k: n for k, n in open.items() if n.sides and holds(n)}
                for t, open in self._open.items()
            }
            return {trial: wanted for trial, wanted in found.items() if wanted}

        if self._is_late:
            return where(lambda need: need.is_owed)
        urgent = where(lambda need: need.is_urgent or need.is_owed) if number % 2 else {}
        return (urgent if self._plan.budget else {}) or where(lambda _: True)

    @property
    def _is_late(self) -> bool:
        return bool(self._plan.budget and self._clock() > self._start + self._plan.budget)

    def _visit(self, group: Open) -> None:
        if self._is_late and not any(n.is_owed for one in group.values() for n in one.values()):
            return
        checked = [trial for trial in group if trial in self._checked]
        for trial, wanted in group.items():
            if orders := _alone_orders(trial, wanted):
                self._alone(trial, orders)
        turns = {t: _orders_in_turns(t, group[t], self._plan, self._random) for t in checked}
        for ring in _fitting({trial: orders for trial, orders in turns.items() if orders}):
            self._in_turns(ring)
        for trial in group:
            self._update(trial)
        self._tell()

    def _tell(self, rest_of_check: float = 0) -> None:
        self._progress(self._clock() - self._start, self._foreseen() + rest_of_check)

    def _update(self, trial: CaseProgress) -> None:
        for target in filter(trial.takes_turns, trial.targets) if self._baselines else ():
            assert self._baselines
            if len(trial.rounds[target]) <= self._plan.fewest:
                self._baselines.complete(trial, target, self._stored.rings_for(trial, target))
        known = self._open.get(trial)
        targets = (
            trial.targets
            if known is None
            else [t for t in trial.targets if t in known or trial.takes_turns(t)]
        )
        found = {
            target: needs.sides_needing_a_round(trial, target, self._plan, self._stored)
            for target in targets
        }
        self._open[trial] = {target: need for target, need in found.items() if need.is_open}

    def _alone(self, trial: CaseProgress, asked: list[Order]) -> None:
        """Memory, error, the comparison with the reference, and a profile."""
        start, orders, reports = self._clock(), [], {}
        for order in asked:
            if trial.case.needs_cuda and (gap := self._without_cuda.get(order.side)):
                reports[order.side] = Report({target.benchmark: gap for target in order.targets})
            else:
                request = Request(
                    verifies=True,
                    one_sample=True,
                    profiles=not self._plan.quick,
                    keeps_heap=trial.keeps_heap,
                    cprofile_file=self._cprofile_file(order.side, order.case),
                )
                orders.append(dataclasses.replace(order, request=request))
        for some in started_together(orders):
            began = self._clock()
            found = self._with_room(trial, some, self._passes.alone)
            reports |= {order.side: report for order, report in zip(some, found, strict=True)}
            # A case that compiles takes minutes over all its sides.
            if rest := (self._clock() - began) * (len(asked) - len(reports)):
                self._checked[trial] = self._clock() - start + rest
                self._tell(rest)
        self._record_alone(trial, reports)
        self._checked[trial] = self._clock() - start

    def _record_alone(self, trial: CaseProgress, reports: dict[Side, Report]) -> None:
        for side, report in list(reports.items()):
            trial.needs[side], trial.outputs[side] = (report.bytes, report.gpu_share), report.output
            trial.heaps.setdefault(side, report.heap_bytes)
            if gap := next((r for r in report.readings.values() if r.reason == NO_CUDA), None):
                self._without_cuda[side] = gap
            if _is_unrelated(trial.case, side, report):
                del trial.wanted[side], reports[side]
        for target in trial.targets:
            found = {
                s: r.readings[target.benchmark]
                for s, r in reports.items()
                if target.benchmark in r.readings
            }
            for side, reading in list(found.items()) if target.is_time else ():
                if reading.value is not None:
                    trial.checked[target, side] = found.pop(side)
            trial.rounds[target] += [found] if found else []

    def _in_turns(self, ring: dict[CaseProgress, list[Order]]) -> None:
        start, orders = self._clock(), [order for orders in ring.values() for order in orders]
        if any(trial.apart == 2 for trial in ring):
            (trial,) = ring
            found = self._with_room(
                trial, orders, lambda some: [self._passes.in_turns([o])[0] for o in some]
            )
        else:
            found = self._journalled(orders, self._passes.in_turns)
        reports = dict(zip(orders, found, strict=True))
        for trial, own in ring.items():
            # Together they need more memory than each does, and a GPU may admit only one process.
            doubtful = (*_CROWDED, Outcome.CRASHED) if trial.case.needs_cuda else _CROWDED
            checked = (reports[o] for o in own if not o.side.is_baseline or not trial.apart)
            if trial.apart < 2 and any(
                r.outcome in doubtful for one in checked for r in one.readings.values()
            ):
                trial.apart = 1 if len(ring) > 1 else 2
                continue
            for target in own[0].targets:
                live = trial.live(target)
                readings = {
                    o.side: reports[o].readings[target.benchmark] for o in own if o.side in live
                }
                if len(ring) > 1:
                    readings = {
                        s: r.with_details(rivals=len(ring)) if "series" in r.details else r
                        for s, r in readings.items()
                    }
                trial.rounds[target].append(readings)
            trial.outputs |= {
                o.side: reports[o].output for o in own if not trial.outputs.get(o.side)
            }
            trial.last_seconds = (self._clock() - start) * len(own) / len(orders)
            trial.seconds += trial.last_seconds

    def _with_room(
        self, trial: CaseProgress, orders: list[Order], measure: Measure
    ) -> list[Report]:
        """A kept heap can take twice the memory. Only a case that fails without it is too large."""
        reports = self._journalled(orders, measure)
        for at, order in enumerate(orders):
            if reports[at].is_out_of_memory and order.request.keeps_heap:
                request = dataclasses.replace(order.request, keeps_heap=False)
                (reports[at],) = self._journalled(
                    [dataclasses.replace(order, request=request)], measure
                )
                if not reports[at].is_out_of_memory:
                    trial.outgrows_kept_heap, trial.apart = True, 0  # they may now fit together
        return reports

    def _journalled(self, orders: list[Order], measure: Measure) -> list[Report]:
        if not orders:
            return []
        return self._journal.replayed(orders, measure) if self._journal else measure(orders)

    def _foreseen(self) -> float:
        """A case that has had no round is taken to cost what the others did, after its check."""
        timed = [trial for trial in self.trials if trial.last_seconds and not trial.case.compiles]
        checks = [cost for trial, cost in self._checked.items() if cost > 0.01]
        usual_check = sum(checks) / max(len(checks), 1)
        share = (
            sum(t.last_seconds for t in timed) / sum(self._checked[t] for t in timed)
            if timed
            else _ROUND_SHARE
        )
        left, rounds = 0.0, 0.0
        for trial, wanted in self._open.items():
            if not wanted or (trial.case.needs_cuda and not self._has_gpu):
                continue
            check = self._checked.get(trial, usual_check)
            taken = max(
                (len(trial.rounds[t]) for t in wanted if trial.takes_turns(t)), default=math.inf
            )
            more = (
                0
                if self._plan.quick or taken == math.inf
                else max(self._plan.fewest - taken, 0) + _FURTHER_ROUNDS
            )
            expected = check * (_COMPILED_SHARE if trial.case.compiles else share)
            left += check * (trial not in self._checked) + more * (trial.last_seconds or expected)
            rounds = max(rounds, more)
        left += self._importing * rounds / _ROUNDS_OF_WORKERS
        if self._plan.budget and any(self._open.values()):
            return max(left, self._start + self._plan.budget - self._clock())
        return left


def _sides(wanted: Mapping[Target, Need]) -> list[Side]:
    return list({side: None for need in wanted.values() for side in sorted(need.sides, key=str)})


def _alone_orders(trial: CaseProgress, wanted: Mapping[Target, Need]) -> list[Order]:
    orders = []
    for side in (side for side in trial.wanted if not side.is_baseline):
        targets = tuple(
            target
            for target, need in wanted.items()
            if side in need.sides
            and not (trial.takes_turns(target) and (target, side) in trial.checked)
        )
        orders += [Order(side, trial.case, targets)] if targets else []
    return orders


def _orders_in_turns(
    trial: CaseProgress, wanted: Mapping[Target, Need], plan: RoundPlan, draw: random.Random
) -> list[Order]:
    """All sides are asked for the same times, so that they come to each series together."""
    timed = {target: need for target, need in wanted.items() if trial.takes_turns(target)}
    sides = [side for side in trial.wanted if any(side in need.sides for need in timed.values())]
    sides = [s for s in sides if s.is_baseline or any((t, s) in trial.checked for t in timed)]
    draw.shuffle(sides)  # the first may find the machine in another state
    # A first call is to pay for its pages.
    heap = 0 if any(target.is_first_call for target in timed) else trial.usual_heap
    seconds = needs.series_seconds(trial, timed, plan)
    return [
        Order(side, trial.case, tuple(timed), Request(keeps_heap=trial.keeps_heap), heap, seconds)
        for side in sides
    ]


def _by_rivalry(chosen: Open) -> list[Open]:
    groups: dict[object, Open] = {}
    for trial, wanted in chosen.items():
        groups.setdefault(trial.case.rivalry or trial, {})[trial] = wanted
    return list(groups.values())


def _fitting(group: dict[CaseProgress, list[Order]]) -> Iterator[dict[CaseProgress, list[Order]]]:
    """As few rings as the memory allows."""
    ring: dict[CaseProgress, list[Order]] = {}
    used, room = 0.0, _ROOM * hardware.available_memory()
    for trial, orders in group.items():
        most, of_gpu = map(max, zip(*trial.needs.values(), strict=True))
        of_gpu += _CONTEXT_SHARE * trial.case.needs_cuda
        share = len(orders) * max(most / room, of_gpu / _ROOM, 1 / _MOST_SIDES)
        trial.apart = 2 if share > 1 else trial.apart
        share = 2 if trial.apart else share
        if ring and used + share > 1:
            yield ring
            ring, used = {}, 0.0
        ring[trial], used = orders, used + share
    if ring:
        yield ring


def _is_unrelated(case: Case, side: Side, report: Report) -> bool:
    """On a library's axis. A plain benchmark does not tell, and a failure may be the import's."""
    if not side.library or side.library in case.uses or case.timeout:
        return False
    return all(
        side.library not in r.provenance and (r.value is not None or r.reason == NO_CUDA)
        for r in report.readings.values()
    )
