import ctypes.util
import os
import subprocess
import sys

import pytest
import torch

from kernelwatch.measure import devices, meters, settings
from kernelwatch.measure.record import Outcome

COUNT = """
import torch
from kernelwatch.measure import allocations
print(allocations.peak_and_held(lambda: torch.ones(12_500_000), 0)[0])
"""


def test_a_preloaded_allocators_pools_are_not_counted():
    if not (library := ctypes.util.find_library("jemalloc")):
        pytest.skip("jemalloc is not installed")
    env = {**os.environ, "LD_PRELOAD": library}
    counted = int(subprocess.check_output([sys.executable, "-c", COUNT], env=env))
    assert counted == pytest.approx(5e7, rel=1e-3)


def test_memory_from_an_unseen_allocator_is_unsupported_and_not_small(monkeypatch):
    pool = torch.empty(5 * 10**7, dtype=torch.uint8)
    monkeypatch.setattr(torch, "empty", lambda size, **_: pool[:size])
    for reading in meters.memory(devices.Cpu(), lambda: torch.empty(10**7)):
        assert (reading.value, reading.outcome) == (None, Outcome.UNSUPPORTED)
        assert "torch has an allocator of its own" in reading.reason


def test_openmps_list_of_threads_is_read(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4,2")
    assert settings.threads() == 4
