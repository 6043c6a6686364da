import dataclasses

import pytest
from support import fresh
from support.cases import Misbehaving

from kernelwatch.engine import passes, processes
from kernelwatch.engine.cases import StackFunction
from kernelwatch.measure.record import NoNumber

CHATTER = """
import time
from kernelwatch.measure.serving import host
kept = []
for _ in range(300):
    kept.append(b"x" * 1_000_000)
    time.sleep(0.001)
    host.tell("sample")
"""


@pytest.mark.parametrize(
    ("misdeed", "env", "outcome", "reason"),
    [
        ("creep", {"KERNELWATCH_MEMORY_GB": "1"}, "out of memory", "limit of 1.0 GB"),
        ("huge", {}, "out of memory", "allocate memory"),
        pytest.param("huge on cuda", {}, "out of memory", "CUDA", marks=pytest.mark.gpu),
        ("hang", {"KERNELWATCH_TIMEOUT": "1.5"}, "timed out", "limit of 1.5 s"),
        ("segfault", {}, "crashed", "SIGSEGV"),
        ("exit", {}, "crashed", "status 7"),
        ("raise", {}, "crashed", "directory: 'file.txt'"),
        ("unimplemented", {}, "unsupported", "not implemented for 'Bool'"),
        ("forget", {}, "crashed", "without this metric"),
    ],
)
def test_a_failure_is_an_outcome_and_spares_earlier_metrics(misdeed, env, outcome, reason):
    readings = fresh.measure(Misbehaving(misdeed), **env)
    assert readings["before"].value == 1
    assert (readings["after"].outcome, readings["after"].value) == (outcome, None)
    assert reason in readings["after"].reason
    assert "torch" in readings["after"].provenance


@pytest.fixture
def worker(tmp_path):
    process = processes.Process.start(fresh.SIDE, tmp_path)
    process.answer()
    yield process
    process.kill()


@pytest.mark.parametrize(
    ("seconds", "memory", "reason"),
    [(0.1, 10**10, "limit of 0.1 s"), (60, 10**8, "limit of 0.1 GB")],
)
def test_limits_hold_for_a_process_that_is_never_silent(worker, seconds, memory, reason):
    worker.limit(processes.ProcessLimits(seconds, memory))
    worker.command("prepare", *StackFunction.with_arguments("builtins:exec", CHATTER, {}).message)
    with pytest.raises(NoNumber, match=reason):
        [worker.receive() for _ in range(300)]
    assert not worker.is_alive
    with pytest.raises(NoNumber, match=reason):  # and not that it was killed
        worker.receive()


def test_an_import_that_hangs_times_out(monkeypatch):
    order = fresh.order(Misbehaving("forget"))
    # So that torch is imported in good time.
    fresh.opened().workers.prepare([passes.process_for(order, in_turns=False)])
    monkeypatch.setattr(processes, "_PREPARING_SECONDS", 0)
    monkeypatch.setenv("KERNELWATCH_TIMEOUT", "1")
    hang = StackFunction.with_arguments(
        "builtins:exec", "print('loading', flush=True); import time; time.sleep(60)", {}
    )
    order = dataclasses.replace(order, case=dataclasses.replace(order.case, load=hang))
    assert fresh.outcomes(fresh.opened().alone([order])[0].readings) == {
        ("timed out", "passed the limit of 1 s while it imported or prepared")
    }
