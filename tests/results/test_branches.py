"""Two git branches that measure at one commit."""

import json

import pytest
from support.projects import Project
from support.results import BENCHMARK, cells_of, number, run_of, setup

from kernelwatch.asv_plugin import exporting
from kernelwatch.project import vcs
from kernelwatch.results import asv_files, store
from kernelwatch.system import files


def as_runs(results, values):
    store.add(run_of({name: number(value) for name, value in values.items()}), results)
    exporting.refresh(results, "box")


def in_format_1(results, values):
    values = {"both": 1.0, **values}
    data = {**setup(), "commit_hash": "a" * 40, "date": 0, "version": 2}
    data["result_columns"] = ["result", "params", "version", "started_at"]
    data["results"] = {BENCHMARK: [list(values.values()), [list(values)], "1", len(values)]}
    files.write_atomically(results / "box/aaaaaaaa-kernelwatch-py3.json", json.dumps(data).encode())


@pytest.fixture(params=["runs", "format 1", "one of each"])
def project(tmp_path, request):
    project = Project(tmp_path)
    project.git("init", "-q", "-b", "main")

    def record(branch, write, values, benchmark):
        project.git("checkout", "-q", "-b", branch, *(["base"] if branch != "base" else []))
        write(tmp_path / "results", values)
        definitions = {"version": 2, benchmark: {"unit": branch}}
        files.write_json(tmp_path / "results/benchmarks.json", definitions)
        project.git("add", "--all")
        project.git("commit", "-q", "-m", branch)

    first = as_runs if request.param == "runs" else in_format_1
    record("base", first, {"both": 1.0}, "old")
    record("one", first, {"a": 2.0, "clash": 5.0}, "first")
    second = in_format_1 if request.param == "format 1" else as_runs
    record("other", second, {"b": 3.0, "clash": 6.0}, "second")
    return project


def assert_whole(project):
    cells = cells_of(*project.points().values())
    assert sorted(cells.pop("clash").values) == [5, 6]
    assert {name: cell.value for name, cell in cells.items()} == {"both": 1, "a": 2, "b": 3}
    assert store.definitions(project.path / "results").keys() >= {"first", "second"}


def assert_exported(project):
    (path,) = asv_files.paths(project.path / "results/box")
    row = asv_files.rows_of(json.loads(path.read_text()))[BENCHMARK]
    assert {name for (name,) in asv_files.cases_in(row)} == {"both", "a", "b", "clash"}
    exporting.refresh(project.path / "results", "box")
    assert "runs" not in json.loads(path.read_text())["kernelwatch"]
    assert_whole(project)


def test_with_the_driver_there_is_no_conflict(project):
    for _ in range(2):
        vcs.set_merge_driver(project.path, project.path / "results")
    project.git("merge", "-q", "--no-edit", "one")
    assert_whole(project)
    assert_exported(project)
    assert (project.path / ".git/info/attributes").read_text().count("merge=") == 1


@pytest.mark.parametrize("style", ["merge", "diff3"])
def test_without_it_both_sides_of_the_conflict_are_kept(project, style):
    with pytest.raises(Exception, match="exit status 1"):
        project.git("-c", f"merge.conflictStyle={style}", "merge", "one")
    conflicted = project.snapshot()
    assert_whole(project)
    assert project.snapshot() == conflicted
    store.mend(project.path / "results")
    assert_exported(project)
    assert not list(project.path.rglob("*.damaged*"))
