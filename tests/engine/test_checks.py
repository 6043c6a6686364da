"""A check on a simulated machine."""

import dataclasses
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.machine import Machine, side
from support.machine import case as simulated_case
from support.results import setup

from kernelwatch.engine import needs
from kernelwatch.engine.schedule import Schedule
from kernelwatch.jobs import bisection, check_results
from kernelwatch.measure import hardware
from kernelwatch.measure.record import Outcome, Reading
from kernelwatch.results import runs
from kernelwatch.results.verdicts import Comparison, Verdict

IDS = ("a", "b")


def check(read, count=1, seed=0, unit="seconds", budget=120, same_stack=True):
    machine = Machine(lambda name, *rest: read(IDS.index(name), *rest), seed)
    cases = [simulated_case(index, unit) for index in range(count)]
    plan = dataclasses.replace(needs.CHECK, budget=budget)
    selection = dict.fromkeys(map(side, IDS), cases)
    schedule = Schedule(machine, selection, plan, clock=lambda: machine.now)
    with mock.patch.object(hardware, "available_memory", return_value=10**10):
        schedule.run()
    rings = list(schedule.rings())
    rings = check_results.blaming_the_code(rings, IDS) if same_stack else rings
    run = runs.Run(runs.CHECK, 0, setup(), {}, tuple(rings))
    found = check_results.verdicts(schedule, [run], IDS, IDS, plan.thresholds)
    return sorted(found, key=lambda one: int(one.params[0])), machine


def hostile(side, index, random, now):
    """Drift of 60% over the run, the luck of each process, and bursts."""
    return (1 + now / 200) * random.lognormvariate(0, 0.04) * (3 if random.random() < 0.05 else 1)


def test_identical_code_on_a_hostile_machine_raises_no_alarm():
    runs = [check(hostile, 20, seed)[0] for seed in range(4)]
    assert sum(any(case.verdict.is_worse for case in run) for run in runs) == 0


def test_a_planted_tenth_is_caught():
    def read(side, index, random, now):
        return random.lognormvariate(0, 0.03) * (1.1 if side and index == 7 else 1)

    runs = [check(read, 20, seed)[0] for seed in range(10)]
    assert sum(run[7].verdict is Verdict.SLOWER for run in runs) >= 9
    assert all(run[7].interval[0] < 1.1 < run[7].interval[1] for run in runs)


def test_only_open_cases_are_sampled_further_and_the_budget_holds():
    found, machine = check(
        lambda side, index, random, _: random.lognormvariate(0, index), 2, budget=50
    )
    assert [case.verdict for case in found] == [Verdict.SAME, Verdict.INCONCLUSIVE]
    assert found[0].pairs <= 8 and found[1].pairs > 20
    assert 50 <= machine.now <= 54
    assert 0.3 < np.mean([ring[0][0] == "a" for ring in machine.rings]) < 0.7
    assert len(set(machine.generations)) > 4


def test_a_slow_call_gets_the_rounds_that_a_verdict_needs_whatever_the_budget():
    def read(side, index, random, now):
        return (3, 4.5)[side] * random.lognormvariate(0, 0.1)

    for seed in range(10):
        (found,), _ = check(read, seed=seed, budget=0.001)
        assert found.verdict is Verdict.SLOWER


def test_the_budget_that_a_noisy_check_asks_for_settles_it():
    def read(side, index, random, now):
        return random.lognormvariate(0, 0.2)

    budgets = [check_results.needed_budget(check(read, 4, n, budget=25)[0], 25) for n in range(4)]
    again = [check(read, 4, seed, budget=budget)[0] for seed, budget in enumerate(budgets)]
    assert sum(not any(case.may_hide_a_slowdown for case in found) for found in again) == 4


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
