"""Which steps, and which environments, a history compares a command over."""

import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.machine import side
from support.traces import trace

from kernelwatch.engine.commands import conditions, extents, readings
from kernelwatch.engine.commands.extents import Extent, Stretch
from kernelwatch.measure.record import Reading
from kernelwatch.results.runs import Ring, StoredSide
from kernelwatch.watcher.messages import WARM_UP, StepKind

HUNDRED = Extent(StepKind.OPTIMIZER, 100)


@given(st.lists(st.floats(1e-3, 10), min_size=WARM_UP + 1, max_size=60))
def test_the_mean_of_a_times_samples_is_that_of_its_steps(seconds):
    reading = readings.step_time(trace(seconds), Stretch(len(seconds), len(seconds)))
    assert statistics.fmean(reading.samples) == pytest.approx(statistics.fmean(seconds[WARM_UP:]))


def test_a_side_that_ends_early_is_compared_over_its_own_steps_and_shortens_no_other():
    late_cost = [1] * 50 + [3] * 70
    base, long, short = side("base", is_baseline=True), side("long"), side("short")
    traces = {long: trace(late_cost), base: trace(late_cost), short: trace([1] * 40, status=0)}
    whole, part = extents.shared_stretches(traces, HUNDRED)
    assert (whole.sides, whole.stretch) == ((long, base), Stretch(100, 100))
    assert part.sides == (base, short)
    times = [readings.step_time(traces[one], part.stretch).value for one in part.sides]
    assert times == pytest.approx([1, 1])


def test_a_stub_or_one_slow_commit_does_not_decide_how_far_all_are_watched():
    traces = [trace([0.01] * 600), trace([1] * 20), trace([0.01] * 3, status=0)]
    assert extents.extent_that_fits(traces, seconds=6) == Extent(StepKind.OPTIMIZER, 600)
    assert extents.extent_that_fits(traces[2:], seconds=6).is_whole_script


def stored(label, extent=HUNDRED, **provenance):
    reading = Reading(details=conditions.details(extent, label), provenance=provenance)
    return Ring("train.track_time", (), "1", "seconds", (StoredSide("a", reading),))


def test_later_runs_keep_to_the_newest_steps():
    rings = [
        stored("", Extent(StepKind.BACKWARD, 30)),
        stored(""),
        stored("", extents.WHOLE_SCRIPT),
    ]
    assert conditions.stored_extent(rings) == HUNDRED


def test_an_environment_keeps_its_label_until_an_imported_package_changes():
    rings = [stored("first", einops="1", subject="a"), stored("second", einops="2", subject="b")]

    def label(**provenance):
        return conditions.environment_label([{"subject": "c", **provenance}], rings)

    assert label(einops="2", newly_imported="1") == "second"
    assert label(einops="1") == "first"
    assert label(einops="3") not in ("first", "second")
