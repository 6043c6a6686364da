"""The harness and the workloads on the oldest stack, which the history depends on."""

import os

import pytest
from support.projects import ROOT, Project

from kernelwatch.environments import stacks
from kernelwatch.project import releases


def test_the_quick_preset_and_an_operator_run_on_the_oldest_release(tmp_path):
    oldest = releases.load(ROOT).rows[0]
    assert (oldest.python, oldest.torch) == ("3.8", "1.7.1")
    stack = stacks.Stack(oldest)
    if os.environ.get("MAKE_OLDEST_STACK"):
        stack.create()
    elif not stack.ready:
        pytest.skip("the stack is not cached; scripts/test-oldest makes it")

    Project(tmp_path).run("kernelwatch", "init", "history")
    env = {"KERNELWATCH_PYTHON": str(stack.python), "KERNELWATCH_PRESET": "quick"}
    project = Project(tmp_path / "history", env)
    project.run("asv", "run", "--quick", oldest.name)
    (point,) = project.points().values()
    cells = list(point.cells())
    assert not [cell for *_, cell in cells if cell.reading.outcome.faulty]
    measured = [(name, cell) for name, _, cell in cells if cell.value is not None]
    assert {name.split(".")[0] for name, _ in measured} == {
        "allreduce",
        "dtypes",
        "example",
        "spmm",
    }
    assert any(name.endswith("peak_memory") for name, _ in measured)
    assert {cell.reading.provenance["python"][:4] for _, cell in measured} == {"3.8."}
