"""Page faults are counted, so nothing here depends on a clock."""

import subprocess
import sys

import pytest
from support import cases, fresh

from kernelwatch.measure import heap, settings
from kernelwatch.measure.record import Outcome

# In a new process, whose heap has not settled.
FAULTS = """
import resource, torch
from kernelwatch.measure import heap
heap._MOST_SECONDS = heap._REST_SECONDS = 100
heap.fix_thresholds()
heap.shuffle()
x, index = torch.ones(10_000, 64), torch.arange(100_000) % 10_000
def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    x.index_select(0, index)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
heap.settle(faults)
print(sorted(faults() for _ in range(5))[2])
"""


def test_a_timed_call_of_25_mb_touches_no_fresh_pages():
    assert int(subprocess.check_output([sys.executable, "-c", FAULTS])) < 100  # of 6,250


@pytest.mark.parametrize(
    ("seconds", "growing_calls", "calls"),
    [(1e-4, 0, 7), (1e-4, 5, 12), (1e-4, 100, 24), (0.04, 0, 1), (0.04, 100, 3), (2, 100, 1)],
)
def test_the_warm_up_ends_once_the_heap_rests_or_at_its_limits(
    monkeypatch, seconds, growing_calls, calls
):
    made = []
    monkeypatch.setattr(heap._libc, "sbrk", lambda _: min(len(made), growing_calls))
    monkeypatch.setattr(heap.time, "perf_counter", lambda: sum(made))
    assert heap.settle(lambda: made.append(seconds) or seconds) == seconds
    assert len(made) == calls


@pytest.mark.parametrize(
    ("grows_in", "kept"), [((), [1, 2]), ((2, 3), [1, 4]), (range(99), [9, 10])]
)
def test_a_sample_that_grew_a_kept_heap_is_repeated_but_not_for_ever(monkeypatch, grows_in, kept):
    made = []
    monkeypatch.setattr(heap._libc, "sbrk", lambda _: 2**20 * sum(n in grows_in for n in made))
    sample = heap.without_growth(lambda: made.append(len(made) + 1) or len(made))
    assert [sample(), sample()] == kept


@pytest.mark.parametrize("flags", [(), (settings.KEEP_HEAP,)])
def test_a_kept_heap_can_outgrow_a_limit_that_the_case_fits(flags):
    case = cases.Misbehaving("fragment")
    found = fresh.measure(case, *flags, KERNELWATCH_MEMORY_GB="1.3")["after"]
    assert (found.outcome is Outcome.OUT_OF_MEMORY) == bool(flags)
