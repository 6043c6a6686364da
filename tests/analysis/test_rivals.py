"""Two cases at one point are judged by the turns that they shared, and ranked by that alone."""

import dataclasses
import random
from types import SimpleNamespace

import pytest
from support.results import number, paired, points_of, run_of

from kernelwatch.analysis import derived, rivals
from kernelwatch.measure.record import Reading
from kernelwatch.results.points import plain
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.runs import StoredSide
from kernelwatch.site.pages import winners

TIME = "spmm.Spmm.track_time"


def together(results, mark=1, graph="g", unit="seconds", busy=False):
    """A run in which these backends took turns with each other; with no mark, each ran alone."""
    run = run_of({(TIME, (graph, name)): one for name, one in results.items()}, unit=unit)
    rival_group = (mark, len(results)) if mark else None
    rings = (dataclasses.replace(ring, rival_group=rival_group, busy=busy) for ring in run.rings)
    return dataclasses.replace(run, rings=tuple(rings))


def point_from(*stored):
    (point,) = points_of(*stored).values()
    return point


def judged(*stored, graphs="g", unit="seconds", **thresholds):
    point = point_from(*stored)
    first, second = ([point.cell(TIME, (graph, name)) for graph in graphs] for name in "ab")
    return rivals.compare_rivals_overall(first, second, unit, Thresholds(**thresholds))


@pytest.mark.parametrize(
    ("seconds", "verdict"), [(1.08, "slower"), (0.9, "faster"), (1.03, "inconclusive")]
)
def test_rivals_that_took_turns_get_the_judges_verdicts(seconds, verdict):
    found = judged(together({"a": paired(1), "b": paired(seconds)}))
    assert (found.verdict, found.ratio) == (verdict, pytest.approx(seconds))


@pytest.mark.parametrize("marks", [(1, 2), (1, None), (None, None)])
def test_times_that_shared_no_turns_have_no_verdict_however_far_apart(marks):
    found = judged(together({"a": paired(1)}, marks[0]), together({"b": paired(50)}, marks[1]))
    assert (found.verdict, found.ratio) == ("not comparable", None)


def test_only_the_shared_turns_count_and_a_resumed_run_counts_once():
    shared = together({"a": paired(1), "b": paired(2)})
    on_a_slow_day = together({"b": paired(9, rounds=30)}, None)
    resumed = dataclasses.replace(shared, finished=shared.finished + 1)
    assert judged(shared, on_a_slow_day) == judged(shared, resumed) == judged(shared)


def test_more_rings_narrow_the_interval_and_a_busy_one_widens_it():
    def ring(mark, **options):
        return together({"a": paired(1), "b": paired(1)}, mark, **options)

    many, one, busy = judged(*map(ring, (1, 2, 3))), judged(ring(1)), judged(ring(1, busy=True))
    assert many.verdict == "same" and many.interval[1] < one.interval[1] < busy.interval[1]


@pytest.mark.parametrize("graphs", ["g", "ghi"])
def test_intervals_cover_as_often_as_they_say_on_a_drifting_machine(graphs):
    draw = random.Random(len(graphs))

    def ring(graph):
        drift = [[draw.uniform(1, 2) for _ in range(8)] for _ in range(3)]

        def side(id):
            lucks = [draw.lognormvariate(0, 0.014) for _ in drift]
            rounds = zip(lucks, drift, strict=True)
            return StoredSide(id, Reading(), tuple(tuple(k * t for t in ts) for k, ts in rounds))

        def sides(id):
            return dataclasses.replace(side("base"), fingerprint="f"), side(id)

        return together({"a": sides, "b": sides}, ord(graph), graph)

    intervals = [judged(*map(ring, graphs), graphs=graphs, risk=0.2).interval for _ in range(200)]
    assert 0.1 < sum(not low < 1 < high for low, high in intervals) / 200 < 0.3


def test_several_inputs_give_the_geometric_mean_if_each_was_shared():
    first = together({"a": paired(1), "b": paired(8)})
    second = {"a": paired(2), "b": paired(1)}
    assert judged(first, together(second, 2, "h"), graphs="gh").ratio == pytest.approx(2)
    assert judged(first, together(second, None, "h"), graphs="gh").verdict == "not comparable"


@pytest.mark.parametrize(("size", "verdict"), [(1.09e8, "same"), (1.11e8, "slower")])
def test_memory_needs_no_turns(size, verdict):
    run = together({"a": number(1e8), "b": number(size)}, None, unit="bytes")
    assert judged(run, unit="bytes").verdict == verdict


def times(**seconds):
    return {name: paired(value) for name, value in seconds.items()}


def test_an_operators_implementations_are_ranked_by_the_judge():
    point = point_from(together(times(c=1.08, b=1.02, a=1)), together(times(d=3), 2))
    found = derived.implementations(point, {TIME: {"param_names": ["graph", "implementation"]}})
    assert [(one.name, one.verdict) for one in found] == [
        ("a", None),
        ("b", "inconclusive"),
        ("c", "slower"),
        ("d", "not comparable"),
    ]


def winner(*stored, wrong=None):
    cells = {plain(params): cell for _, params, cell in point_from(*stored).cells()}
    entry = winners.winner(SimpleNamespace(cells=lambda _: cells), TIME, [("g",)], wrong or {})
    return entry.text, entry.aside


def test_a_winner_shares_first_place_only_with_those_that_the_judge_cannot_part_from_it():
    assert winner(together(times(a=1, b=1.08, c=2))) == ("a", "next is b, at 1.08×; then c")
    assert winner(together(times(a=1, b=1.03, c=2))) == (
        "a and b",
        "too close to call for the noise, at up to 1.03×; next is c, at 2×",
    )
    assert winner(together(times(a=1, b=1, c=1, d=1, e=1, f=3)))[0] == "any but f"


def test_a_winner_claims_nothing_over_those_that_it_never_met():
    assert winner(together(times(a=1, c=2)), together(times(b=1.5), 2)) == (
        "a",
        "not timed side by side, so without a verdict: b, at 1.5×; next is c, at 2×",
    )
    assert winner(together(times(a=1, b=2, c=3), None))[0] == "no verdict"


def test_a_backend_that_is_wrong_elsewhere_cannot_win():
    wrong = dict.fromkeys("ac", "wrong on h")
    assert winner(together(times(a=1, b=2, c=3, d=8)), wrong=wrong) == (
        "b",
        "2× better here, but wrong on h: a; next is c (wrong on h), at 1.5×; then d",
    )
