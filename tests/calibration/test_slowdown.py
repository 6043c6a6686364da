import itertools
import time
from types import SimpleNamespace

import pytest
import torch

from kernelwatch.calibration import slowdown


@pytest.mark.parametrize("is_cuda", [False, True])
@pytest.mark.parametrize(("trains", "expected"), [(False, 1080), (True, 1000)])
def test_a_planted_slowdown_has_its_size_and_spares_training(
    monkeypatch, is_cuda, trains, expected
):
    ticks = itertools.count()

    def work(length):
        return lambda *_: list(itertools.islice(ticks, length))

    names = {"spmm": work(100 if is_cuda else 1000)}
    with monkeypatch.context() as patch, torch.set_grad_enabled(trains):
        patch.setattr(time, "perf_counter", ticks.__next__)
        patch.setattr(torch.cuda, "synchronize", work(900 * is_cuda))
        exec(slowdown.source(0) + slowdown.resized(8), names)
        names["spmm"](None, None, SimpleNamespace(is_cuda=is_cuda))
        torch.cuda.synchronize()
    assert next(ticks) == pytest.approx(expected, abs=5)
