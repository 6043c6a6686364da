"""What the watcher sees of real calls, and what the check makes of two sides' records."""

import os
import sys
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.traces import pair, trace

from kernelwatch.analysis.commands import causes
from kernelwatch.analysis.commands.first_differences import first_difference
from kernelwatch.measure.users_code.files import UsersFiles
from kernelwatch.results.causes import Deviation, Limit
from kernelwatch.watcher import naming
from kernelwatch.watcher.calls import interception
from kernelwatch.watcher.calls.numbers import CallLog
from kernelwatch.watcher.messages import Profiling, TurnOrder, TurnReport
from kernelwatch.watcher.profiling import Profiler

FILES = UsersFiles([os.path.dirname(__file__)])


@pytest.fixture(autouse=True)
def _as_in_a_process_of_its_own(monkeypatch):
    """There nothing has been compiled before, and the mode may stay."""
    monkeypatch.setattr(interception, "has_compiled", lambda: False)
    yield
    interception.listen(None)
    if interception._state.has_mode:
        interception._state.has_mode = False
        torch.overrides._pop_mode()


def line_of(function, offset):
    return f"test_calls.py:{function.__code__.co_firstlineno + offset}"


def profiled(step, *kinds, steps=1):
    """A trace, as the check would have it."""
    made = trace([0.01] * 10)
    step()
    for kind in kinds:
        profiler, report = Profiler(TurnOrder(1, profiling=kind), 0, FILES, ""), TurnReport()
        for _ in range(steps):
            step()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        profiler.finish(report, steps)
        made.profiles += filter(None, [report.profile])
        made.call_profiles += filter(None, [report.call_profile])
        made.gpu_profiles += filter(None, [report.gpu_profile])
    return made


def test_an_operator_has_its_call_line_and_module_also_in_the_backward_pass(device):
    model = torch.nn.Sequential(torch.nn.Embedding(100, 8)).to(device)
    index = torch.arange(100, device=device)

    def step():
        out = model(index)
        out.sum().backward()

    (profile,) = profiled(step, Profiling.CALLS).call_profiles
    costs = {cost.operator: cost for cost in profile.costs}
    forward, backward = costs["aten::embedding"], costs["aten::embedding_dense_backward"]
    assert forward.site == backward.site and backward.is_backward and not forward.is_backward
    assert forward.site.function == "torch.nn.functional.embedding"
    assert (forward.site.line, forward.site.module) == (line_of(step, 1), "Sequential.0")
    assert profile.counts[forward.site] == 1
    assert profile.largest_calls[forward.site].arguments[0].values.high == 99
    assert "aten::min" not in costs  # with which the watcher has looked at the indices


def test_the_line_is_that_at_which_the_cost_grew_and_not_the_dearest(device):
    def side(rows):
        def step():
            torch.ones(4000, 100, device=device).cos()
            torch.ones(rows, 100, device=device).cos()

        return profiled(step, Profiling.OPERATORS, Profiling.CALLS), line_of(step, 2)

    (before, _), (after, line) = side(10), side(2000)
    found = causes.Profiled([pair(before, after)], pair(before, after))
    call = next(one for one in found.calls("bytes", rose=True) if one.function.endswith("cos"))
    assert call.lines == (line,) and call.after.calls == 2
    assert call.after.memory - call.before.memory == pytest.approx(1990 * 400, rel=0.01)
    lines = {one.name: one.line for one in found.operators("bytes", rose=True)}
    assert lines["aten::cos"] == line


@pytest.mark.gpu
def test_the_kernels_are_named_and_the_limit_is_told():
    def side(size):
        x = torch.ones(size, size, device="cuda")
        return profiled(lambda: x @ x, Profiling.OPERATORS, Profiling.CALLS)

    both = pair(side(64), side(8192))  # with steps of 10 ms and 25 ms
    both.after.clocks = [2.5 * clock for clock in both.after.clocks]
    profiles = causes.Profiled([both], both)
    call, found = profiles.calls("seconds", rose=True)[0], profiles.gpu()
    assert call.after.time == pytest.approx(found.kernels[0].after, rel=0.2)
    assert (found.before.limit, found.after.limit) == (Limit.HOST, Limit.DEVICE)
    assert "gemm" in found.kernels[0].name and found.kernels[0].after > 1e-3


@pytest.mark.parametrize("keeps", ["tensor", "array"])
def test_a_leak_has_the_line_that_allocates_what_stays(device, keeps):
    def side(leaks):
        kept = []

        def step():
            torch.ones(3_000_000, device=device)
            tensor = torch.zeros(250_000, device=device)
            array = np.zeros(250_000, dtype=np.float32)
            kept.append({"tensor": tensor, "array": array}[keeps] if leaks else None)

        return profiled(step, Profiling.LEAKS, steps=6), step

    (before, _), (after, step) = side(False), side(True)
    first = causes.leaking_calls(pair(before, after))[0]
    expected = ("torch.zeros", line_of(step, 2)) if keeps == "tensor" else ("", line_of(step, 3))
    assert (first.function, *first.lines) == expected
    assert first.after.memory - first.before.memory == pytest.approx(1e6, rel=0.1)


class Twice(torch.autograd.Function):
    factor = 2

    @staticmethod
    def forward(context, x):
        return 2 * x

    @staticmethod
    def backward(context, gradient):
        return Twice.factor * gradient


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = torch.nn.Linear(16, 32), torch.nn.BatchNorm1d(32)
        self.last = torch.nn.Linear(32, 4)

    def forward(self, x):
        x = F.gelu(self.norm(self.first(x)))
        return self.last(Twice.apply(F.dropout(x, 0.1)))


def logged(device, fault=None, shift=0.0):
    """`fault` stands in for `F.gelu`, as another release's would."""
    log = CallLog(FILES, range(1, 2), lambda: 1)

    def run(call):
        function = fault if fault and "gelu" in call.name else call.function
        return function(*call.arguments, **call.options)

    torch.manual_seed(0)
    data = torch.randn(64, 16) + shift
    interception.listen(log.hear)
    with mock.patch.object(interception.InterceptedCall, "run", run):
        torch.empty(1000).view(10, 100)
        Net().to(device)(data.to(device)).square().mean().backward()
    interception.listen(None)
    return log.take()


def with_wrong_gradient(x):
    return F.gelu(x).detach() + x - x.detach()


def test_rounding_and_uninitialised_memory_are_no_difference(device):
    assert first_difference(logged(device), logged(device, shift=1e-7)) is None


@pytest.mark.parametrize(
    ("fault", "is_backward", "deviation"),
    [
        (lambda x: 1.01 * F.gelu(x), False, Deviation.VALUES),
        (lambda x: x.log(), False, Deviation.NOT_FINITE),
        (with_wrong_gradient, True, Deviation.VALUES),
    ],
)
def test_the_first_call_that_differs(device, fault, is_backward, deviation):
    found = first_difference(logged(device), logged(device, fault))
    assert (found.function, found.module) == ("torch.nn.functional.gelu", "Net")
    assert found.line == line_of(Net.forward, 1) and found.inputs_agree
    assert (found.is_backward, found.deviation) == (is_backward, deviation)
    assert found.call.arguments[0].shape == (64, 32)


def test_a_function_with_a_backward_pass_of_its_own_is_named(device, monkeypatch):
    before = logged(device)
    monkeypatch.setattr(Twice, "factor", 3)
    found = first_difference(before, logged(device))
    assert (found.function, found.is_backward, found.inputs_agree) == ("Twice", True, True)
    assert found.line == line_of(Twice.backward, 0)


def test_other_data_is_not_blamed_on_a_call(device):
    assert not first_difference(logged(device), logged(device, shift=0.1)).inputs_agree


def test_a_function_in_c_is_named_from_its_line():
    names = []

    def note(_):
        frame = sys._getframe(1)
        written = naming.written_call(frame)
        names.append((written, naming.imported_name(written, frame)))
        return 0

    np.fromiter(map(note, [1]), int).tolist()
    sorted([1], key=note)
    assert names == [("np.fromiter", "numpy.fromiter"), ("sorted", "")]
