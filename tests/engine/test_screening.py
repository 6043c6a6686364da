"""Screened cases: on a simulated machine, and in real processes that die or are damaged."""

import dataclasses
import itertools
import sys
from pathlib import Path

import pytest
from support.machine import Machine, case, side
from support.results import points_of, setup

from kernelwatch.analysis import judge, steps
from kernelwatch.analysis.rivals import compare_rivals
from kernelwatch.engine import batches, needs, passes
from kernelwatch.engine.baselines import Baselines
from kernelwatch.engine.cases import Case, CaseKind, Side, StackFunction, Target
from kernelwatch.engine.journal import Journal
from kernelwatch.engine.schedule import Schedule
from kernelwatch.measure.record import COUNTED, Outcome, Reading
from kernelwatch.reporting.printouts import summaries
from kernelwatch.results import runs, store
from kernelwatch.results.quantities import Thresholds

PLAN = needs.RoundPlan(screening_rounds=2)
TIME, MEMORY = case(screen=("x",)), case(unit="bytes", metric="peak_memory", screen=("x",))


class Screened(Machine):
    """`fresh` has each side's number. Shared processes give those of `shared`, where it has one."""

    def __init__(self, fresh, shared=None, luck=0.0, seed=0):
        super().__init__(self._read, seed)
        self.fresh, self.shared, self.luck, self.orders = fresh, shared or {}, luck, []

    def _read(self, name, index, random, now):
        order = self.orders[-1]
        number = self.fresh.get(name, 1)
        if order.request.is_shared:
            number = self.shared.get(name, number)
        if not order.targets[0].is_time:
            return Reading(number * 1e6, floor=5e4, method=COUNTED)
        return number * (1 + index) * random.lognormvariate(0, self.luck)

    def _report(self, order, drift, details):
        self.orders.append(order)
        report = super()._report(order, drift, details)
        return dataclasses.replace(report, was_shared=order.request.is_shared)

    def given_fresh_processes(self):
        return {order.side.name for order in self.orders if not order.request.is_shared}


def measured(machine, points, cases=(TIME,), plan=PLAN, journal=None):
    baselines = Baselines(side("base", True), lambda name: None, lambda point: "")
    selection = dict.fromkeys(map(side, points), cases)
    schedule = Schedule(
        machine, selection, plan, baselines=baselines, journal=journal, clock=lambda: machine.now
    )
    schedule.run()
    run = runs.Run(runs.RUN, 0, setup(), {}, tuple(schedule.rings()))
    return runs.decode(runs.encode(run))


class Readings:
    def __init__(self, *stored, of=TIME):
        (self.target,), self.points = of.targets, points_of(*stored)

    def cell(self, name, index=0):
        return self.points[name].cell(self.target.benchmark, (str(index),))

    def compare(self, before, after, thresholds=Thresholds()):  # noqa: B008
        ends = self.cell(before), self.cell(after)
        return judge.compare(*ends, self.target.benchmark, self.target.unit, thresholds)

    def listed(self):
        names = sorted(self.points)
        cells = [self.cell(name) for name in names]
        pairs = steps.judged_pairs(cells, self.target.benchmark, self.target.unit, Thresholds())
        return [
            names[one.before] + names[one.after] for one in pairs if one.judged.verdict.is_change
        ]

    def changed_pairs(self):
        pairs = itertools.combinations(sorted(self.points), 2)
        return ["".join(pair) for pair in pairs if self.compare(*pair).verdict.is_change]


def test_what_has_not_moved_gets_two_rounds_and_rules_out_no_more_than_a_screen_can():
    quiet = Screened({"c": 1.1})
    found = Readings(measured(quiet, "abc"))
    assert len(quiet.rings) == 2 and not quiet.given_fresh_processes()
    assert found.cell("a").is_screened and not found.changed_pairs()
    assert found.compare("b", "c").interval == pytest.approx((1 / 1.3, 1.3))


def test_a_step_is_confirmed_by_its_two_points_in_fresh_processes_of_two_sets_of_workers():
    quiet = Screened({"c": 1.5, "d": 1.5}, shared={"c": 2, "d": 2})
    found = Readings(measured(quiet, "abcd"))
    assert quiet.given_fresh_processes() == {"b", "c"} and len(set(quiet.generations[-3:])) == 2
    assert found.listed() == ["bc"] and found.changed_pairs() == ["ac", "ad", "bc", "bd"]
    assert found.compare("b", "c").ratio == pytest.approx(1.5, rel=1e-3)
    assert found.cell("c").value / found.cell("b").value == pytest.approx(1.5, rel=1e-3)
    assert {order.side.name for order in quiet.orders if order.request.profiles} == {"b", "c"}


def test_what_a_rise_and_a_lesser_fall_leave_is_a_change():
    found = Readings(measured(Screened({"b": 10, "c": 10, "d": 10, "e": 2.5, "f": 2.5}), "abcdef"))
    assert found.listed() == ["ab", "de"]
    assert {"ae", "af"} <= set(found.changed_pairs()) and "ef" not in found.changed_pairs()


def test_a_step_elsewhere_confirms_nothing():
    """The two runs share a point, as the rings of a long history do."""
    cut_short = measured(Screened({"b": 2, "c": 2}), "abc")
    screen = tuple(ring for ring in cut_short.rings if ring.stage is runs.ScreenStage.SCREEN)
    later = measured(Screened({"c": 2, "d": 2}, seed=1), "cdef")
    found = Readings(dataclasses.replace(cut_short, rings=screen), later)
    assert found.compare("a", "b").ratio == pytest.approx(2, rel=1e-3)
    assert found.listed() == ["de"]
    assert found.changed_pairs() == ["be", "bf", "ce", "cf", "de", "df"]
    assert found.compare("f", "b").verdict == "slower"


def test_the_end_of_a_run_says_what_a_screen_can_show():
    found = Readings(measured(Screened({"b": 2}), "abc"))
    for name in "abc":
        (line,) = summaries.run_summary(name, found.points[name].cells())
        assert line.endswith("skipped. 1 timing was screened for changes of 1.3× or more.")


@pytest.mark.parametrize("fresh", [1, 1.28])
@pytest.mark.parametrize("shared", [{"b": 3}, {"b": 2, "c": 2, "d": 2}])
def test_what_fresh_processes_do_not_find_as_large_is_never_a_change(shared, fresh):
    found = Readings(measured(Screened(dict.fromkeys(shared, fresh), shared), "abcd"))
    assert not found.listed() and not found.changed_pairs()
    assert not found.compare("a", "b", Thresholds(risk=1.0)).verdict.is_change


def test_a_run_that_ended_before_its_last_fresh_round_lists_nothing():
    run = measured(Screened({"b": 3}), "ab")
    *screen, confirmation = run.rings
    sides = [dataclasses.replace(one, rounds=one.rounds[:2]) for one in confirmation.sides]
    rings = (*screen, dataclasses.replace(confirmation, sides=tuple(sides)))
    found = Readings(dataclasses.replace(run, rings=rings))
    assert Readings(run).listed() == ["ab"] and not found.listed() and not found.changed_pairs()


def test_amid_noise_steps_are_found_and_nothing_else():
    listed = []
    for seed in range(40):
        noisy = Screened(dict.fromkeys("def", 1.5), luck=0.04, seed=seed)
        listed += Readings(measured(noisy, "abcdef")).listed()
    assert set(listed) == {"cd"} and len(listed) >= 38


def test_a_check_of_a_screened_case_is_as_precise_as_any():
    costs, plan = {"b": 1.1}, dataclasses.replace(needs.CHECK, budget=60)
    checking = Screened(costs, seed=1)
    found = Readings(measured(Screened(costs), "abc"), measured(checking, "ab", plan=plan))
    assert not any(order.request.is_shared for order in checking.orders)
    assert found.compare("a", "b").verdict == "slower" and found.listed() == ["ab"]


@pytest.mark.parametrize(
    ("fresh", "shared", "read_again", "listed"),
    [
        ({}, {}, "", []),
        ({"d": 2}, {}, "cd", ["cd"]),
        ({}, {"a": 2}, "ab", []),
        ({}, {"c": 2, "d": 2}, "bcd", []),
    ],
)
def test_memory_that_differs_is_read_by_fresh_processes(fresh, shared, read_again, listed):
    machine = Screened(fresh, shared)
    found = Readings(measured(machine, "abcd", [MEMORY]), of=MEMORY)
    assert machine.given_fresh_processes() == set(read_again) and found.listed() == listed
    assert [found.cell(name).value for name in "abc"] == [1e6] * 3


def test_rivals_share_the_turns_of_a_screen():
    rivals = [case(index, screen=(str(index),), rivalry=("x",)) for index in range(2)]
    found = Readings(measured(Screened({}), "a", rivals))
    judged = compare_rivals(found.cell("a", 0), found.cell("a", 1), "seconds", Thresholds())
    assert judged.verdict == "slower" and judged.ratio == pytest.approx(2, rel=1e-3)


def test_an_interrupted_screen_goes_on_where_it_stopped(tmp_path):
    whole = Screened({"b": 2})
    measured(whole, "abc")

    class Interrupted(Screened):
        def in_turns(self, orders):
            if len(self.rings) == 4:
                raise KeyboardInterrupt
            return super().in_turns(orders)

    with pytest.raises(KeyboardInterrupt):
        measured(Interrupted({"b": 2}), "abc", journal=Journal(tmp_path / "journal"))
    resumed = Screened({"b": 2}, seed=1)
    run = measured(resumed, "abc", journal=Journal(tmp_path / "journal"))
    assert len(resumed.rings) == len(whole.rings) - 4 and Readings(run).listed() == ["ab", "bc"]


@pytest.mark.parametrize(
    ("new", "measured_too"), [("e", "ed"), ("c", "dcb"), ("db", "edcba"), ("edcba", "edcba")]
)
def test_the_neighbours_of_new_releases_join_them(new, measured_too):
    assert batches.with_neighbours(list(new), ["abcde", "xy"]) == list(measured_too)


def test_a_large_run_is_compressed_and_its_damage_is_named(tmp_path, capsys):
    run = measured(Screened({"b": 2}), "ab")
    run = dataclasses.replace(run, rings=run.rings * 200)
    assert store.add(run, tmp_path) and not store.add(run, tmp_path)
    (path,) = tmp_path.rglob("*.run.gz")
    assert store.evidence(tmp_path, naming=["b"]).runs == [run]
    assert path.stat().st_size < len(runs.to_bytes(run)) / 10
    path.write_bytes(path.read_bytes()[:-100])
    assert store.evidence(tmp_path, naming=["b"]) == ([], False)
    assert path.name in capsys.readouterr().err


CASES = """
import os, time, torch
from kernelwatch.measure import devices, meters
from kernelwatch.measure.record import Reading
from kernelwatch.measure.serving import request

damage = []

class Case:
    metrics = ("peak_memory", "process", "time")

    def __init__(self, name):
        self.name = name

    def measure(self):
        if self.name == "dies" or (self.name == "victim" and damage):
            os.abort()
        if self.name == "hangs if damaged" and damage and not request.current().in_turns:
            time.sleep(600)
        if self.name.startswith("damages"):
            damage.append(1)
        device, call = devices.open_device("cpu"), lambda: torch.empty(250_000 * len(self.name))
        call()
        yield from meters.peak_alone(device, call)
        yield "process", Reading(os.getpid())
        yield from meters.times(device, call)

def load():
    pass
"""


@pytest.mark.parametrize("as_on_a_gpu", [{}, {"needs_cuda": True, "session": ("gpu",)}])
def test_only_a_case_that_fails_in_a_fresh_process_too_is_blamed(
    tmp_path, monkeypatch, as_on_a_gpu
):
    (tmp_path / "cases.py").write_text(CASES)
    monkeypatch.setattr(passes, "_SECONDS_IF_SHARED", 3)
    monkeypatch.setenv("KERNELWATCH_PATIENCE", "0")
    env = {"PYTHONPATH": str(tmp_path), "OMP_NUM_THREADS": "1"}
    units = {"peak_memory": "bytes", "process": "id", "time": "seconds"}
    targets = tuple(Target(f"suite.track_{name}", "1", unit, name) for name, unit in units.items())
    names = ["a", "damages", "victim", "dies", "damages again", "hangs if damaged", "last"]
    load = StackFunction.with_arguments("cases:load")
    cases, sharing = [], {"screen": ("x",), **as_on_a_gpu}
    for name in names:
        make = StackFunction.with_arguments("cases:Case", name)
        cases.append(Case(name, (name,), targets, make, load, CaseKind.BUILT_IN, **sharing))
    point = Side("point", Path(sys.executable), env)
    baseline = dataclasses.replace(point, name="base", is_baseline=True, forked_from=point)
    plan = dataclasses.replace(PLAN, screening_rounds=1, replaces_workers=False)
    with passes.opened() as opened:
        baselines = Baselines(baseline, lambda name: None, lambda point: "")
        schedule = Schedule(opened, {point: cases}, plan, baselines=baselines)
        schedule.run()

    (found,) = points_of(runs.Run(runs.RUN, 0, setup(), {}, tuple(schedule.rings()))).values()
    assert found.cell("suite.track_time", ("dies",)).reading.outcome is Outcome.CRASHED
    assert not found.cell("suite.track_peak_memory", ("hangs if damaged",)).is_screened
    assert found.cell("suite.track_peak_memory", ("last",)).is_screened
    process = {}
    for name in set(names) - {"dies"}:
        assert found.cell("suite.track_time", (name,)).pairing
        peak = found.cell("suite.track_peak_memory", (name,)).value
        assert peak == pytest.approx(1e6 * len(name), rel=0.01)
        process[name] = found.cell("suite.track_process", (name,)).value
    assert process["a"] == process["damages"] != process["victim"]
