"""The judge of a command's rounds, on made-up ones."""

import random

import pytest
from support.traces import pair, trace

from kernelwatch.analysis.commands import ends, memory, times
from kernelwatch.analysis.commands.ends import FailureKind
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.verdicts import Verdict
from kernelwatch.watcher.messages import Observation, Precision, StepKind, Subject, TensorSummary

USUAL = Thresholds()


def rounds(lengths, later=lambda step: 1, *, seed=0, validations=(), earlier=lambda step: 1):
    """Each process has its own luck, and each step its own noise."""
    draw = random.Random(seed)

    def side(length, factor):
        luck = draw.lognormvariate(0, 0.015)
        steps = [0.01 * luck * factor(n) * draw.lognormvariate(0, 0.1) for n in range(length)]
        return trace(steps, validations=validations)

    return [pair(side(length, earlier), side(length, later)) for length in lengths]


def test_identical_sides_are_not_called_changed():
    found = [times.step_time(rounds([100, 100, 900], seed=seed), USUAL) for seed in range(150)]
    assert not any(one.verdict.is_change for one in found)
    assert max(one.interval[1] for one in found) < 1.25


def test_a_planted_fifth_is_found_and_its_interval_holds_it():
    for seed in range(20):
        found = times.step_time(rounds([100, 100, 900], lambda _: 1.2, seed=seed), USUAL)
        assert found.verdict is Verdict.SLOWER and found.interval[0] < 1.2 < found.interval[1]


@pytest.mark.parametrize(("lengths", "factor"), [([500], 3), ([100, 500], 1.3)])
def test_a_change_counts_only_once_fresh_processes_have_shown_it(lengths, factor):
    found = times.step_time(rounds(lengths, lambda _: factor), USUAL)
    assert found.verdict is Verdict.INCONCLUSIVE and found.in_doubt_until


def test_a_cost_in_half_of_the_blocks_is_no_noise_if_each_round_has_it():
    found = times.step_time(rounds([202, 202], lambda n: 60 if n % 40 == 10 else 1), USUAL)
    assert found.verdict is Verdict.SLOWER and found.ratio == pytest.approx(2.5, rel=0.1)


def test_a_change_stands_where_a_later_pause_on_both_sides_dilutes_it():
    def pausing(factor):
        return lambda step: 900 if step == 200 else factor

    found = times.step_time(rounds([100, 100, 300], pausing(1.4), earlier=pausing(1)), USUAL)
    assert found.verdict is Verdict.SLOWER and found.ratio < 1.3


def test_what_only_the_longest_round_has_seen_is_repeated_and_passes_no_gate():
    def late(step):
        return 500 if step == 300 else 1

    found = times.step_time(rounds([100, 100, 400], late), USUAL)
    assert (found.verdict, found.in_doubt_until) == (Verdict.INCONCLUSIVE, 400)
    assert found.interval[1] > 2
    assert times.step_time(rounds([100, 400, 400], late), USUAL).verdict is Verdict.SLOWER


def test_two_slow_validations_confirm_each_other():
    def validating(size):
        return lambda step: size if step in (300, 600) else 1

    made = rounds([100, 700], validating(600), earlier=validating(20), validations=(300, 600))
    found = times.step_time(made, USUAL)
    assert found.verdict is Verdict.SLOWER and found.interval[0] < 2.57 < found.interval[1]


def test_a_time_that_grows_is_slower_before_its_mean_shows_it():
    def growing():
        return pair(trace([0.03] * 100), trace([0.03 * (1 + n / 1250) for n in range(100)]))

    found = times.step_time([growing(), growing()], USUAL)
    assert found.ratio < 1.05
    assert (found.verdict, found.note) == (Verdict.SLOWER, "grows by 0.08% with each repeat")


@pytest.mark.parametrize(
    ("seconds", "timed", "verdict"),
    [(9, True, "slower"), (9, False, "inconclusive"), (4, True, "same")],
)
def test_a_start_up_must_be_timed_alone_and_matter(seconds, timed, verdict):
    made = [
        pair(trace([3, 0, 1, 1]), trace([seconds, 0, 1, 1]), is_start_timed=timed) for _ in "abc"
    ]
    assert times.start_up_time(made, USUAL).verdict == verdict


def test_a_moderate_rise_of_the_peak_must_repeat_itself():
    def with_peak(size):
        return pair(trace([1] * 20), trace([1] * 20, peak=lambda step: size if step > 9 else 3e8))

    assert memory.host_peak([with_peak(4e8)], USUAL).in_doubt_until == 10
    assert memory.host_peak([with_peak(4e8), with_peak(3e8)], USUAL).verdict is Verdict.SAME
    assert memory.host_peak([with_peak(4e8)] * 3, USUAL).verdict is Verdict.SLOWER
    assert memory.host_peak([with_peak(9e8)], USUAL).note == "600 MB more, by step 10"


@pytest.mark.parametrize(
    ("in_use", "leak"),
    [
        (lambda step: 1e6 * step, 1e6),
        (lambda step: 1e6 * (step % 7), 0),  # garbage that waits for its collection
        (lambda step: 1e6 * min(step, 30), 0),  # a cache that fills
    ],
)
def test_a_leak_grows_all_the_way(in_use, leak):
    found = memory.leak([pair(trace([1] * 100), trace([1] * 100, in_use=in_use))], USUAL)
    assert found.after == pytest.approx(leak) and found.verdict.is_worse == bool(leak)


def ended(steps, status=0, loss=1.0):
    made = trace([1] * steps, status=status)
    made.validations = [steps]
    summary = TensorSummary((), 0, (loss,))
    seen = Observation(Subject.LOSS, "", StepKind.OPTIMIZER, 1, summary, Precision.FLOAT32, 0)
    made.observations = {(0, 0): [seen]}
    return made


@pytest.mark.parametrize(
    ("before", "after", "fault"),
    [
        (ended(50), ended(50), None),
        (ended(50), ended(50, 1), FailureKind.LATER_FAILS),
        (ended(50, 1), ended(50, -11), FailureKind.LATER_FAILS),
        (ended(50, 1), ended(50), FailureKind.EARLIER_FAILS),
        (ended(50, 1), ended(50, 1), FailureKind.BOTH_FAIL),
        (ended(50), ended(30), FailureKind.LATER_ENDS_EARLY),
        (ended(50), ended(30, loss=1.0000001), None),  # early stopping, which rounding has moved
        (ended(30), ended(50), None),
    ],
)
def test_ends(before, after, fault):
    found = ends.first_fault([pair(before, after)])
    assert (found and found.fault) == fault


def test_an_end_that_varies_by_itself_is_no_fault():
    assert not ends.first_fault([pair(ended(50), ended(45))]).is_sure
    assert not ends.first_fault([pair(ended(50), ended(45)), pair(ended(50), ended(47))])
