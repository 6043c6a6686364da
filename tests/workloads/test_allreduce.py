import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support import fresh
from support.cases import FaultyRanks

from kernelwatch.engine import processes
from kernelwatch.workloads.allreduce import rank
from kernelwatch.workloads.allreduce.case import AllReduceCase

LARGE = AllReduceCase("cpu", 2, "1024x8192", "float32")


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


@pytest.mark.parametrize("case", [LARGE, AllReduceCase("cpu", 4, "1x1024", "int64")])
def test_the_sum_is_exact_on_every_call_and_each_rank_is_reported(case):
    readings = fresh.measure(case, KERNELWATCH_ONE_SAMPLE="")
    assert fresh.outcomes(readings) == {("ok", "")}
    assert readings["relative_error"].value == readings["mean_squared_error"].value == 0
    each = readings["time"].details["ranks"]
    assert len(each) == case.ranks and readings["time"].value >= max(each)
    assert rank.contribution(3, "1024x8192") == 103


@pytest.mark.parametrize(
    ("blow", "expected"),
    [
        (signal.SIGKILL, ("crashed", "rank 1 killed by SIGKILL")),
        (signal.SIGSTOP, ("timed out", "passed the limit of 100 s")),
    ],
)
def test_a_rank_that_dies_or_hangs_ends_the_case_and_leaves_nothing(
    tmp_path, monkeypatch, blow, expected
):
    def clock():  # it races once a rank has stopped, however long they took to start
        is_stopped = any(state_of(path.name) == "T" for path in tmp_path.iterdir())
        return next(ticks) * 100 if is_stopped else 0

    ticks = itertools.count()
    monkeypatch.setattr(processes, "time", SimpleNamespace(monotonic=clock, sleep=time.sleep))
    fault = f"""
def all_reduce(tensor, honest=dist.all_reduce):
    open({str(tmp_path)!r} + f"/{{os.getpid()}}", "w").close()
    if dist.get_rank() == 1:
        os.kill(os.getpid(), {int(blow)})
    honest(tensor)
dist.all_reduce = all_reduce
"""
    readings = fresh.measure(FaultyRanks(fault), KERNELWATCH_TIMEOUT="100")
    assert fresh.outcomes(readings) == {expected}
    pids = [path.name for path in tmp_path.iterdir()]
    assert pids and wait_for(lambda: set(map(state_of, pids)) <= {"Z", None})


def state_of(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]


def test_a_wrong_sum_on_one_rank_is_the_outcome():
    fault = """
def off(tensor, honest=dist.all_reduce):
    honest(tensor)
    tensor[0, 0] += dist.get_rank()
dist.all_reduce = off
"""
    ((outcome, reason),) = fresh.outcomes(fresh.measure(FaultyRanks(fault)))
    assert outcome == "wrong result" and "the sum on rank 1" in reason


def test_nccl_needs_a_gpu_for_each_rank():
    case = AllReduceCase("cuda", torch.cuda.device_count() + 1, "1x1024", "float32")
    assert {outcome for outcome, _ in fresh.outcomes(fresh.measure(case))} == {"unsupported"}


@pytest.mark.gpu
def test_nccl_on_the_gpus_that_there_are():
    case = AllReduceCase("cuda", min(torch.cuda.device_count(), 4), "1024x8192", "float32")
    assert fresh.outcomes(fresh.measure(case)) == {("ok", "")}


def test_two_torchrun_agents(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    workload = ["-m", "kernelwatch.workloads.allreduce", "--output", tmp_path / "out.json"]

    def agent(node):
        return subprocess.run(
            [*command, f"--node-rank={node}", *workload],
            env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
            capture_output=True,
            text=True,
            timeout=120,
        )

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(agent, range(2))
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert "rank 1:" in first.stdout and "slowest:" in first.stdout
    readings = json.loads((tmp_path / "out.json").read_text())["readings"]
    assert (readings["relative_error"]["value"], len(readings["time"]["details"]["ranks"])) == (
        0,
        2,
    )


# As in torch 2.2 to 2.5: a thread lets go of a collective's tensors shortly after it has returned,
# and leaving the group before that hangs. Time passes only by sleeping here.
LINGERING = """
import time
held_for, destroy = [0], dist.destroy_process_group
def lingering(collective):
    def call(*arguments):
        collective(*arguments)
        held_for[0] = 0.03
    return call
def sleep(seconds, sleep=time.sleep):
    held_for[0] -= seconds
    sleep(seconds)
def leave():
    if held_for[0] > 0:
        os._exit(9)  # in place of the hang
    destroy()
dist.barrier, dist.all_gather = lingering(dist.barrier), lingering(dist.all_gather)
dist.destroy_process_group, time.sleep = leave, sleep
if os.environ["WITHOUT_THE_FIX"]:
    from kernelwatch.workloads.allreduce import rank
    rank.leave = lambda: (dist.barrier(), leave())
"""


@pytest.mark.parametrize("without_the_fix", ["", "1"])
def test_ranks_leave_only_once_gloos_threads_have_let_go(without_the_fix):
    reading = fresh.measure(FaultyRanks(LINGERING), WITHOUT_THE_FIX=without_the_fix)["time"]
    assert reading.reason.endswith("status 9") if without_the_fix else reading.outcome == "ok"
