"""A real single-node Slurm."""

import shutil
import subprocess

import pytest
from support.projects import BIN, ROOT, VERSION, Project

BENCHMARK = "import os\ndef track_task(): return int(os.environ['SLURM_ARRAY_TASK_ID'])\n"


def has_slurm():
    tools = shutil.which("sbatch") and shutil.which("unshare")
    return tools and not subprocess.run(["unshare", "-r", "--net", "true"]).returncode


@pytest.mark.skipif(not has_slurm(), reason="needs Slurm's packages and network namespaces")
def test_releases_and_suites_run_as_a_job_array_and_are_merged(tmp_path):
    project = Project.plain(tmp_path, ["0.1", VERSION], dtypes=BENCHMARK, spmm=BENCHMARK)
    command = [BIN / "kernelwatch", "spread", f"torch-{VERSION}", "torch-0.1"]
    output = project.run(ROOT / "scripts/with-slurm", *command, status=2)
    assert "Imported 2 results from 2 of 4 jobs" in output
    assert "spmm at torch-0.1: it left no bundle" in output  # its label is wrong
    (point,) = project.points().values()
    assert [cell.value for _, _, cell in point.cells()] == [0, 1]


# Its second case sends the signal that comes before the time limit, in the job's first run.
OUTLASTING = """
import os, subprocess, time

def _run(name):
    with open({log!r}, "a") as log:
        log.write(name)
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))

def track_a():
    return _run("a")

def track_b():
    if restarts := _run("b"):
        return restarts
    subprocess.run(["scancel", "--signal=USR2", os.environ["SLURM_JOB_ID"]])
    time.sleep(100)
"""


@pytest.mark.skipif(not has_slurm(), reason="needs Slurm's packages and network namespaces")
def test_a_job_at_its_time_limit_is_requeued_and_goes_on_where_it_was(tmp_path):
    project = Project.plain(tmp_path, [VERSION], spmm=OUTLASTING.format(log=str(tmp_path / "log")))
    output = project.run(ROOT / "scripts/with-slurm", BIN / "kernelwatch", "spread", "HEAD^!")
    assert "Imported 2 results from 1 of 1 jobs" in output and "cut short" not in output
    (point,) = project.points().values()
    assert [cell.value for _, _, cell in point.cells()] == [0, 1]
    assert (tmp_path / "log").read_text() == "abb"
