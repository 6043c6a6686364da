"""The engine's main loop, which `asv run`, `check` and `advise` all use.

It works in *sweeps*. Each visits every case that still needs something. In the first, each case
runs alone on each side, which verifies its result. In each later one it takes one round. A case's
rounds are thus spread over the whole run, so that a busy minute spoils one round of many cases and
not all the rounds of one. After each visit the criterion (`needs.py`) says what the case needs now,
and the schedule ends when none needs anything. A screened case goes the same way, by a criterion of
its own (`screening.py`).
"""

from __future__ import annotations

import dataclasses
import itertools
import math
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from kernelwatch.engine import fitting, time_left
from kernelwatch.engine.baselines import Baselines
from kernelwatch.engine.case_progress import CaseProgress, Separation, progress_for_each_case
from kernelwatch.engine.cases import Case, Side, Target
from kernelwatch.engine.fitting import RingOrders
from kernelwatch.engine.journal import Journal, Measure
from kernelwatch.engine.needs import Criterion, Need, RoundPlan, Stored, usual_criterion
from kernelwatch.engine.orders import CaseNeeds, CProfileFile, orders_alone, orders_in_turns
from kernelwatch.engine.passes import Order, Passes, Report, process_for, started_together
from kernelwatch.engine.screening import ScreeningCriterion
from kernelwatch.engine.workers import CaseOnSide
from kernelwatch.measure import hardware
from kernelwatch.measure.record import NO_CUDA, Outcome, Reading
from kernelwatch.results.points import suite_of
from kernelwatch.results.runs import Ring

_ROUNDS_OF_WORKERS = 3  # before they are replaced; more where rounds are quicker than imports
_SECONDS_BETWEEN_ESTIMATES = 0.25  # each looks at every case, which takes longer than some visits

Progress = Callable[[float, float], None]  # is told the seconds spent, and those that are left
_NeedsByCase = dict[CaseProgress, CaseNeeds]


class Schedule:
    def __init__(
        self,
        passes: Passes,
        selection: Mapping[Side, Sequence[Case]],
        plan: RoundPlan,
        *,
        baselines: Baselines | None = None,
        stored: Stored | None = None,
        criterion: Criterion | None = None,
        journal: Journal | None = None,
        cprofile_file: CProfileFile = lambda side, case: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """Without a `criterion`, it takes that for budgets or histories, as the plan says."""
        self._passes = passes
        self._plan = plan
        self._baselines = baselines
        self._stored = stored or Stored()
        self._criterion = criterion or usual_criterion(plan, self._stored)
        self._screening = ScreeningCriterion(plan, self._stored)
        self._journal = journal
        self._cprofile_file = cprofile_file
        self._clock = clock

        self.cases = progress_for_each_case(selection)
        if plan.screening_rounds and not plan.quick:
            for progress in self.cases:
                progress.is_screened = bool(progress.case.screen)
        if baselines and not plan.quick:
            for progress in self.cases:
                progress.wanted[baselines.configured] = tuple(progress.targets_in_turns)

        self._open: _NeedsByCase = {}  # for each case, the targets that need something
        self._has_gpu = bool(hardware.detect().gpu)
        self._without_cuda: dict[Side, Reading] = {}  # found once, it holds for every CUDA case
        self._shuffler = random.Random(0)  # a resumed run must make the same orders
        self._start = 0.0
        self._on_progress: Progress = lambda spent, left: None
        self._last_estimate = -math.inf  # by the clock
        # For the present workers: how long they took to start, and how long they have measured.
        self._import_seconds = 0.0
        self._measuring_seconds = 0.0

    def rings(self) -> Iterator[Ring]:
        """All that has been measured, also after an interruption."""
        for progress in self.cases:
            yield from progress.all_rings()

    def adopt(self, progress: CaseProgress) -> None:
        """Count a case that has been measured elsewhere among its own, as a user's command is."""
        self.cases.append(progress)

    def is_settled(self, progress: CaseProgress, target: Target) -> bool:
        return target not in self._open.get(progress, {})

    def run(self, on_progress: Progress = lambda spent, left: None) -> None:
        self._start = self._clock()
        self._on_progress = on_progress
        for progress in self.cases:
            self._reassess(progress)
        for sweep in itertools.count():
            chosen = self._chosen_for(sweep)
            if not chosen and self._cases_with_unconfirmed_changes():
                self._replace_workers()
                chosen = self._chosen_for(sweep)
            if not chosen:
                self._tell_progress()
                return
            self._start_workers(chosen, with_baselines=sweep == 0)
            self._sweep(chosen)
            if self._workers_are_due(sweep):
                self._replace_workers()

    # What to measure next.

    def _reassess(self, progress: CaseProgress) -> None:
        """Ask the criterion anew. A time can open again, but any other settled target stays so."""
        is_first_look = progress not in self._open
        criterion = self._screening if progress.is_screened else self._criterion
        open_needs = {}
        for target in progress.targets:
            was_open = is_first_look or target in self._open[progress]
            if was_open or progress.takes_turns(target):
                need = criterion.need(progress, target)
                progress.sightings.update(need.unconfirmed)
                if need.is_open:
                    open_needs[target] = need
        self._open[progress] = open_needs

    def _add_baselines(self, ring: RingOrders) -> None:
        """A case that gets another baseline begins another ring, and then its rivals do so too.

        Rivals are compared by the first rounds of their rings, so those must be the same rounds.
        """
        if not self._baselines:
            return
        joined = [self._baselines.join(one, self._stored, self._plan.fewest) for one in ring]
        if any(joined) and len(ring) > 1:
            for progress in ring:
                progress.forget_times()

    def _chosen_for(self, sweep: int) -> _NeedsByCase:
        """Under a budget, every other sweep is for what looks changed or may hide a slowdown."""
        if self._is_over_budget():
            return self._needs_where(lambda need: need.is_owed)
        if self._plan.budget and sweep % 2 == 1:
            urgent = self._needs_where(lambda need: need.is_urgent)
            if urgent:
                return urgent
        return self._needs_where(lambda need: True)

    def _needs_where(self, holds: Callable[[Need], bool]) -> _NeedsByCase:
        chosen: _NeedsByCase = {}
        for progress, needs in self._open.items():
            kept = {target: need for target, need in needs.items() if need.sides and holds(need)}
            if kept:
                chosen[progress] = kept
        return chosen

    def _is_over_budget(self) -> bool:
        if not self._plan.budget:
            return False
        return self._clock() > self._start + self._plan.budget

    # The workers.

    def _start_workers(self, chosen: _NeedsByCase, *, with_baselines: bool) -> None:
        """All at once, so that they import at the same time."""
        wanted = []
        for progress, needs in chosen.items():
            if not self._can_run(progress.case):
                continue
            has_untimed_workers = progress.is_screened and not progress.case.needs_cuda
            if has_untimed_workers and progress.seconds_alone is None:
                orders = orders_alone(progress, needs, self._plan, self._cprofile_file)
                wanted += [process_for(order, in_turns=False) for order in orders]
                continue
            for side, targets in progress.wanted.items():
                is_needed = any(side in need.sides for need in needs.values())
                if is_needed or (with_baselines and targets):
                    wanted.append(CaseOnSide(side, progress.case))
        start = self._clock()
        self._passes.workers.prepare(wanted)
        seconds = self._clock() - start
        are_new = self._measuring_seconds == 0
        self._import_seconds = seconds if are_new else max(self._import_seconds, seconds)

    def _can_run(self, case: Case) -> bool:
        return self._has_gpu or not case.needs_cuda

    def _workers_are_due(self, sweep: int) -> bool:
        """Whether to replace them after this sweep, which was the round of the same number."""
        fewest = self._plan.fewest
        if not self._plan.replaces_workers:
            return False
        if sweep == 0 and any(one.is_screened and not one.case.needs_cuda for one in self.cases):
            return True  # those for untimed work are not needed again
        if sweep < fewest:
            return fewest > 2 and sweep == fewest // 2  # so that these rounds have two sets
        if sweep == fewest:
            return True  # a third set confirms the changes that those have found
        have_paid_off = self._measuring_seconds > 2 * self._import_seconds
        return have_paid_off and (sweep - fewest) % _ROUNDS_OF_WORKERS == 0

    def _replace_workers(self) -> None:
        self._passes.workers.close()
        self._measuring_seconds = 0.0
        for progress in self.cases:
            progress.worker_generation += 1
        for progress in self._cases_with_unconfirmed_changes():
            self._reassess(progress)

    def _cases_with_unconfirmed_changes(self) -> list[CaseProgress]:
        return [
            progress
            for progress, needs in self._open.items()
            if any(need.unconfirmed for need in needs.values())
        ]

    # Measuring.

    def _sweep(self, chosen: _NeedsByCase) -> None:
        start = self._clock()
        screened_suite = None
        for rivals in sorted(_grouped_by_rivalry(chosen), key=_may_wait):
            earlier_suite, screened_suite = screened_suite, _screened_suite(next(iter(rivals)))
            if earlier_suite and earlier_suite != screened_suite:
                self._passes.workers.end_sessions()  # which would fill the memory
            if _is_anything_owed(rivals) or not self._is_over_budget():
                self._visit(rivals)
        self._passes.workers.end_sessions()
        self._measuring_seconds += self._clock() - start

    def _visit(self, rivals: _NeedsByCase) -> None:
        """On its first visit a case only runs alone."""
        visited_before = [progress for progress in rivals if progress.seconds_alone is not None]
        for progress, needs in rivals.items():
            if orders := orders_alone(progress, needs, self._plan, self._cprofile_file):
                self._run_alone(progress, orders)
            if progress.is_screened and progress not in visited_before:
                self._finish_running_alone(progress)
        in_turns = {}
        for progress in visited_before:
            if orders := orders_in_turns(progress, rivals[progress], self._plan, self._shuffler):
                in_turns[progress] = orders
        for ring in _rings_that_fit(in_turns):
            self._take_round(ring)
            self._add_baselines(ring)
        for progress in rivals:
            self._reassess(progress)
        if self._clock() >= self._last_estimate + _SECONDS_BETWEEN_ESTIMATES:
            self._tell_progress()

    def _finish_running_alone(self, progress: CaseProgress) -> None:
        """A screen has workers of their own for this, which later sweeps would start anew."""
        while True:
            self._reassess(progress)
            orders = orders_alone(progress, self._open[progress], self._plan, self._cprofile_file)
            if not orders:
                return
            self._run_alone(progress, orders)

    def _run_alone(self, progress: CaseProgress, orders: list[Order]) -> None:
        start = self._clock()
        reports = self._known_to_lack_cuda(orders)
        for group in started_together([order for order in orders if order.side not in reports]):
            group_start = self._clock()
            measured = self._measure_giving_up_heap(progress, group, self._passes.alone)
            for order, report in zip(group, measured, strict=True):
                reports[order.side] = report
                self._note_lack_of_cuda(order.side, report)
            # A case that compiles takes minutes over all its sides, so tell of each.
            rest = (self._clock() - group_start) * (len(orders) - len(reports))
            if rest:
                progress.seconds_alone = self._clock() - start + rest
                self._tell_progress(rest_of_pass=rest)
        progress.record_alone(reports, self._clock() - start)

    def _known_to_lack_cuda(self, orders: Sequence[Order]) -> dict[Side, Report]:
        """The reports for which no process need be started."""
        reports = {}
        for order in orders:
            if order.case.needs_cuda and (reading := self._without_cuda.get(order.side)):
                readings = {target.benchmark: reading for target in order.targets}
                reports[order.side] = Report(readings)
        return reports

    def _note_lack_of_cuda(self, side: Side, report: Report) -> None:
        for reading in report.readings.values():
            if reading.reason == NO_CUDA:
                self._without_cuda[side] = reading
                return

    def _take_round(self, ring: RingOrders) -> None:
        start = self._clock()
        reports = self._measure_ring(ring)
        seconds_an_order = (self._clock() - start) / len(reports)
        for progress, orders in ring.items():
            own = {order.side: reports[order] for order in orders}
            if not fitting.may_have_been_crowded(progress, own):
                seconds = seconds_an_order * len(orders)
                progress.record_round(own, seconds, cases=len(ring), stage=orders[0].stage)
            elif len(ring) > 1:
                progress.separation = Separation.FROM_RIVALS
            else:
                progress.separation = Separation.OF_SIDES

    def _measure_ring(self, ring: RingOrders) -> dict[Order, Report]:
        orders = list(itertools.chain.from_iterable(ring.values()))
        first = next(iter(ring))
        if first.separation is Separation.OF_SIDES:  # then it is the only case
            reports = self._measure_giving_up_heap(first, orders, self._one_side_at_a_time)
        else:
            reports = self._measure(orders, self._passes.in_turns)
        return dict(zip(orders, reports, strict=True))

    def _one_side_at_a_time(self, orders: Sequence[Order]) -> list[Report]:
        return [self._passes.in_turns([order])[0] for order in orders]

    def _measure_giving_up_heap(
        self, progress: CaseProgress, orders: list[Order], measure: Measure
    ) -> list[Report]:
        """A kept heap can take twice the memory. Only a case that fails without it is too large."""
        reports = []
        for order, report in zip(orders, self._measure(orders, measure), strict=True):
            if order.request.keeps_heap and report.has_outcome(Outcome.OUT_OF_MEMORY):
                (report,) = self._measure([_without_kept_heap(order)], measure)
                if not report.has_outcome(Outcome.OUT_OF_MEMORY):
                    progress.outgrows_kept_heap = True
                    progress.separation = Separation.NONE  # its sides may now fit together
            reports.append(report)
        return reports

    def _measure(self, orders: list[Order], measure: Measure) -> list[Report]:
        if not orders:
            return []
        if self._journal:
            return self._journal.replay_or_measure(orders, measure)
        return measure(orders)

    def _tell_progress(self, rest_of_pass: float = 0) -> None:
        self._last_estimate = self._clock()
        spent = self._last_estimate - self._start
        to_measure = {
            progress: needs
            for progress, needs in self._open.items()
            if needs and self._can_run(progress.case)
        }
        imports_a_round = self._import_seconds / _ROUNDS_OF_WORKERS
        left = time_left.seconds_left(self.cases, to_measure, self._plan, imports_a_round)
        if self._plan.budget and any(self._open.values()):
            left = max(left, self._plan.budget - spent)
        self._on_progress(spent, left + rest_of_pass)


def _grouped_by_rivalry(chosen: _NeedsByCase) -> list[_NeedsByCase]:
    """A case without rivals is a group of its own."""
    groups: dict[object, _NeedsByCase] = {}
    for progress, needs in chosen.items():
        groups.setdefault(progress.case.rivalry or progress, {})[progress] = needs
    return list(groups.values())


def _may_wait(rivals: _NeedsByCase) -> bool:
    """A job on a GPU may be cut short, and a screen ranks rivals only after its second round."""
    first = next(iter(rivals))
    return not (len(rivals) > 1 and first.is_screened and first.case.needs_cuda)


def _screened_suite(progress: CaseProgress) -> str | None:
    return suite_of(progress.case.targets[0].benchmark) if progress.is_screened else None


def _is_anything_owed(chosen: _NeedsByCase) -> bool:
    return any(need.is_owed for needs in chosen.values() for need in needs.values())


def _rings_that_fit(rivals: RingOrders) -> list[RingOrders]:
    """It also separates the sides of a case that is too large for any ring."""
    loads = {}
    for progress, orders in rivals.items():
        loads[progress] = fitting.load_on_memory(progress, len(orders))
        if loads[progress] > 1:
            progress.separation = Separation.OF_SIDES
    return fitting.split_into_rings(rivals, loads)


def _without_kept_heap(order: Order) -> Order:
    return dataclasses.replace(order, request=dataclasses.replace(order.request, keeps_heap=False))
