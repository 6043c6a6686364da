"""Pairing on a simulated machine."""

import contextlib
import math
import random

import pytest
from scipy import stats

from kernelwatch.analysis import ratios, steps, timings
from kernelwatch.analysis.sampling import Case, Target
from kernelwatch.measure.record import Outcome, Reading, time_reading
from kernelwatch.results import pairings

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


def visit(machine, known=(), configured="base", precision=timings.CHOSEN):
    candidates = timings.candidates(configured, known, "itself")
    timing = timings.Timing(TARGET, Reading(1.0), known, candidates)
    rounds = timings.Rounds(machine, "point", {CASE: [timing]}, precision)
    rounds.take_round()
    rounds.finish(())
    reading = timing.reading()
    return pairings.of(reading) or reading


def test_pairs_that_agree_are_few_and_spread_over_servers_and_starting_sides():
    machine = Machine({"point": 3, "base": 2})
    pairing = visit(machine)
    assert (pairing.ratio, len(machine.rings), machine.servers) == (1.5, 5, 3)
    assert {sides[0] for sides in machine.rings} == {"point", "base"}
    assert min(pairing.baseline_times) <= pairing.reference < max(pairing.baseline_times)


def test_only_pairs_that_disagree_get_more_and_they_end():
    counts = [len(visit(Machine({"point": 1, "base": 1}, luck)).ratios) for luck in (0.04, 0.5)]
    assert timings.CHOSEN.fewest < counts[0] <= counts[1] == timings.CHOSEN.most


@pytest.mark.parametrize("precision", [timings.PRESET, timings.CHOSEN])
def test_intervals_cover_the_truth_and_a_fifth_is_told_apart(precision):
    def measured(cost, seed):
        return visit(Machine({"point": cost, "base": 1}, 0.02, seed=seed), precision=precision)

    same, slower = (
        [measured(cost, 1000 * cost + seed) for seed in range(200)] for cost in (1, 1.2)
    )
    assert sum(low <= 1 <= high for low, high in (p.interval for p in same)) >= 190
    assert sum(a.interval[1] < b.interval[0] for a, b in zip(same, slower, strict=True)) >= 190


def test_a_stall_is_retried_and_never_becomes_the_stored_time():
    costs = {"point": 5e-6, "base": 5e-6}
    retried = visit(Machine(costs, busy_rings=3))
    assert (retried.busy, len(retried.ratios)) == (False, 5) and retried.seconds < 1e-5
    marked = visit(Machine(costs, busy_rings=99), known=[retried])
    assert marked.busy and marked.band > 2 and marked.raw_seconds > 0.05
    assert marked.seconds == retried.seconds
    assert visit(Machine(costs), known=[visit(Machine(costs, busy_rings=99))]).seconds < 1e-5


def test_a_case_that_the_baseline_cannot_run_keeps_the_first_point_where_it_ran():
    first = visit(Machine({"point": 2, "itself": 2}))
    later = visit(Machine({"point": 6, "itself": 2}, seed=1), known=[first])
    assert (first.baseline, later.scale, later.seconds) == (
        "itself",
        first.scale,
        3 * first.seconds,
    )


def test_a_moved_baseline_is_bridged_once():
    costs = {"point": 1, "base": 1, "moved": 4}
    first = visit(Machine(costs))
    second = visit(Machine(costs, seed=1), [first], "moved")
    machine = Machine(costs, seed=2)
    third = visit(machine, [second, first], "moved")
    assert {p.scale for p in (second, third)} == {first.scale} and second.ratio == 0.25
    assert [second.seconds, third.seconds] == pytest.approx([first.seconds] * 2)
    assert third.bridges == second.bridges and {len(sides) for sides in machine.rings} == {2}


def test_a_baseline_that_is_gone_starts_another_scale():
    first = visit(Machine({"point": 1, "base": 1}))
    assert visit(Machine({"point": 1, "moved": 4}), [first], "moved").scale != first.scale


def test_a_time_that_no_side_can_pair_says_so():
    assert visit(Machine({"point": 1})).details == {"one_sample": True}


def test_students_quantile():
    for freedom in range(4, 60):
        assert ratios.student_99(freedom) == pytest.approx(stats.t.ppf(0.995, freedom), rel=0.01)


@pytest.mark.parametrize(
    ("values", "bands", "firsts"),
    [
        ([1, 1.11], [1.08, 1.08], [0, 1]),
        ([1, 1.09], [1.02, 1.02], [0]),
        ([1, 1.3], [1.08, 2.25], [0]),
        ([1, 1, 1.2, 1, 1], [1.08] * 5, [0, 2, 3]),
        ([1, 1.02, 1.4, 0.99, 1.3, 1.31], [1.08, 1.08, 2.25, 1.08, 1.08, 1.08], [0, 4]),
    ],
)
def test_steps_among_paired_times(values, bands, firsts):
    assert [level.first for level in steps.levels_of_paired(values, bands, 1.1)] == firsts


def test_flat_paired_series_have_no_steps():
    draw = random.Random(0)
    flat = ([math.exp(draw.gauss(0, 0.015)) for _ in range(50)] for _ in range(100))
    assert all(len(steps.levels_of_paired(values, [1.08] * 50, 1.1)) == 1 for values in flat)


def test_a_baseline_is_known_by_its_code_and_threads_and_not_by_the_machines_updates():
    origin = {"torch": "2", "python": "3.11.7", "threads": "2", "kernel": "6", "harness": "3"}
    changes = {"python": "3.11.9", "kernel": "7", "harness": "4", "torch": "3", "threads": "1"}
    same = [
        timings.fingerprint({**origin, k: v}) == timings.fingerprint(origin)
        for k, v in changes.items()
    ]
    assert same == [True, True, True, False, False]


def test_a_sample_of_zero_from_a_coarse_timer_is_passed_over():
    before, after = (time_reading(s).with_details(in_turns=True) for s in ([0, 1, 1], [2, 0, 2]))
    assert ratios.of_pair(before, after).value == pytest.approx(2)
