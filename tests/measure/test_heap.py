"""Page faults are counted, so nothing here depends on a clock."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest
from support import cases, fresh

from kernelwatch.measure import heap
from kernelwatch.measure.record import Outcome
from kernelwatch.measure.serving.request import Request

# Each fork has a heap that has not settled, in a layout of its own. The clock stands still.
FAULTS = """
import os, random, resource, types, torch
from kernelwatch.measure import heap
heap.time = types.SimpleNamespace(perf_counter=lambda: 0)
heap.fix_thresholds()
def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    x.index_select(0, index)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
for seed in range(12):
    if os.fork():
        os.wait()
        continue
    heap.random = types.SimpleNamespace(Random=lambda: random.Random(seed))
    heap.shuffle()
    x, index = torch.ones(10_000, 64), torch.arange(100_000) % 10_000
    grown = []
    heap.settle(lambda: grown.append(faults() > 10) or 0)
    print(sum(grown), sum(faults() > 10 for _ in range(3)), flush=True)
    os._exit(0)
"""


def test_a_call_of_25_mb_soon_touches_no_fresh_pages():
    printed = subprocess.check_output([sys.executable, "-c", FAULTS], text=True)
    warming_up, timed = np.loadtxt(printed.splitlines()).T  # calls that met fresh pages
    assert len(timed) == 12 and warming_up.min() >= 1
    assert np.median(warming_up) <= 4
    assert timed.sum() <= 1  # of 36; hashes and addresses move the layouts, and take no seed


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


@pytest.mark.parametrize("keeps_heap", [False, True])
def test_a_kept_heap_can_outgrow_a_limit_that_the_case_fits(keeps_heap):
    case = cases.Misbehaving("fragment")
    found = fresh.measure(case, Request(keeps_heap=keeps_heap), KERNELWATCH_MEMORY_GB="1.3")[
        "after"
    ]
    assert (found.outcome is Outcome.OUT_OF_MEMORY) == keeps_heap


def test_a_round_starts_with_the_pages_that_its_check_has_used():
    order = fresh.order(cases.FreshPages(), request=Request(keeps_heap=True))
    (check,) = fresh.opened().alone([order])
    assert check.heap_bytes == pytest.approx(100e6, rel=0.25)
    (grown,) = fresh.opened().in_turns([dataclasses.replace(order, heap_bytes=check.heap_bytes)])
    assert grown.readings["faults"].value < 2000  # of 24,400
