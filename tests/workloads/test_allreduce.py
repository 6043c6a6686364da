import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from support import fresh

from kernelwatch.workloads.allreduce import rank
from kernelwatch.workloads.allreduce.case import AllReduceCase

LARGE = AllReduceCase("cpu", 2, "1024x8192", "float32")


def ranks_alive(mark):
    """By rank, the processes that this test started."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            entries = path.read_text(errors="replace").split("\0")
            env = dict(entry.partition("=")[::2] for entry in entries)
            if env.get("TEST_MARK") == mark and "RANK" in env:
                found[int(env["RANK"])] = int(path.parent.name)
    return found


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
        (signal.SIGSTOP, ("timed out", "passed the limit of 5 s")),
    ],
)
def test_a_rank_that_dies_or_hangs_ends_the_case_and_leaves_nothing(blow, expected):
    mark = uuid.uuid4().hex
    with ThreadPoolExecutor() as pool:
        result = pool.submit(fresh.measure, LARGE, TEST_MARK=mark, KERNELWATCH_TIMEOUT="5")
        os.kill(wait_for(lambda: ranks_alive(mark).get(1)), blow)
        assert fresh.outcomes(result.result()) == {expected}
    assert wait_for(lambda: not ranks_alive(mark))


def test_a_wrong_sum_on_one_rank_is_the_outcome(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, torch.distributed as dist\n"
        "def off(tensor, honest=dist.all_reduce):\n"
        "    honest(tensor)\n"
        "    tensor[0, 0] += int(os.environ['RANK'])\n"
        "dist.all_reduce = off\n"
    )
    path = os.pathsep.join([str(tmp_path), *sys.path])
    readings = fresh.measure(AllReduceCase("cpu", 2, "1x1024", "int64"), PYTHONPATH=path)
    ((outcome, reason),) = fresh.outcomes(readings)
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
# and leaving the group before that hangs.
LINGERING = """
import os, threading, time, torch.distributed as dist
threads, destroy = [], dist.destroy_process_group
def lingering(collective):
    def call(*arguments):
        collective(*arguments)
        threads.append(threading.Thread(target=time.sleep, args=[0.03]))
        threads[-1].start()
    return call
def leave():
    if any(thread.is_alive() for thread in threads):
        os._exit(9)  # in place of the hang
    destroy()
dist.barrier, dist.all_gather = lingering(dist.barrier), lingering(dist.all_gather)
dist.destroy_process_group = leave
if os.environ["WITHOUT_THE_FIX"]:
    from kernelwatch.workloads.allreduce import rank
    rank._leave = lambda: (dist.barrier(), leave())
"""


@pytest.mark.parametrize(("without_the_fix", "outcome"), [("", "ok"), ("1", "crashed")])
def test_ranks_leave_only_once_gloos_threads_have_let_go(tmp_path, without_the_fix, outcome):
    (tmp_path / "sitecustomize.py").write_text(LINGERING)
    env = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    case = AllReduceCase("cpu", 2, "1x1024", "int64")
    readings = fresh.measure(case, WITHOUT_THE_FIX=without_the_fix, **env)
    assert readings["time"].outcome == outcome
