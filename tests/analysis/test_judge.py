"""The one comparison, on rings whose truth is known."""

import itertools
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support.results import BENCHMARK, checked, gap, number, paired, points_of, run_of

from kernelwatch.analysis import cells, judge, ratios
from kernelwatch.analysis.fits import network
from kernelwatch.analysis.fits.network import Edge
from kernelwatch.analysis.ratios import Estimate
from kernelwatch.measure.record import LONG_RUN, Reading
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.runs import Ring, StoredSide


def compare(*stored, ends="ab", unit="seconds", **thresholds):
    points = points_of(*stored)
    cells = (points[end].cell(BENCHMARK, ("a",)) for end in ends)
    return judge.compare(*cells, BENCHMARK, unit, Thresholds(**thresholds))


def at(id, result, unit="seconds"):
    return run_of({"a": result}, id, unit=unit)


@pytest.mark.parametrize(
    ("before", "after", "unit", "verdict"),
    [
        (paired(1), paired(1.2), "seconds", "slower"),
        (paired(1), paired(0.8), "seconds", "faster"),
        (paired(1, rounds=9), paired(1.01, rounds=9), "seconds", "same"),
        (paired(1, rounds=2), paired(1.04, rounds=2), "seconds", "inconclusive"),
        (paired(1, rounds=1), paired(1.5, rounds=1), "seconds", "inconclusive"),
        (paired(1), paired(3, fingerprint="b"), "seconds", "not comparable"),
        (paired(1), number(3), "seconds", "not comparable"),
        (number(1), number(30), "seconds", "not comparable"),
        (number(1), gap("crashed"), "seconds", "broken"),
        (gap("unsupported"), paired(1), "seconds", "fixed"),
        (paired(1), gap("not installed"), "seconds", "not comparable"),
        (number(1e8), number(1.11e8), "bytes", "slower"),
        (number(1e8), number(1.09e8), "bytes", "same"),
    ],
)
def test_verdicts(before, after, unit, verdict):
    assert compare(at("a", before, unit), at("b", after, unit), unit=unit).verdict == verdict


def test_a_threshold_changes_the_verdict_and_not_the_figure():
    stored = (at("a", paired(1)), at("b", paired(1.2)))
    usual, lax = compare(*stored), compare(*stored, time=0.5)
    assert lax.verdict == "same" and lax.ratio == usual.ratio == pytest.approx(1.2)


def test_a_ring_with_both_baselines_connects_their_points():
    stored = [at("a", paired(1)), at("b", paired(3, 4e-3, fingerprint="b"))]
    stored += [at("c", lambda id: (paired(0)(id)[0], *paired(2, 4e-3, "b")(id)))]
    assert compare(*stored).ratio == pytest.approx(3)


def test_a_check_narrows_the_interval_and_connects_unpaired_points():
    stored = [at("a", paired(1)), at("b", paired(1.2))]
    check = checked({"a": 1, "b": 1.2})
    assert compare(*stored, check).reach < min(compare(*stored).reach, compare(check).reach)
    assert compare(at("a", number(5)), at("b", number(4)), check).verdict == "slower"


@pytest.mark.parametrize(("found", "verdict"), [(1.0, "same"), (1.5, "slower")])
def test_many_rounds_outweigh_a_few_that_were_all_unlucky(found, verdict):
    stored = [at("a", paired(1, rounds=3)), at("b", paired(2.6, rounds=3))]
    judged = compare(*stored, checked({"a": 1, "b": found}, rounds=32))
    assert (judged.verdict, judged.ratio) == (verdict, pytest.approx(found, rel=0.01))


def test_other_threads_are_another_measurement_and_lose_nothing():
    stored = [at(id, paired(time, threads="2")) for id, time in zip("abc", (1, 2, 4), strict=True)]
    stored += [at(id, paired(9, fingerprint="one", threads="1")) for id in "ab"]
    assert compare(*stored).ratio == pytest.approx(1)
    assert compare(*stored, ends="ac").ratio == pytest.approx(4)


@pytest.mark.parametrize("sides", [2, 5])
@pytest.mark.parametrize("rounds", [3, 12])
def test_intervals_cover_as_often_as_they_say(sides, rounds):
    draw, times = random.Random(rounds), dict.fromkeys("abcde"[:sides], 1)
    trials = (checked(times, rounds=rounds, scatter=0.015, draw=draw) for _ in range(400))
    misses = [not low < 1 < high for low, high in (compare(t, risk=0.1).interval for t in trials)]
    assert 0.04 < np.mean(misses) < 0.16


@pytest.mark.parametrize("turns", [2, 4, 8])
def test_a_noisy_ring_of_three_short_rounds_is_not_sure_of_itself(turns):
    draw = random.Random(turns)

    def ring():
        def side(name):
            rounds = [[draw.lognormvariate(0, 0.12) for _ in range(turns)] for _ in range(3)]
            return StoredSide(name, Reading(1.0), tuple(map(tuple, rounds)))

        return Ring(BENCHMARK, (), "1", "seconds", tuple(map(side, "abcdef")))

    fits = (cells.fit_rings([ring()], "seconds") for _ in range(300))
    pairs = (pair for fit in fits for pair in itertools.combinations(fit.values(), 2))
    judged = [judge.compare(*pair, BENCHMARK, "seconds", Thresholds()) for pair in pairs]
    assert sum(one.verdict.is_change for one in judged) <= 0.002 * len(judged)


@given(st.integers(2, 9), st.integers(0, 12), st.randoms(use_true_random=True))
def test_the_fit_is_that_of_least_squares(count, more, draw):
    ends = [(draw.randrange(node), node) for node in range(1, count)]
    ends += [tuple(draw.sample(range(count), 2)) for _ in range(more)]
    truth = [draw.uniform(-2, 2) for _ in range(count)]
    edges = [
        Edge(a, b, Estimate(truth[b] - truth[a] + draw.uniform(-0.01, 0.01), v, 1e6, 3))
        for a, b in ends
        for v in [draw.uniform(0.01, 0.1)]
    ]
    design = np.array([np.eye(count)[e.after] - np.eye(count)[e.before] for e in edges])
    weighted = design.T * [network.edge_weight(edge.estimate.variance, 1e6) for edge in edges]
    covariance = np.linalg.pinv(weighted @ design, hermitian=True, rcond=1e-10)
    logs = covariance @ weighted @ [edge.estimate.log for edge in edges]
    fit = network.Network(edges)
    for a, b in itertools.permutations(range(count), 2):
        variance = covariance[a, a] + covariance[b, b] - 2 * covariance[a, b]
        expected = Estimate(logs[b] - logs[a], variance, 1e6, 0).interval(0.05)
        assert fit.ratio(a, b, 0.05) == pytest.approx(expected)


@given(
    freedom=st.integers(1, 6),
    scatter=st.floats(0.001, 0.3),
    ends=st.sampled_from([("ab",), ("ac", "cb")]),
)
def test_a_ratio_of_few_rounds_does_not_spoil_the_interval_of_many(freedom, scatter, ends):
    many = Edge("a", "b", Estimate(0, 0.07**2, 11, 9), busy=True)
    few = [Edge(*pair, Estimate(0, scatter**2, freedom, 1)) for pair in ends]
    alone, both = (network.Network(e).ratio("a", "b", 0.001) for e in ([many], [many, *few]))
    assert np.log(both[2]) < 1.1 * np.log(alone[2])


def test_one_quiet_round_among_busy_ones_does_not_hide_a_slowdown():
    def ring(slowdowns, busy):
        rounds = [[(1.0,) * 8 for _ in slowdowns], [(float(ratio),) * 8 for ratio in slowdowns]]
        sides = (
            StoredSide(id, Reading(), tuple(own)) for id, own in zip("ab", rounds, strict=True)
        )
        return Ring(BENCHMARK, (), "1", "seconds", tuple(sides), busy=busy)

    found = cells.fit_rings([ring([39], False), ring(range(35, 44), True)], "seconds")
    judged = judge.compare(found["a"], found["b"], BENCHMARK, "seconds", Thresholds())
    assert judged.verdict == "slower" and 25 < judged.interval[0] < 39


def test_students_quantile():
    for freedom, risk in itertools.product([*range(1, 12), 60, 200], (0.5, 0.01, 1e-5)):
        assert ratios.student(freedom, risk) == pytest.approx(stats.t.isf(risk / 2, freedom))


def test_a_sample_of_zero_from_a_coarse_timer_is_passed_over():
    assert np.exp(ratios.round_log_ratio((0, 1, 1, 1), (2, 0, 2, 2))[0]) == pytest.approx(2)


def long_run(id, growth):
    def rounds(at):
        return tuple(0.03 * (1 + 1e-4 * at) * (1 + growth * 10 * turn) for turn in range(10))

    reading = Reading(number=10, method=LONG_RUN)
    return StoredSide(id, reading, tuple(map(rounds, range(6))))


def test_a_call_that_gets_slower_with_each_repeat_is_slower_whatever_its_mean():
    sides = (long_run("steady", 0), long_run("growing", 0.001), long_run("warming up", -0.001))
    found = cells.fit_rings([Ring("time_it", (), "1", "seconds", sides)], "seconds")
    grows, after_warming = (
        judge.compare(found[old], found[new], "time_it", "seconds", Thresholds())
        for old, new in (("steady", "growing"), ("warming up", "steady"))
    )
    assert (grows.verdict, grows.reason) == ("slower", "grows by 0.1% a call")
    assert grows.ratio < 1.05 and not after_warming.reason


@pytest.mark.parametrize(("calls", "verdict"), [(5, "slower"), (10, "not comparable")])
def test_resident_memory_is_compared_only_over_as_many_calls(calls, verdict):
    def held(value, count):
        return lambda id: (StoredSide(id, Reading(calls=count), ((value,),)),)

    stored = at("a", held(1e8, 5), "bytes"), at("b", held(2e8, calls), "bytes")
    assert compare(*stored, unit="bytes").verdict == verdict
