"""pack, a node with neither git nor our dependencies, and import."""

import json
import os
import subprocess
import sys

import pytest
import torch
from support.projects import CASE, VERSION, Project, new_cache, without_torch

from kernelwatch.project import releases
from kernelwatch.system import files


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("offline"), ["0.1", VERSION], ["spmm"])
    project.run("kernelwatch", "pack")
    return project


def on_node(project, folder, *arguments):
    # -S: without site-packages, so the pack must bring all that asv needs.
    command = [sys.executable, "-S", project.path / "kernelwatch-node.pyz", *arguments]
    env = {**os.environ, "PATH": str(folder), "KERNELWATCH_CACHE": new_cache(folder)}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def test_there_and_back_twice(project, tmp_path):
    assert (project.path / "kernelwatch-node.pyz").stat().st_size < 40e6
    labels = ["--release", f"torch-{VERSION}", "--commit", "HEAD"]
    done = on_node(project, tmp_path, *labels, "-b", f"{CASE}'tunedops'")
    assert done.returncode == 0, done.stdout + done.stderr
    bundle = tmp_path / "kernelwatch-bundle.json"

    assert "Imported 16 results" in project.run("kernelwatch", "import", bundle)
    stored = project.points()
    assert set(stored) == {project.git("rev-parse", "HEAD"), releases.load(project.path).pinned.id}
    for point in stored.values():
        for _, _, cell in point.cells():
            assert cell.value and cell.reading.provenance["torch"] == torch.__version__
    assert str(tmp_path) not in json.dumps(json.loads(bundle.read_text()))

    before = project.snapshot()
    assert "Nothing new" in project.run("kernelwatch", "import", bundle)
    assert project.snapshot() == before
    project.run("asv", "publish")
    assert "exists" in on_node(project, tmp_path).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--release", "torch-0.1"], "The label torch-0.1 is wrong"),
        (["--commit", "HEAD~7"], "is not in this pack"),
        (["--python", "nothing"], "not a program"),
    ],
)
def test_a_bad_request_is_refused_before_measuring(project, tmp_path, arguments, message):
    done = on_node(project, tmp_path, "--python", without_torch(), *arguments)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / "kernelwatch-bundle.json").exists()


STOPPER = """
import os, signal, time
from kernelwatch.workloads.spmm.case import SpmmCase
from .spmm import Spmm as _Spmm

class _Case(SpmmCase):
    def measure(self):
        if self.backend == "torch_csr":
            os.kill(int(open({pid_file!r}).read()), signal.SIGTERM)
            time.sleep(60)
        return super().measure()

class Stopped(_Spmm):
    make_case = _Case

class Unreached(_Spmm):
    pass
"""


def test_a_job_that_is_ended_keeps_its_finished_cases(tmp_path):
    project = Project.create(tmp_path, [VERSION], ["spmm"])
    (project.path / "benchmarks/stop.py").write_text(STOPPER.format(pid_file=str(tmp_path / "pid")))
    project.run("kernelwatch", "pack", KERNELWATCH_CACHE=str(files.cache_dir()))
    command = [sys.executable, "kernelwatch-node.pyz", "-b", f"^stop.*{CASE}'torch_(coo|csr)'"]
    with subprocess.Popen(command, cwd=project.path, stderr=subprocess.PIPE, text=True) as node:
        (tmp_path / "pid").write_text(str(node.pid))
        assert "had been measured is stored" in node.stderr.read()
    assert "Imported 8 results" in project.run("kernelwatch", "import", "kernelwatch-bundle.json")
    (point,) = project.points().values()
    assert {(name.split(".")[1], params[2]) for name, params, _ in point.cells()} == {
        ("Stopped", "'torch_coo'")
    }
