"""Pairing on a simulated machine."""

import contextlib
import itertools
import random

import pytest
from kernelwatch.analysis.sampling import Case, Target
from support.results import points_of, setup

from kernelwatch.analysis import judge, timings
from kernelwatch.measure.record import Outcome, Reading, time_reading
from kernelwatch.results import runs
from kernelwatch.results.quantities import Thresholds

TARGET = Target("suite.track_time", "1", "seconds", timed=True)
CASE = Case((TARGET,), ("1",), 0)


class Machine:
    """`costs` are seconds by side; one that is missing cannot run the case."""

    def __init__(self, costs, luck=0.0, busy_rings=0, seed=0):
        self.costs, self.luck, self.busy_rings = costs, luck, busy_rings
        self.random, self.rings, self.servers = random.Random(seed), [], 1

    @contextlib.contextmanager
    def fresh(self, libraries):
        self.servers += 1
        yield

    def ring(self, case, wanted, sides):
        self.rings.append(sides)
        busy = len(self.rings) <= self.busy_rings
        speeds = [self.random.uniform(1, 2) * (16_000 if busy else 1) for _ in range(12)]
        return [dict.fromkeys(wanted, self.read(side, speeds, busy)) for side in sides]

    def read(self, side, speeds, busy):
        if side not in self.costs:
            return Reading(outcome=Outcome.UNSUPPORTED, reason="not there")
        cost = self.costs[side] * self.random.lognormvariate(0, self.luck)
        found = time_reading([cost * speed for speed in speeds])
        details = {"in_turns": True, "busy": busy}
        return Reading(found.value, samples=found.samples, details=details, provenance={"is": side})


class History:
    def __init__(self):
        self.runs, self.names = [], (f"point {number}" for number in itertools.count())

    def visit(self, machine, configured="base", precision=timings.CHOSEN, name=None):
        name = name or next(self.names)
        known = timings.known_baselines(points_of(*self.runs).values(), TARGET, CASE.params)
        candidates = timings.candidates(configured, known, "itself")
        timing = timings.Timing(TARGET, Reading(1.0), known, candidates)
        rounds = timings.Rounds(machine, "point", {CASE: [timing]}, precision)
        rounds.take_round()
        rounds.finish(())
        rings = tuple(timing.rings(name, CASE.params))
        self.runs.append(runs.Run(runs.RUN, 0, setup(), {}, rings))
        return self.cell(name)

    def cell(self, name):
        return points_of(*self.runs)[name].cell(TARGET.benchmark, CASE.params)

    def compare(self, before, after):
        points = points_of(*self.runs)
        cells = (points[f"point {n}"].cell(TARGET.benchmark, CASE.params) for n in (before, after))
        return judge.compare(*cells, TARGET.benchmark, "seconds", Thresholds())


def test_pairs_that_agree_are_few_and_spread_over_servers_and_starting_sides():
    machine = Machine({"point": 3, "base": 2})
    ratio = History().visit(machine).pairing.ratio
    assert (round(ratio, 3), len(machine.rings), machine.servers) == (1.5, 5, 3)
    assert {sides[0] for sides in machine.rings} == {"point", "base"}


def test_only_pairs_that_disagree_get_more_and_they_end():
    cells = [History().visit(Machine({"point": 1, "base": 1}, luck)) for luck in (0.04, 0.5)]
    few, many = (cell.pairing.rounds for cell in cells)
    assert timings.CHOSEN.fewest < few <= many == timings.CHOSEN.most


@pytest.mark.parametrize("precision", [timings.PRESET, timings.CHOSEN])
def test_a_fifth_is_told_apart_and_equal_times_are_not(precision):
    verdicts = []
    for seed in range(100):
        history = History()
        for at, cost in enumerate((1, 1, 1.2)):
            machine = Machine({"point": cost, "base": 1}, 0.02, seed=3 * seed + at)
            history.visit(machine, precision=precision)
        verdicts.append([history.compare(0, other).verdict for other in (1, 2)])
    assert sum(same.is_change for same, _ in verdicts) <= 1
    assert sum(slower == "slower" for _, slower in verdicts) >= 95


def test_a_stall_is_retried_and_never_becomes_the_time_that_is_shown():
    costs, history = {"point": 5e-6, "base": 5e-6}, History()
    retried = history.visit(Machine(costs, busy_rings=3))
    assert not retried.pairing.busy and retried.value < 1e-5
    marked = history.visit(Machine(costs, busy_rings=99, seed=1))
    assert marked.pairing.busy and min(marked.values) > 0.05
    assert marked.value == pytest.approx(retried.value, rel=1e-3)
    assert history.compare(0, 1).verdict == "inconclusive"
    history = History()
    history.visit(Machine(costs, busy_rings=99))
    assert history.visit(Machine(costs)).value < 1e-5


def test_a_case_that_the_baseline_cannot_run_keeps_the_first_point_where_it_ran():
    history = History()
    history.visit(Machine({"point": 2, "itself": 2}))
    history.visit(Machine({"point": 6, "itself": 2}, seed=1))
    assert history.compare(0, 1).ratio == pytest.approx(3, rel=1e-3)


def test_a_moved_baseline_takes_turns_with_the_earlier_one_once():
    costs, history = {"point": 1, "base": 1, "moved": 4}, History()
    machines = [Machine(costs, seed=seed) for seed in range(3)]
    for machine, baseline in zip(machines, ("base", "moved", "moved"), strict=True):
        history.visit(machine, baseline)
    assert [max(map(len, machine.rings)) for machine in machines] == [2, 3, 2]
    assert history.compare(0, 2).ratio == pytest.approx(1, rel=1e-3)


def test_times_are_not_compared_across_a_baseline_that_is_gone():
    history = History()
    history.visit(Machine({"point": 1, "base": 1}))
    history.visit(Machine({"point": 1, "moved": 4}), "moved")
    assert history.compare(0, 1).reason == "no rounds connect the two times"


def test_a_time_that_no_side_can_pair_says_so():
    assert History().visit(Machine({"point": 1})).one_sample
