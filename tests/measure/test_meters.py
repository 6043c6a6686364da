import subprocess
import sys

import numpy as np
import pytest
from support import fresh
from support.cases import Allocating, OnGpu

from kernelwatch.measure import allocations, meters, settings
from kernelwatch.measure.devices import Cpu
from kernelwatch.measure.record import Outcome


@pytest.mark.parametrize("size", [100_000, 1_000_000, 200_000_000])
def test_known_allocations_are_counted_within_2_percent(device, size):
    readings = fresh.measure(Allocating(device, size))
    for name in ("temporary", "in_turn", "numpy")[: 3 if device == "cpu" else 2]:
        assert readings[name].value == pytest.approx(size, rel=0.02)
    assert readings["leaked"].value == pytest.approx(3 * size, rel=0.02)
    assert max(readings[name].value for name in ("clean", "replaced")) < readings["clean"].floor


def test_a_peak_is_the_same_from_process_to_process():
    peaks = [fresh.measure(Allocating("cpu", 100_000))["temporary"].value for _ in range(3)]
    assert max(peaks) - min(peaks) < 200


# Enough of them for Python to double its list of arenas, at addresses that it has not used.
SMALL_OBJECTS = """
import mmap
from kernelwatch.measure import allocations

def chain(length, link=None):
    for _ in range(length):
        link = (link,)
    return link

allocations.load_memray()
kept = chain(500_000)
gap = mmap.mmap(-1, 2**35, flags=mmap.MAP_PRIVATE, prot=0)
print(*allocations.peak_and_held(lambda: chain(2_500_000), 1))
"""


def test_what_python_sets_aside_for_small_objects_is_not_counted():
    counted = subprocess.check_output([sys.executable, "-c", SMALL_OBJECTS]).split()
    assert max(map(int, counted)) < 5000


def test_zeros_as_large_as_pythons_own_tables_are_counted():
    peak, _ = allocations.peak_and_held(lambda: np.zeros(2**17, np.uint8), 0)
    assert peak >= 2**17


def test_without_memray_only_the_memory_is_missing(monkeypatch):
    monkeypatch.setenv(settings.ABSENT_MODULES, '{"memray": ["not installed", ""]}')
    for reading in meters.memory(Cpu(), list):
        assert reading.outcome is Outcome.NOT_INSTALLED and "pack --python" in reading.reason


class FakeDevice:
    sample_seconds, cores = 0.005, None

    def __init__(self, *times):
        self.times = list(times)

    def seconds(self, call, number=1):
        return self.times.pop(0) if len(self.times) > 1 else self.times[0]


def test_quick_calls_are_batched_and_the_warm_up_is_no_sample():
    reading = meters.steady_time(FakeDevice(0.003, 0.002, 0.001, 1e-4), None)
    assert (reading.number, set(reading.samples)) == (50, {1e-4})


@pytest.mark.gpu
@pytest.mark.parametrize("how", ["plainly", "on another stream"])
def test_work_on_any_stream_counts(how):
    readings = fresh.measure(OnGpu(how), KERNELWATCH_ONE_SAMPLE="")
    # The launch returns at once; no GPU spins through 10^7 cycles in under 2 ms.
    assert readings["time"].value > 0.002 and readings["device_time"].value > 0.002
    assert readings["time"].details["sm_mhz"] > 100 and "host_bound" not in readings["time"].details


@pytest.mark.gpu
def test_the_devices_own_time_leaves_out_the_host_or_says_why_it_cannot():
    readings = fresh.measure(OnGpu("after the host's work"))
    assert readings["device_time"].value < 0.001 < readings["time"].value
    assert readings["time"].details["host_bound"]
    waiting = fresh.measure(OnGpu("and waited for"))
    assert (waiting["time"].outcome, waiting["device_time"].outcome) == ("ok", "unsupported")
