import pytest
import torch
from support import fresh
from support.cases import AfterFragmentation, Allocating

from kernelwatch.measure import devices, meters


@pytest.mark.parametrize("size", [50_000_000, 200_000_000])
def test_known_allocations_are_measured_within_a_tenth(device, size):
    readings = fresh.measure(Allocating(device, size))
    assert readings["temporary"].value == pytest.approx(size, rel=0.1)
    assert readings["leaked"].value == pytest.approx(size, rel=0.1)
    assert readings["clean"].value < readings["clean"].floor


def test_holes_in_the_heap_do_not_inflate_a_peak():
    assert fresh.measure(AfterFragmentation())["peak"].value == pytest.approx(60e6, rel=0.03)


class FakeDevice:
    sample_seconds = 0.005

    def __init__(self, *times):
        self.times, self.calls = list(times), 0

    def seconds(self, call, number=1):
        self.calls += number
        return self.times.pop(0) if len(self.times) > 1 else self.times[0]


def test_quick_calls_are_batched_and_the_trial_is_no_sample():
    reading = meters.steady_time(FakeDevice(0.03, 1e-4), None)
    assert (reading.number, set(reading.samples), len(reading.samples)) == (50, {1e-4}, 40)


def test_slow_calls_are_made_three_times():
    clock = FakeDevice(9.0, 7.0, 8.0)
    assert (meters.steady_time(clock, None).value, clock.calls) == (8.0, 3)


@pytest.mark.gpu
def test_the_cuda_clock_waits_for_the_device():
    clock = devices.Cuda()
    # The launch returns at once; no GPU spins through 10^8 cycles in under 10 ms.
    assert clock.seconds(lambda: torch.cuda._sleep(10**8)) > 0.01
