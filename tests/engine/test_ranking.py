"""The ring of `kernelwatch advise`, on a simulated machine."""

import pytest
from support.machine import Machine, case, side

from kernelwatch.analysis import cells
from kernelwatch.cli import advise
from kernelwatch.engine import needs
from kernelwatch.engine.passes import Report
from kernelwatch.engine.schedule import Schedule
from kernelwatch.jobs import advice
from kernelwatch.measure.record import Outcome, Reading, time_reading
from kernelwatch.workloads.advice import job


def ring(costs, luck=0.0, seed=0):
    machine = Machine(
        lambda name, _, random, now: costs[name] * random.lognormvariate(0, luck), seed
    )
    selection = {side(name): [case()] for name in costs}
    criterion = needs.RankingCriterion(advice.PLAN)
    schedule = Schedule(
        machine, selection, advice.PLAN, criterion=criterion, clock=lambda: machine.now
    )
    schedule.run()
    return machine, cells.fit_rings(list(schedule.rings()), "seconds")


def alone(time):
    return Report({**dict.fromkeys(job.BACKEND_METRICS, Reading(50.0)), job.TIME: time})


def ranked(costs, **options):
    reports = {name: alone(time_reading([cost] * 8)) for name, cost in costs.items()}
    return advice.ranked_backends(reports, ring(costs, **options)[1], None)


def test_only_the_best_and_what_is_close_to_it_get_further_rounds_and_from_the_same_workers():
    machine, _ = ring({"best": 1, "close": 1.04, "far": 2})
    further = machine.rings[advice.PLAN.fewest :]
    assert further and all({name for name, _ in one} == {"best", "close"} for one in further)
    assert len(machine.rings) <= advice.PLAN.most and set(machine.generations) == {0}


def test_the_judge_decides_what_is_a_tie_and_no_fixed_share():
    _, steady = ranked({"a": 1, "b": 1.08})
    assert (steady.verdict, steady.ties_with_winner) == ("slower", False)
    assert 1 < steady.interval[0] < 1.08 < steady.interval[1]


def test_equal_backends_are_seldom_parted_by_the_luck_of_their_processes():
    runners_up = [ranked({"a": 1, "b": 1}, luck=0.04, seed=seed)[1] for seed in range(100)]
    assert sum(one.ties_with_winner for one in runners_up) >= 97


def test_the_answer_has_intervals_ties_and_those_that_took_no_turns(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")
    costs = {"twin": 1.001, "best": 1, "slow": 2}
    reports = {name: alone(time_reading([cost] * 8)) for name, cost in costs.items()}
    reports["broken"] = alone(Reading(outcome=Outcome.WRONG, reason="37% off"))
    reports["crawling"] = alone(Reading(outcome=Outcome.TIMED_OUT))
    backends = advice.ranked_backends(reports, ring(costs)[1], None)
    assert [one.backend for one in backends] == ["best", "twin", "slow", "crawling", "broken"]
    assert [one.ties_with_winner for one in backends] == [False, True, False, False, False]
    assert (backends[3].seconds, backends[3].samples, backends[3].interval) == (50, 1, None)
    assert backends[2].seconds / backends[0].seconds == pytest.approx(2, rel=1e-3)

    asked = job.Job("", 8, "float32", "cpu", True, False, 1)
    advise.print_advice(advice.Advice("best", None, {}, backends), asked)
    printed = capsys.readouterr().out
    low, high = backends[2].interval
    assert f"2.00 ({low:.2f} to {high:.2f})" in printed
    assert "broken: wrong result: 37% off" in printed
    assert printed.startswith("Use best. ") and "As fast, to within 5%: twin." in printed


def test_asking_a_criterion_changes_nothing():
    machine = Machine(lambda name, *_: {"a": 1, "b": 2}[name])
    plan = needs.RoundPlan()
    schedule = Schedule(machine, {side(name): [case()] for name in "ab"}, plan)
    schedule.run()
    (progress,) = schedule.cases
    progress.sightings.clear()
    criterion = needs.HistoryCriterion(plan, needs.Stored())
    need = criterion.need(progress, progress.targets[0])
    assert need.unconfirmed and not progress.sightings
    assert criterion.need(progress, progress.targets[0]) == need
