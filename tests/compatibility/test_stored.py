"""What d216736 stored is opened, extended and published.

That release wrote the folder, by `init`, `asv run`, `check`, `accept` and a run of a pack.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.projects import Project

from kernelwatch.results import points

RELEASE = Path(__file__).parent / "d216736"
CASE = "example.*'cpu', 4096.*'training'"


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, {"KERNELWATCH_PYTHON": sys.executable})
    project.git("init", "-q", "-b", "main")
    commits = (RELEASE / "commits.fast-import").read_bytes()
    subprocess.run(["git", "fast-import", "--quiet"], cwd=tmp_path, input=commits, check=True)
    project.git("checkout", "-q", "-f", "main")
    shutil.copytree(RELEASE / "results", tmp_path / "results")
    shutil.copy(RELEASE / "accepted.json", tmp_path)
    assert ".kernelwatch.timeline.asv_plugin" in (tmp_path / "asv.conf.json").read_text()
    return project


def cells(project):
    return {(id, *key): cell for id, p in project.points().items() for *key, cell in p.cells()}


def test_a_history_a_check_a_bundle_and_an_acceptance(project):
    before, after = (project.git("rev-parse", name) for name in ("HEAD~1", "HEAD"))
    stored = cells(project)
    assert len(stored) == 14 and all(cell.value is not None for cell in stored.values())

    table = project.run("asv", "compare", before, after).splitlines()
    assert any("| + " in row and "track_peak_memory" in row for row in table)
    checked = project.run("kernelwatch", "check", before, after, "-b", "plain", "--no-save")
    assert "accepted: A wider block fits better." in checked
    found = json.loads(project.run("kernelwatch", "regressions", "--json", "-b", "peak_memory"))
    assert [one["after"] for one in found] == [after]
    output = project.run("kernelwatch", "accept", before, after, "--reason", "From the old check.")
    assert "Accepted plain.track_width" in output

    assert "Imported 6 results" in project.run("kernelwatch", "import", RELEASE / "bundle.json")
    newest = project.commit()
    project.run("asv", "run", "HEAD", "-b", CASE, "-b", "plain")
    extended = cells(project)
    assert stored.items() <= extended.items() and len(extended) == 14 + 6 + 7

    project.run("asv", "publish")
    histories = project.published("data/results.json")["histories"]
    shown = [
        value
        for history in histories
        for case in history["cases"]
        for metric in case["metrics"].values()
        for value in metric["values"]
        if value is not None
    ]
    assert len(shown) == len(extended)
    assert {p["name"] for h in histories for p in h["points"]} == {before, after, newest}


def test_an_unpaired_time_and_resident_memory_support_no_verdict_against_todays(project):
    before = project.git("rev-parse", "HEAD~1")
    stored = project.points()[before]
    shutil.rmtree(project.path / "results")
    project.run("asv", "run", "HEAD", "-b", CASE)
    (point,) = project.points().values()
    stored.header["params"] = point.header["params"]  # whichever machine this is
    points.write(stored, project.path / "results")

    output = project.run("asv", "compare", before, "HEAD")
    marks = {name: mark for mark, name in re.findall(r"^\| (.) .*Block.track_(\w+)", output, re.M)}
    assert {name for name, mark in marks.items() if mark == "x"} == {
        "time",
        "first_call_time",
        "peak_memory",
        "held_memory",
    }
    assert "one time is paired and the other is not" in output
    assert (
        json.loads(project.run("kernelwatch", "regressions", "--json", "-b", "time|memory")) == []
    )
    project.run("asv", "publish")
    assert project.published("index.json")["params"]["method"] == ["current", "earlier"]
    listed = project.published("regressions.json")["regressions"]
    assert not [entry for entry in listed if "error" not in entry[0]]
