"""What each release stored is opened, extended and published.

That release wrote its folder, by `init`, `asv run`, `check`, `accept` and a run of a pack.
That of 853e830 also holds an `asv rm`, after which the benchmark was measured again.
"""

import itertools
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.projects import ROOT, Project

from kernelwatch.analysis import history
from kernelwatch.asv_plugin import exporting
from kernelwatch.results import asv_files, format1, runs, store

CASE = "'cpu', 4096.*'training'"
FORMAT_1 = ("d216736", "982f8ae")
RELEASES = (*FORMAT_1, "853e830", "9bd1c8d")


def opened(folder, release):
    stored = Path(__file__).parent / release
    project = Project(folder, {"KERNELWATCH_PYTHON": sys.executable})
    project.git("init", "-q", "-b", "main")
    commits = (stored / "commits.fast-import").read_bytes()
    subprocess.run(["git", "fast-import", "--quiet"], cwd=folder, input=commits, check=True)
    project.git("checkout", "-q", "-f", "main")
    shutil.copytree(stored / "results", folder / "results")
    shutil.copy(stored / "accepted.json", folder)
    return project


def values(project):
    points = project.points().items()
    return {(id, *key): cell.value for id, point in points for *key, cell in point.cells()}


@pytest.mark.parametrize("release", RELEASES)
def test_a_history_a_check_a_bundle_and_an_acceptance(tmp_path, release):
    project = opened(tmp_path, release)
    before, after = (project.git("rev-parse", name) for name in ("HEAD~1", "HEAD"))
    stored, files = values(project), project.snapshot()
    assert len(stored) == 14 and None not in stored.values()

    outputs = [project.run("kernelwatch", "migrate") for _ in range(2)]
    assert ["Commit it" in output for output in outputs] == [release == "d216736", False]
    table = project.run("asv", "compare", before, after)
    marks = {name: mark for mark, name in re.findall(r"^\| (.) .*Block.track_(\w+)", table, re.M)}
    assert marks["peak_memory"] == "+"
    assert (marks["first_call_time"] == "x") == (release == "d216736")  # which paired no time
    checked = project.run("kernelwatch", "check", before, after, "-b", "plain", "--no-save")
    assert "accepted: A wider block fits better." in checked
    found = json.loads(project.run("kernelwatch", "regressions", "--json", "-b", "peak_memory"))
    assert [one["after"] for one in found] == [after]
    output = project.run("kernelwatch", "accept", before, after, "--reason", "From the old check.")
    assert "Accepted plain.track_width" in output
    assert project.snapshot() == files

    bundle = Path(__file__).parent / release / "bundle.json"
    assert "Imported 6 results" in project.run("kernelwatch", "import", bundle)
    assert "Nothing new" in project.run("kernelwatch", "import", bundle)
    newest = project.commit()
    project.run("asv", "run", "HEAD", "-b", "example.*peak_memory.*" + CASE, "-b", "plain")
    extended = values(project)
    assert stored.items() <= extended.items() and len(extended) == 14 + 6 + 2

    project.run("asv", "publish")
    histories = project.published("data/results.json")["histories"]
    metrics = (m for h in histories for case in h["cases"] for m in case["metrics"].values())
    assert sum(value is not None for m in metrics for value in m["values"]) == len(extended)
    assert {p["name"] for h in histories for p in h["points"]} == {before, after, newest}


def test_the_operators_of_a_stored_check_still_explain_its_step(tmp_path):
    project = opened(tmp_path, "982f8ae")
    path = min(tmp_path.glob("results/*/checks/*.check"))
    case = next(c for c in json.loads(path.read_text())["cases"] if c["unit"] == "seconds")
    for result in tmp_path.glob("results/*/*-py3.json"):
        result.unlink()
    (found,) = json.loads(project.run("kernelwatch", "regressions", "--json", "-b", "track_time"))
    assert (found["ratio"], found["check"]) == (pytest.approx(case["ratio"]), "confirmed")
    assert found["operators"][0]["name"] == case["operators"][0]["name"]
    for side in ("before", "after"):
        assert found["operators"][0][side] == pytest.approx(case["operators"][0][side], rel=0.01)


def result_files():
    fixtures = (Path(__file__).parent / release / "results" for release in FORMAT_1)
    folders = (folder for results in (*fixtures, ROOT / "results") for folder in results.glob("*/"))
    return [path for folder in folders for path in asv_files.paths(folder)[:2]]


@pytest.mark.parametrize("path", result_files(), ids=lambda path: path.name[:8])
def test_a_result_file_gives_the_numbers_and_outcomes_that_it_stored(path):
    data = json.loads(path.read_text())
    if data["kernelwatch"]["format"] != 1:
        pytest.skip("it is an export")
    run = runs.decode(json.loads(runs.to_bytes(format1.run_from_result(data))))
    (point,) = history.points_of([run], store.definitions(path.parents[1]))
    for name, row in asv_files.rows_of(data).items():
        notes, grid = data["kernelwatch"]["notes"][name], itertools.product(*row["params"])
        for params, value, note in zip(grid, row["result"], notes, strict=True):
            cell = point.cell(name, params)
            if note and "outcome" in note:
                assert (cell.reading.outcome, cell.reading.reason) == (
                    note["outcome"],
                    note["reason"],
                )
            elif note and not any(name == old[0] for old in data["kernelwatch"]["superseded"]):
                assert cell.value == pytest.approx(value)
                assert (
                    cell.reading.provenance == data["kernelwatch"]["provenance"][note["provenance"]]
                )


@pytest.mark.parametrize("release", FORMAT_1)
def test_a_file_is_kept_as_a_run_before_it_is_rewritten(tmp_path, release):
    project = opened(tmp_path, release)
    results = tmp_path / "results"
    stored = store.read(results)
    for path in asv_files.paths(results / stored[0].machine):
        exporting.refresh(results, stored[0].machine, fresh=[json.loads(path.read_text())])
        assert json.loads(path.read_text())["kernelwatch"] == {"format": 2}
    assert list(map(runs.to_bytes, store.read(results))) == list(map(runs.to_bytes, stored))
    assert len(values(project)) == 14
