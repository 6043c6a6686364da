import itertools
import time
from types import SimpleNamespace

import pytest
import torch

from calibration import slowdown
from kernelwatch.results.points import case_name


@pytest.mark.parametrize(
    ("device", "metric", "expected"),
    [
        ("cpu", "forward", 1080),
        ("cpu", "forward_backward", 1000),
        ("cuda", "forward", 1080),
        ("cuda", "forward_backward", 1080),
    ],
)
def test_a_planted_slowdown_has_its_size_in_the_times_that_count_as_slowed(
    monkeypatch, device, metric, expected
):
    ticks, is_cuda = itertools.count(), device == "cuda"

    def work(length):
        return lambda *_: list(itertools.islice(ticks, length))

    names = {"spmm": work(100 if is_cuda else 1000)}
    with monkeypatch.context() as patch, torch.set_grad_enabled(metric != "forward"):
        patch.setattr(time, "perf_counter", ticks.__next__)
        patch.setattr(torch.cuda, "synchronize", work(600 * is_cuda))
        exec(slowdown.source(0) + slowdown.resized(8), names)
        torch.cuda.synchronize()
        start = next(ticks)
        work(300 * is_cuda)()  # the caller's own
        names["spmm"](None, None, SimpleNamespace(is_cuda=is_cuda))
        torch.cuda.synchronize()
    assert next(ticks) - start == pytest.approx(expected, abs=8)
    name = case_name(f"spmm.Spmm.track_{metric}_time", (repr(device), "'graph'", "'tunedops'"))
    assert bool(slowdown.VICTIMS.search(name)) == (expected > 1000)
