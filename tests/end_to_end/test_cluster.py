"""A real single-node Slurm, and the workflows."""

import functools
import http.server
import json
import shutil
import subprocess
import sys
import threading

import pytest
import torch
from support.projects import BIN, ROOT, Project, releases_toml

from kernelwatch.project import newest_release, releases

VERSION = torch.__version__.partition("+")[0]
BENCHMARK = "import os\ndef track_task(): return int(os.environ['SLURM_ARRAY_TASK_ID'])\n"


def has_slurm():
    tools = shutil.which("sbatch") and shutil.which("unshare")
    return tools and not subprocess.run(["unshare", "-r", "--net", "true"]).returncode


@pytest.mark.skipif(not has_slurm(), reason="needs Slurm's packages and network namespaces")
def test_releases_and_suites_run_as_a_job_array_and_are_merged(tmp_path):
    project = Project.create(tmp_path, ["0.1", VERSION], KERNELWATCH_PYTHON=sys.executable)
    for path in project.path.glob("benchmarks/*.py"):
        path.write_text(BENCHMARK if path.stem in ("dtypes", "spmm") else "")
    (project.path / "pkgsrc/tunedops/_build.py").unlink()
    project.commit()
    command = [BIN / "kernelwatch", "spread", f"torch-{VERSION}", "torch-0.1"]
    output = project.run(ROOT / "scripts/with-slurm", *command, status=2)
    assert "Imported 2 results from 2 of 4 jobs" in output
    assert "spmm at torch-0.1: it left no bundle" in output  # its label is wrong
    (point,) = project.points().values()
    assert [cell.value for _, _, cell in point.cells()] == [0, 1]


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_the_workflows_pass_actionlint():
    workflows = list(ROOT.glob(".github/workflows/*.yml"))
    done = subprocess.run(["actionlint", *workflows], capture_output=True, text=True)
    assert (len(workflows), done.returncode) == (3, 0), done.stdout


def test_a_new_release_is_noticed_once(tmp_path, monkeypatch):
    def wheel(version, day, python="cp313", **more):
        name = f"torch-{version}-{python}-{python}-manylinux_2_28_x86_64.whl"
        return {"filename": name, "upload-time": f"2027-01-{day:02}T00:00:00Z", **more}

    files = [wheel("2.9.0", 1), wheel("2.10.0", 9), wheel("2.10.0", 8, "cp314")]
    files += [wheel("2.11.0rc1", 20), wheel("2.12.0", 21, yanked=True)]
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/index.html").write_text(json.dumps({"files": files}))
    (tmp_path / "releases.toml").write_text(releases_toml(["2.9.0"], extra='packages = ["numpy"]'))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        added = [
            newest_release.add(tmp_path, f"http://127.0.0.1:{server.server_port}") for _ in range(2)
        ]
        server.shutdown()
    row = releases.load(tmp_path).rows[-1]
    assert added == [row, None]
    assert (row.name, str(row.date), row.python, row.packages) == (
        "torch-2.10.0",
        "2027-01-08",
        "3.13",
        ("numpy",),
    )
