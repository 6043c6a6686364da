"""What is paid once counts as start-up, and what comes again counts in the step."""

import itertools

import pytest

from kernelwatch.analysis.tuning import effects
from kernelwatch.analysis.tuning.records import TriedSet, TuningEffect
from kernelwatch.analysis.tuning.timed_rounds import TimedRound
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.traces import MemoryMark, Round, Trace
from kernelwatch.watcher.messages import StepKind


def trace(step, pauses):
    seconds = [step + pauses.get(number, 0) for number in range(1, 61)]
    return Trace(
        StepKind.OPTIMIZER,
        60,
        list(range(61)),
        [0.0, *itertools.accumulate(seconds)],
        memory=[MemoryMark(60, 10**8, 0, 0)],
    )


def tried(pauses, *, is_cold):
    one = Round(trace(0.04, {}), trace(0.01, pauses), is_start_timed=False)
    nothing = TriedSet(["a"], ["a"], TuningEffect.UNCONFIRMED, 1)
    return effects.with_effect(nothing, [TimedRound(one, 20, is_cold)], Thresholds())


@pytest.mark.parametrize(
    ("pauses", "is_cold", "speedup", "start_up"),
    [
        ({1: 5, 12: 1}, False, 4, 6),
        ({1: 5, 33: 3}, True, 4, 8),
        ({33: 0.4}, False, 2, 0),
        (dict.fromkeys(range(5, 61, 5), 0.05), True, 2, 0),
    ],
)
def test_only_a_first_rounds_few_stalls_are_taken_for_compiling(pauses, is_cold, speedup, start_up):
    found = tried(pauses, is_cold=is_cold)
    assert found.speedup == pytest.approx(speedup)
    assert found.start_up == pytest.approx(start_up, abs=1e-6)
    assert found.pays_after == pytest.approx(start_up / (0.04 - found.seconds), abs=1.1)


def test_a_start_up_counts_against_a_run_of_known_length():
    found = tried({1: 31.5}, is_cold=False)
    assert effects.speedup_of_run(found, None) == pytest.approx(4)
    assert effects.speedup_of_run(found, 1000) == pytest.approx(1)
    assert effects.speedup_of_run(found, 100) < 0.2
