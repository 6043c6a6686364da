"""The paired check on a simulated machine, with a fake clock."""

import contextlib
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernelwatch.analysis.paired import PairedCheck, Rules
from kernelwatch.analysis.sampling import Case, Target
from support.results import setup

from kernelwatch.jobs import bisection, check_results
from kernelwatch.measure.record import Outcome, Reading, time_reading
from kernelwatch.results import runs
from kernelwatch.results.verdicts import Comparison, Verdict


class Machine:
    """`read(side, index, random, now)` gives a number or a reading; each takes a quarter second."""

    def __init__(self, read, seed):
        self.read, self.random, self.now, self.log = read, random.Random(seed), 0.0, []

    @contextlib.contextmanager
    def fresh(self, libraries):
        self.now += 3
        self.log.append(libraries)
        yield

    def pair(self, case, wanted, first):
        found = [self.measure(side, case, wanted) for side in (first, 1 - first)]
        return found[::-1] if first else found

    def measure(self, side, case, wanted):
        self.now += 0.25
        self.log.append((side, case.index))
        found = self.read(side, case.index, self.random, self.now)
        turns = found if isinstance(found, Reading) else time_reading([found] * 8)
        return dict.fromkeys(wanted, turns)


def check(read, count=1, seed=0, unit="seconds", budget=120, same_stack=True, risk=None):
    machine = Machine(read, seed)
    cases = [Case((Target("it", "1", unit),), (str(index),), index) for index in range(count)]
    options = {"shuffler": random.Random(seed), "clock": lambda: machine.now}
    rules = Rules(budget=budget, risk=risk)
    paired = PairedCheck(machine, cases, rules, same_stack=same_stack, **options)
    paired.run()
    rings = tuple(ring for found in paired.evidence for ring in found.rings("a", "b"))
    run = runs.Run(runs.CHECK, 0, setup(), {}, rings)
    found = check_results.verdicts(paired.evidence, [run], ("a", "b"), ("a", "b"))
    return sorted(found, key=lambda case: int(case.params[0])), machine


def hostile(side, index, random, now):
    """Drift of 60% over the run, the luck of each process, and bursts."""
    return (1 + now / 200) * random.lognormvariate(0, 0.04) * (3 if random.random() < 0.05 else 1)


def test_identical_code_on_a_hostile_machine_raises_no_alarm():
    runs = [check(hostile, 20, seed)[0] for seed in range(40)]
    assert sum(any(case.verdict.is_worse for case in run) for run in runs) <= 1


def test_a_planted_tenth_is_caught_and_gets_most_of_the_samples():
    def read(side, index, random, now):
        return random.lognormvariate(0, 0.03) * (1.1 if side and index == 7 else 1)

    runs = [check(read, 20, seed)[0] for seed in range(20)]
    assert sum(run[7].verdict is Verdict.SLOWER for run in runs) >= 19
    assert all(run[7].interval[0] < 1.1 < run[7].interval[1] for run in runs)


def test_only_open_cases_are_sampled_further_and_the_budget_holds():
    found, machine = check(
        lambda side, index, random, _: random.lognormvariate(0, index), 2, budget=50
    )
    assert [case.verdict for case in found] == [Verdict.SAME, Verdict.INCONCLUSIVE]
    assert found[0].pairs <= 8 and found[1].pairs > 30
    assert 50 <= machine.now <= 53.5
    firsts = [entry[0] for entry in machine.log if len(entry) == 2][::2]
    assert 0.3 < np.mean(firsts) < 0.7 and machine.log.count(()) > 4


def test_what_the_budget_did_not_reach_is_inconclusive():
    found, _ = check(lambda *_: 1.0, 50, budget=10)
    assert all(case.may_hide_a_slowdown for case in found)
    found, _ = check(lambda *_: 1.0, 50, budget=check_results.needed_budget(found, 10))
    assert not any(case.may_hide_a_slowdown for case in found)


def test_the_budget_that_a_noisy_check_asks_for_settles_it():
    def read(side, index, random, now):
        return random.lognormvariate(0, 0.2)

    budgets = [check_results.needed_budget(check(read, 4, n, budget=25)[0], 25) for n in range(10)]
    again = [check(read, 4, seed, budget=budget)[0] for seed, budget in enumerate(budgets)]
    assert sum(not any(case.may_hide_a_slowdown for case in found) for found in again) >= 9


@pytest.mark.parametrize(
    ("unit", "before", "after", "floor", "word"),
    [
        ("bytes", 50e6, 100e6, 8e6, "more memory"),
        ("bytes", 100e6, 50e6, 8e6, "less memory"),
        ("bytes", 0, 7e6, 8e6, "same"),
        ("bytes", 0, 4096, 0, "same"),
        ("relative error", 0, 1e-7, 1e-6, "same"),
        ("relative error", 2e-6, 3e-6, 1e-6, "same"),
        ("relative error", 0, 1e-4, 1e-6, "less accurate"),
        ("mean squared error", 1e-8, 3e-8, 1e-12, "same"),
        ("count", 0, 3, 0, "higher"),
        ("count", 0, 0, 0, "same"),
        ("count", -2, -5, 0, "lower"),
    ],
)
def test_each_quantity_has_its_floor_and_threshold(unit, before, after, floor, word):
    (case,), _ = check(lambda side, *_: Reading((before, after)[side], floor), unit=unit)
    assert (case.word, case.before, case.after) == (word, before, after)


@pytest.mark.parametrize(
    ("before", "after", "same_stack", "verdict"),
    [
        ("ok", "out of memory", True, "broken"),
        ("ok", "wrong result", False, "broken"),
        ("ok", "unsupported", False, "broken"),
        ("ok", "not installed", True, "broken"),
        ("ok", "not installed", False, "not comparable"),
        ("not installed", "crashed", False, "not comparable"),
        ("crashed", "ok", True, "fixed"),
        ("crashed", "timed out", True, "not comparable"),
    ],
)
def test_outcomes(before, after, same_stack, verdict):
    def read(side, *_):
        outcome = Outcome((before, after)[side])
        return 1.0 if outcome is Outcome.OK else Reading(outcome=outcome, reason="why")

    (case,), _ = check(read, same_stack=same_stack)
    assert (case.verdict, "why" in case.note) == (verdict, True)


def test_a_case_that_fails_once_says_so_and_one_that_fails_twice_is_broken():
    for count, verdict in ((1, "same"), (2, "broken")):
        answers = iter([1.0, *[Reading(outcome=Outcome.CRASHED, reason="why")] * count])
        (case,), _ = check(lambda side, *_, a=answers: next(a, 1.0) if side else 1.0)
        assert case.verdict == verdict and "crashed: why" in case.note


@given(st.integers(2, 40), st.data())
def test_bisection_finds_each_culprit_or_brackets_it(length, data):
    culprits = data.draw(st.lists(st.integers(1, length - 1), min_size=1, max_size=3))
    unbuildable = data.draw(st.sets(st.integers(1, length - 1), max_size=2)) - {length - 1}
    cases = [
        Comparison(str(n), (), "1", "seconds", Verdict.SLOWER, 4) for n in range(len(culprits))
    ]

    def compare(before, after, wanted):
        def verdict(culprit):
            if {before, after} & unbuildable:
                return Verdict.BROKEN
            if before < culprit <= after:
                return Verdict.SLOWER
            return Verdict.INCONCLUSIVE if after % 3 else Verdict.SAME

        return [Comparison(c.name, (), "1", "", verdict(culprits[int(c.name)]), 4) for c in wanted]

    found = bisection.bisect(range(length), cases, compare)
    for case, culprit in zip(cases, culprits, strict=True):
        assert culprit in found[case.name] and set(found[case.name][:-1]) <= unbuildable
