"""The rings of `asv run`, on a simulated machine."""

import dataclasses
import itertools
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.machine import Machine, case, side
from support.results import points_of, setup

from kernelwatch.analysis import judge
from kernelwatch.analysis.rivals import compare_rivals
from kernelwatch.engine import batches, needs
from kernelwatch.engine.baselines import Baselines
from kernelwatch.engine.cases import CaseKind
from kernelwatch.engine.passes import Report
from kernelwatch.engine.schedule import Schedule
from kernelwatch.measure import hardware
from kernelwatch.measure.record import HEAP_KEPT, Outcome, Reading, time_reading
from kernelwatch.results import runs
from kernelwatch.results.quantities import Thresholds

BENCHMARK, PRESET = "suite.track_time", needs.RoundPlan()


def machine(costs, luck=0.0, **options):
    """`costs` are seconds by side; one that is missing cannot run the case."""

    def read(name, index, random, now):
        cost = costs.get(name.removesuffix(" as a baseline"), Outcome.UNSUPPORTED)
        if isinstance(cost, Outcome):
            return Reading(outcome=cost, reason="why")
        return cost * (1 + index) * random.lognormvariate(0, luck)

    return Machine(read, **options)


class History:
    def __init__(self):
        self.runs, self.order, self.estimates = [], [], []

    def visit(self, machine, points, configured="base", plan=needs.CHOSEN, cases=None):
        self.order += [name for name in points if name not in self.order]
        rings = {(BENCHMARK, "1", ("0",)): [ring for run in self.runs for ring in run.rings]}
        baselines = Baselines(
            side(configured, True),
            lambda name: side(name, True),
            lambda point: f"{point.name} as a baseline",
        )
        schedule = Schedule(
            machine,
            dict.fromkeys(map(side, points), cases or [case()]),
            plan,
            baselines=baselines,
            stored=needs.Stored([self.order], rings),
            clock=lambda: machine.now,
        )
        schedule.run(lambda *seconds: self.estimates.append(seconds))
        self.runs.append(runs.Run(runs.RUN, len(self.runs), setup(), {}, tuple(schedule.rings())))
        return self

    def cell(self, name, index=0):
        return points_of(*self.runs)[name].cell(BENCHMARK, (str(index),))

    def compare(self, *ends):
        points = points_of(*self.runs)
        cells = (points[name].cell(BENCHMARK, ("0",)) for name in ends)
        return judge.compare(*cells, BENCHMARK, "seconds", Thresholds())


def test_rounds_that_agree_are_few_and_spread_over_workers_and_starting_sides():
    quiet = machine({"a": 3, "base": 2})
    assert History().visit(quiet, "a").cell("a").pairing.ratio == pytest.approx(1.5)
    assert len(quiet.rings) == needs.CHOSEN.fewest and len(set(quiet.generations)) > 1
    assert {ring[0][0] for ring in quiet.rings} == {"a", "base"}


def test_only_rounds_that_disagree_get_more_and_they_end():
    visits = (History().visit(machine({"a": 1, "base": 1}, luck), "a") for luck in (0.05, 0.5))
    few, many = (history.cell("a").pairing.rounds for history in visits)
    assert needs.CHOSEN.fewest < few < many == needs.CHOSEN.most


@pytest.mark.parametrize("plan", [PRESET, needs.CHOSEN])
@pytest.mark.parametrize("visits", [["abc"], ["a", "b", "c"]])
def test_a_fifth_is_told_apart_and_equal_times_are_not(plan, visits):
    for seed in range(15):
        history, costs = History(), {"a": 1, "b": 1, "c": 1.2, "base": 1}
        for at, points in enumerate(visits):
            history.visit(machine(costs, 0.02, seed=3 * seed + at), points, plan=plan)
        assert not history.compare("a", "b").verdict.is_change
        assert history.compare("b", "c").verdict == "slower"


def test_on_a_gpu_8_percent_is_marked_nine_times_of_ten_between_any_two_points():
    def read(name, _, random, now):  # an H100's cost of a series, and scatter of a training step
        card.now -= 0.16
        luck = (1.08 if name == "e" else 1) * random.lognormvariate(0, 0.025)
        return time_reading([luck * random.lognormvariate(0, 0.06) for _ in range(12)])

    verdicts = []
    for seed in range(60):
        card = Machine(read, seed)
        history = History().visit(card, "abcde", plan=PRESET, cases=[case(needs_cuda=True)])
        verdicts += [history.compare(name, "e").verdict for name in "abcd"]
    assert verdicts.count("slower") >= 0.9 * len(verdicts)


@pytest.mark.parametrize(
    ("plan", "needs_cuda", "scatter", "first", "later"),
    [
        (PRESET, False, 0.3, 0.05, 0.05),
        (PRESET, True, 0.3, 0.05, 0.15),
        (needs.CHOSEN, False, 0.3, 0.25, 0.25),
        (needs.CHOSEN, True, 0.02, 0.05, 0.05),
        (needs.CHOSEN, True, 0.3, 0.05, 0.15),
        (dataclasses.replace(needs.CHECK, budget=10), True, 0.3, 0.05, 0.05),
    ],
)
def test_a_gpus_series_is_short_until_its_turns_scatter(plan, needs_cuda, scatter, first, later):
    def read(name, _, random, now):
        return time_reading([random.lognormvariate(0, scatter) for _ in range(12)])

    History().visit(card := Machine(read), "ab", plan=plan, cases=[case(needs_cuda=needs_cuda)])
    assert card.series_seconds == pytest.approx([first] + [later] * (len(card.rings) - 1))


@pytest.mark.parametrize("samples", [[1.0], [0.0] * 12, [-1.0] * 12])
def test_a_first_call_or_a_coarse_timer_makes_no_series_longer(samples):
    card = Machine(lambda *_: time_reading(samples))
    History().visit(card, "ab", plan=PRESET, cases=[case(needs_cuda=True)])
    assert set(card.series_seconds) == {PRESET.series_seconds}


def test_a_step_is_confirmed_by_its_two_points_in_workers_that_did_not_find_it():
    quiet = machine({"a": 1, "b": 1, "c": 2, "d": 2, "base": 1})
    History().visit(quiet, "abcd", plan=PRESET)
    further = quiet.rings[PRESET.fewest :]
    assert further and all({name for name, _ in ring} == {"b", "c"} for ring in further)
    assert min(quiet.generations[PRESET.fewest :]) > max(quiet.generations[: PRESET.fewest])


def test_a_step_across_a_noisy_point_is_confirmed_too():
    def read(name, *_):
        return {"b": 1.1 * 3 ** (len(noisy.rings) % 3 - 1), "c": 1.2}.get(name, 1)

    plan = dataclasses.replace(PRESET, seconds=0)  # no round goes to what is merely open
    history = History().visit(noisy := Machine(read), "abc", plan=plan)
    verdicts = [history.compare(*ends).verdict for ends in ("ab", "bc", "ac")]
    assert verdicts == ["inconclusive", "inconclusive", "slower"]
    assert [{name for name, _ in ring} for ring in noisy.rings[plan.fewest :]] == [{"a", "c"}] * 3


def test_a_drift_is_confirmed_by_the_nearest_two_points_that_show_it():
    quiet = machine({"a": 1, **dict.fromkeys("bcd", 1.03), "e": 1.06, "f": 1.06, "base": 1})
    history = History().visit(quiet, "abcdef", plan=PRESET)
    assert history.compare("a", "e").verdict == "slower"
    assert [{name for name, _ in ring} for ring in quiet.rings[PRESET.fewest :]] == [{"a", "e"}] * 3


@pytest.mark.parametrize("first_rounds", [(0.85, 1, 1.2), (0.9, 1, 1.1), (0.93, 1, 1.07)])
def test_a_step_that_further_rounds_bring_out_is_confirmed_by_other_workers(first_rounds):
    def read(name, *_):
        at = len(late.rings) - 1
        return 1 if name != "b" else first_rounds[at] if 0 <= at < 3 else 1.15

    (late := Machine(read)).prepare = lambda _: setattr(late, "now", late.now + 20)  # imports
    history = History().visit(late, "ab", plan=dataclasses.replace(PRESET, seconds=99))
    assert history.compare("a", "b").verdict == "slower"
    *_, finding, confirming = (list(rounds) for _, rounds in itertools.groupby(late.generations))
    assert finding[0] == late.generations[PRESET.fewest] and len(confirming) == 3


def test_a_step_that_was_the_luck_of_its_workers_does_not_stand():
    def read(name, *_):
        return 2.6 if name == "b" and len(unlucky.rings) <= PRESET.fewest else 1

    history = History().visit(unlucky := Machine(read), "ab", plan=PRESET)
    assert not history.compare("a", "b").verdict.is_change


@pytest.mark.parametrize("outcome", [Outcome.CRASHED, Outcome.OUT_OF_MEMORY, Outcome.WRONG])
def test_a_side_that_fails_leaves_the_ring_and_the_others_go_on(outcome):
    failing = machine({"a": 1, "b": outcome, "c": 2, "base": 1})
    history = History().visit(failing, "abc", plan=PRESET)
    assert history.cell("b").reading.outcome is outcome
    assert history.compare("a", "c").ratio == pytest.approx(2, rel=1e-3)
    assert all(name != "b" for ring in failing.rings for name, _ in ring)


class Tight(Machine):
    """With a kept heap, the side `b` runs out of memory after so many passes. `c` always does."""

    def __init__(self, passes):
        super().__init__(lambda *_: 1)
        self.passes_left, self.failures = passes, 0

    def _report(self, order, drift, details):
        is_kept, name = order.request.keeps_heap, order.side.name
        self.passes_left -= name == "b"
        if name == "c" or (name == "b" and is_kept and self.passes_left < 0):
            self.failures += name == "b"
            return Report({BENCHMARK: Reading(outcome=Outcome.OUT_OF_MEMORY)})
        readings = super()._report(order, drift, details).readings
        method = HEAP_KEPT if is_kept and "series" in details else ""
        return Report({key: dataclasses.replace(r, method=method) for key, r in readings.items()})


@pytest.mark.parametrize(("passes", "failures"), [(0, 1), (2, 2), (99, 0)])
def test_all_sides_give_up_a_kept_heap_that_one_has_outgrown(passes, failures):
    history = History().visit(tight := Tight(passes), "abc", cases=[case(kind=CaseKind.BUILT_IN)])
    judged = history.compare("a", "b")
    assert (judged.verdict, tight.failures) == ("same", failures)
    assert bool(judged.after.reading.method) == (not failures)
    assert history.cell("c").reading.outcome is Outcome.OUT_OF_MEMORY


class Heaps(Machine):
    def __init__(self):
        super().__init__(lambda *_: 1)
        self.grown = set()

    def alone(self, orders):
        sizes, reports = {"a": 10, "b": 9000, "c": 20}, super().alone(orders)
        return [
            dataclasses.replace(report, heap_bytes=sizes[order.side.name])
            for order, report in zip(orders, reports, strict=True)
        ]

    def in_turns(self, orders):
        self.grown |= {(order.side.name, order.heap_bytes) for order in orders}
        return super().in_turns(orders)


@pytest.mark.parametrize(("metric", "size"), [("time", 20), ("first_call_time", 0)])
def test_all_sides_start_with_the_same_heap_and_a_first_call_with_none(metric, size):
    History().visit(heaps := Heaps(), "abc", cases=[case(metric=metric, kind=CaseKind.BUILT_IN)])
    assert heaps.grown == {(name, size) for name in ("a", "b", "c", "base")}


def test_rivals_share_a_ring_if_the_memory_allows():
    rivals = [case(0, rivalry=("x",)), case(1, rivalry=("x",)), case(2, rivalry=("y",))]
    history = History().visit(roomy := machine({"a": 1, "base": 1}), "a", cases=rivals)
    assert {frozenset(index for _, index in ring) for ring in roomy.rings} == {
        frozenset([0, 1]),
        frozenset([2]),
    }
    first, second, other = (history.cell("a", index) for index in range(3))
    assert second.value / first.value == pytest.approx(2, rel=1e-3)
    assert first.pairing.rival_group == second.pairing.rival_group != other.pairing.rival_group

    tight = machine({"a": 1, "base": 1}, bytes=hardware.available_memory() // 5)
    History().visit(tight, "a", cases=rivals)
    assert max(map(len, tight.rings)) == 2


def test_the_estimate_of_what_is_left_is_near_the_truth():
    noisy = machine(dict.fromkeys(["a", "b", "c", "base"], 1), 0.03)
    history = History().visit(noisy, "abc", plan=PRESET, cases=list(map(case, range(20))))
    halfway = (sum(pair) for pair in history.estimates if 0.1 < pair[0] / noisy.now < 0.9)
    assert all(0.6 < total / noisy.now < 1.5 for total in halfway)
    assert history.estimates[-1][1] == 0


def test_a_case_that_compiles_has_an_estimate_from_its_first_side_on():
    def read(*_):
        slow.now += 10 if slow.rings else 60
        return 1

    slow, cases = Machine(read), [case(compiles=True)]
    estimates = History().visit(slow, "abcdef", plan=PRESET, cases=cases).estimates
    assert [spent for spent, _ in estimates[:6]] == [60.25 * sides for sides in range(1, 7)]
    assert all(0.8 < sum(pair) / slow.now < 1.3 for pair in estimates)


def test_a_stall_never_becomes_the_time_that_is_shown():
    costs, history = dict.fromkeys(["a", "b", "base"], 5e-6), History()
    retried = history.visit(machine(costs, busy_rings=3), "a").cell("a")
    assert not retried.pairing.busy and retried.value < 1e-5
    marked = history.visit(machine(costs, busy_rings=99, seed=1), "b").cell("b")
    assert marked.pairing.busy and min(marked.values) > 0.05
    assert marked.value == pytest.approx(retried.value, rel=1e-3)
    assert history.compare("a", "b").verdict == "inconclusive"


def test_a_case_that_the_baseline_cannot_run_keeps_the_first_point_where_it_ran():
    history = History().visit(machine({"a": 2}), "a").visit(machine({"a": 2, "b": 6}, seed=1), "b")
    assert history.compare("a", "b").ratio == pytest.approx(3, rel=1e-3)


def test_a_moved_baseline_takes_turns_with_the_earlier_one_once():
    costs, history = {"a": 1, "b": 1, "c": 1, "base": 1, "moved": 4}, History()
    machines = [machine(costs, seed=seed) for seed in range(3)]
    for one, point, baseline in zip(machines, "abc", ("base", "moved", "moved"), strict=True):
        history.visit(one, point, baseline)
    assert [max(map(len, one.rings)) for one in machines] == [2, 3, 2]
    assert history.compare("a", "c").ratio == pytest.approx(1, rel=1e-3)


def test_times_are_not_compared_across_a_baseline_that_is_gone():
    history = History().visit(machine({"a": 1, "base": 1}), "a")
    history.visit(machine({"b": 1, "moved": 4}), "b", "moved")
    assert history.compare("a", "b").reason == judge.UNCONNECTED


def stacks_in(on_disk, patch):
    """Makes stacks of 6 GB by their folders, which are ready while the set holds them."""

    class Stack(SimpleNamespace):
        release = SimpleNamespace(disk_gb=6, stack_name="")
        ready = property(lambda self: self.folder in on_disk)

    patch.setattr(batches.stacks, "remove", on_disk.remove)
    patch.setattr(batches.stacks, "drop_downloads", lambda: None)
    return lambda folder: Stack(folder=folder)


@given(st.integers(1, 30), st.integers(0, 80))
def test_rings_cover_all_points_overlap_and_fit_the_disk(count, room):
    on_disk = set()

    def free():
        return 7 + room - 6 * len(on_disk)

    rings = []
    with pytest.MonkeyPatch.context() as patch:
        stack = stacks_in(on_disk, patch)
        patch.setattr(hardware, "available_memory", lambda: 32e9)
        for ring in batches.rings_of_points(range(count), stack, None, free):
            on_disk.update(ring)
            rings.append(ring)
            assert free() > 0 and len(ring) <= 6
    assert {point for ring in rings for point in ring} == set(range(count))
    if room >= 6:
        assert all(first[-1] == second[0] for first, second in itertools.pairwise(rings))
    if room >= 30:
        assert min(map(len, rings)) >= min(count, 4)


def test_room_is_made_only_when_needed_and_never_from_a_kept_or_an_earlier_stack(monkeypatch):
    on_disk = {"earlier"}

    planned = list(map(stacks_in(on_disk, monkeypatch), ("kept", "earlier", "a", "b", "c")))
    room = batches.Room(planned, planned[0], lambda: 25 - 6 * len(on_disk))
    for stack in planned:
        room.clear_for([stack])
        on_disk.add(stack.folder)
    assert on_disk == {"kept", "earlier", "b", "c"}


def test_two_clones_that_each_kept_another_point_are_joined_by_the_next_run():
    costs = {"a": 3, "b": 3, "c": 6}
    history, twin = (History().visit(machine(costs, seed=ord(name)), name) for name in "ab")
    history.runs, history.order = history.runs + twin.runs, ["a", "b"]
    assert history.compare("a", "b").verdict == "not comparable"
    history.visit(machine(costs), "c")
    assert [history.compare("a", other).verdict for other in "bc"] == ["same", "slower"]


@pytest.mark.parametrize("outcome", [Outcome.NOT_INSTALLED, Outcome.CRASHED])
@pytest.mark.parametrize("points", ["a", "ab"])
def test_a_case_that_the_baseline_cannot_run_shares_its_rounds_with_its_rivals(outcome, points):
    def read(name, index, *_):
        if name == "base" and index == 1:
            return Reading(outcome=outcome, reason="it has no such function")
        return 1 + index

    cases = [case(0, rivalry=("x",)), case(1, rivalry=("x",))]
    history = History().visit(Machine(read), points, plan=PRESET, cases=cases)
    old, new = history.cell("a", 0), history.cell("a", 1)
    judged = compare_rivals(old, new, "seconds", Thresholds())
    assert judged.verdict == "slower" and judged.interval == pytest.approx((2, 2), rel=0.06)
    assert old.pairing.rival_group == new.pairing.rival_group
    assert new.value / old.value == pytest.approx(2, rel=1e-3)
