"""Plans and caches outside the process that made them."""

import os
import subprocess
import sys
import textwrap

import pytest
import torch

import tunedops
from tunedops import _build
from tunedops.graphs import handles

START = """
import torch, torch.multiprocessing as mp, tunedops
torch.set_num_threads(2)
index, dense = torch.randint(3_000, (2, 400_000)), torch.randn(3_000, 8)
plan = tunedops.plan(index[1], index[0], (3_000, 3_000))
expected = tunedops.spmm(plan, None, dense).numpy()
"""


def run(code, **environment):
    script = START + textwrap.dedent(code)
    subprocess.run(
        [sys.executable, "-c", script], check=True, timeout=120, env=os.environ | environment
    )


def test_a_plan_serves_both_ends_of_a_queue_and_a_fork():
    # glibc unmaps every freed block of this size, so a stale address faults.
    run(
        """
        def same(one):
            assert (tunedops.spmm(one, None, dense).numpy() == expected).all()

        queue = mp.Queue()
        for _ in range(2):
            queue.put(plan)
            received = queue.get()
            same(plan)
            same(received)
            plan = received
        child = mp.get_context("fork").Process(target=same, args=(plan,), daemon=True)
        child.start()
        child.join(30)
        assert child.exitcode == 0
        """,
        MALLOC_MMAP_THRESHOLD_="4096",
    )


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda _: b"", lambda data: data[::-1]]
)
def test_a_damaged_library_is_built_again(tmp_path, monkeypatch, damage):
    (tmp_path / "cpu").mkdir()
    (tmp_path / "cpu/answer.cpp").write_text("int answer() { return 42; }")
    monkeypatch.setattr(_build, "KERNELS", tmp_path)
    monkeypatch.setenv("TUNEDOPS_CACHE", str(tmp_path / "cache"))
    library = _build.find("generic", tmp_path)
    whole = library.read_bytes()
    library.write_bytes(damage(whole))
    assert _build.find("generic", tmp_path).read_bytes() == whole


@pytest.mark.filterwarnings("ignore")
def test_export_refuses_a_plan_and_takes_an_edge_index(tmp_path):
    index, dense = torch.randint(9, (2, 30)), torch.randn(9, 4)
    plan = tunedops.plan(index[1], index[0], (9, 9))

    class Planned(torch.nn.Module):
        def forward(self, dense):
            return tunedops.spmm(plan, None, dense)

    with pytest.raises(RuntimeError, match="cannot be part of an exported program"):
        torch.export.export(Planned(), (dense,))
    with pytest.raises(RuntimeError, match="the process that made it"):
        handles.redeem(torch.tensor([7]))
    layer, path = tunedops.nn.GATConv(4, 3, heads=2), tmp_path / "layer.pt2"
    torch.export.save(torch.export.export(layer, (dense, index)), path)
    torch.testing.assert_close(torch.export.load(path).module()(dense, index), layer(dense, index))
