"""Two git branches that measure at one commit."""

import json

import pytest
from support.projects import Project
from support.results import cells_of, number, point

from kernelwatch.project import vcs
from kernelwatch.results import branches, points, quarantine
from kernelwatch.system import files


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.git("init", "-q", "-b", "main")

    def record(branch, cells, benchmark):
        project.git("checkout", "-q", "-b", branch, *(["base"] if branch != "base" else []))
        points.write(point({"both": number(1.0), **cells}), tmp_path / "results")
        files.write_json(
            tmp_path / "results/benchmarks.json", {"version": 2, benchmark: {"unit": branch}}
        )
        project.git("add", "--all")
        project.git("commit", "-q", "-m", branch)

    record("base", {}, "old")
    record("one", {"a": number(2.0), "clash": number(5.0)}, "first")
    record("other", {"b": number(3.0), "clash": number(6.0)}, "second")
    return project


def assert_whole(results):
    (joined,) = points.read_all(results)
    values = {name: cell.value for name, cell in cells_of(joined).items()}
    ((_, kept),) = joined.superseded
    assert {values.pop("clash"), *(cell.value for cell in kept.cells.values())} == {5, 6}
    assert values == {"both": 1, "a": 2, "b": 3}
    assert json.loads((results / "benchmarks.json").read_text()).keys() == {
        "version",
        "first",
        "second",
    }


def test_with_the_driver_there_is_no_conflict(project):
    for _ in range(2):
        vcs.set_merge_driver(project.path, project.path / "results")
    project.git("merge", "-q", "--no-edit", "one")
    assert_whole(project.path / "results")
    assert (project.path / ".git/info/attributes").read_text().count("merge=") == 1


@pytest.mark.parametrize("style", ["merge", "diff3"])
def test_without_it_both_sides_of_the_conflict_are_kept(project, style):
    with pytest.raises(Exception, match="exit status 1"):
        project.git("-c", f"merge.conflictStyle={style}", "merge", "one")
    results = project.path / "results"
    assert [len(cells_of(one)) for one in branches.read_all(results)] == [4]
    quarantine.set_aside_damaged(results)
    assert_whole(results)
    assert not list(results.rglob("*.damaged*"))
