"""What asv alone would reduce to `null`, or choke on."""

import json
import re
import subprocess
import sys

import pytest
import torch
from support.projects import CASE, VERSION, Project

PLAIN = """
def track_infinite(): return float("inf")
def track_fine(): return 3
def track_collector():
    import gc; return gc.isenabled() and gc.get_threshold()[0]
def track_raising(): raise KeyError("planted")
def time_sleeping():
    import time; time.sleep(30)
time_sleeping.timeout = 1
class Skipped:
    def setup(self): raise NotImplementedError("not today")
    def time_it(self): pass
"""


@pytest.fixture
def project(tmp_path):
    return Project.create(tmp_path, ["0.1", VERSION], ["spmm"], KERNELWATCH_PYTHON=sys.executable)


def outcomes(project, version=torch.__version__):
    rows = json.loads(project.run("kernelwatch", "outcomes", "HEAD", "--json"))
    assert {row["provenance"]["torch"] for row in rows} == {version}
    return {row["benchmark"].rpartition(".")[2]: (row["outcome"], row["reason"]) for row in rows}


def test_running_out_of_memory_is_recorded_and_the_run_goes_on(project):
    hungry = r"forward(_backward)?_memory\('cpu', 'uniform-n60k-e50k-w200', 'torch_coo'"
    env = {"KERNELWATCH_PRESET": "full", "KERNELWATCH_MEMORY_GB": "1.5"}
    assert "out of memory" in project.run("asv", "run", "HEAD", "-b", hungry, **env)
    found = outcomes(project)
    assert found["track_forward_memory"] == ("ok", "")
    assert found["track_forward_backward_memory"][0] == "out of memory"
    assert "KERNELWATCH_PRESET=full" in project.run("asv", "run", "HEAD", "-b", hungry, status=1)


def test_plain_asv_benchmarks_get_outcomes_and_infinity_never_reaches_publish(tmp_path):
    project = Project.plain(tmp_path, [VERSION], plain=PLAIN)
    project.run("asv", "run", "HEAD", "-b", "^plain", status=2)
    found = outcomes(project, VERSION)
    assert {name: outcome for name, (outcome, _) in found.items()} == {
        "track_infinite": "wrong result",
        "track_fine": "ok",
        "track_collector": "ok",
        "track_raising": "crashed",
        "time_sleeping": "timed out",
        "time_it": "unsupported",
    }
    assert "planted" in found["track_raising"][1] and "not today" in found["time_it"][1]
    (point,) = project.points().values()
    values = {name: cell.value for name, _, cell in point.cells()}
    usual = subprocess.check_output(
        [sys.executable, "-c", "import gc; print(gc.get_threshold()[0])"]
    )
    assert values["plain.track_collector"] == int(usual)  # though its worker's is not

    (file,) = project.path.glob("results/*/*-py3.json")
    assert "Infinity" not in file.read_text()
    file.write_text(file.read_text().replace("[[3]", "[[Infinity]"))
    project.run("asv", "publish")  # which would never end, if asv were to read that file

    project.run("asv", "rm", "-y", "benchmark=plain.track_fine")
    del found["track_fine"]
    assert outcomes(project, VERSION) == found


def test_a_commit_that_does_not_compile_fails_only_tunedops(project):
    for source in project.path.glob("pkgsrc/tunedops/kernels/cpu/*.cpp"):
        source.write_text("not C++")
    project.commit()
    output = project.run(
        "asv", "run", "HEAD", "-b", f"forward_time.{CASE}'(tunedops|torch_csr)'", status=2
    )
    assert "crashed: tunedops does not compile at this commit" in output
    (point,) = project.points().values()
    assert [cell.reading.outcome for _, _, cell in point.cells()] == ["ok", "crashed"]


def test_a_wrong_label_stores_nothing(project):
    assert "The label torch-0.1 is wrong" in project.run("asv", "run", "torch-0.1", status=1)
    assert project.points() == {}


LEAKY = """
import os
from kernelwatch import Operator

def leak():
    print("fetching", os.environ["HF_TOKEN"])
    raise OSError(f"http://user:hunter2@host/a?token=hunter2 refused {os.environ['HF_TOKEN']}")

def track_plain(): leak()

class Step(Operator):
    version = "1"
    def inputs(self): leak()
    def run(self): pass
"""


def test_a_secret_in_an_error_is_neither_kept_nor_shown(project):
    (project.path / "benchmarks/leaky.py").write_text(LEAKY)
    project.env["HF_TOKEN"] = "hf_hunter2"
    run = {"status": 2, "shows_traceback": True}
    said = project.run("asv", "run", "HEAD", "-e", "-b", "^leaky", **run)
    assert "http://***@host" in said and "fetching ***" in said
    said += project.run("asv", "publish")
    said += project.run("kernelwatch", "check", "HEAD", "HEAD", "-b", "^leaky", "--json", **run)
    (project.path / "benchmarks/leaky.py").write_text(LEAKY + "leak()")
    said += project.run("asv", "run", "HEAD", "-b", "^leaky", status=1, shows_traceback=True)
    kept = [*project.path.glob("results/**/*.*"), *project.path.glob("html/**/*.*")]
    assert "hunter2" not in said
    assert [path for path in kept if path.is_file() and b"hunter2" in path.read_bytes()] == []


def test_pyg_sees_torch_sparse_only_where_a_case_names_it(project):
    pytest.importorskip("torch_sparse")
    asks = "def track_sees(): import torch_geometric.typing as t; return +t.WITH_TORCH_SPARSE"
    (project.path / "benchmarks/own.py").write_text(asks)
    project.run("asv", "run", "HEAD", "-b", f"^own|forward_backward_memory.*{CASE}'pyg_")
    rows = json.loads(project.run("kernelwatch", "outcomes", "HEAD", "--json"))
    own, alone, helped = sorted(rows, key=lambda row: (row["benchmark"], row["params"]))
    assert own["value"] == 0
    assert "torch_sparse" in helped["provenance"] and "torch_sparse" not in alone["provenance"]
    assert alone["value"] > 3 * helped["value"]  # it gathers a row for each edge

    (project.path / "benchmarks/own.py").write_text("import torch_sparse\n" + asks)
    said = project.run("asv", "run", "HEAD", "--dry-run", "-b", "^own")
    assert re.search(r"sees +1$", said, re.M)
