import json

import pytest
from support.projects import Project
from support.results import cells_of, number, run_of

from kernelwatch.errors import UserError
from kernelwatch.project import releases
from kernelwatch.results import bundles


@pytest.fixture
def project(tmp_path):
    return Project.create(tmp_path, ["1.0"])


def merge(project, *offered, replace=False):
    version = offered[0].rings[0].version
    definitions = {"suite.track_it": {"version": version, "params": [["a"]]}}
    path = project.path / "bundle.json"
    bundles.write(bundles.Bundle(definitions, list(offered)), path)
    results = project.path / "results"
    return bundles.merge_into(bundles.read(path), project.path, results, replace=replace)


def release_point(project, value=1.0, torch="1.0+cu1", **options):
    return run_of(
        {"a": number(value, torch=torch)}, releases.load(project.path).pinned.id, **options
    )


def test_a_second_run_adds_evidence_and_another_version_is_refused(project):
    first = release_point(project)
    assert [merge(project, first) for _ in range(2)] == [1, 0]
    assert merge(project, release_point(project, 2.0)) == 1
    assert [cells_of(stored)["a"].values for stored in project.points().values()] == [(1, 2)]
    before = project.snapshot()
    with pytest.raises(UserError, match="version 1 here, 2 in the bundle"):
        merge(project, release_point(project, version="2"))
    assert project.snapshot() == before
    assert merge(project, release_point(project, 3.0, version="2"), replace=True) == 1
    assert [cells_of(stored)["a"].value for stored in project.points().values()] == [3.0]


def test_one_wrong_label_refuses_the_whole_bundle(project):
    head = project.git("rev-parse", "HEAD")
    for wrong, message in [
        (release_point(project, torch="1.1"), "torch-1.0 is wrong: the node had torch 1.1"),
        (run_of({"a": number(1.0, tunedops="other")}, head), "the node had other code"),
        (run_of({"a": number(1.0)}, "b" * 40), "neither a commit"),
        (run_of({"a": number(1.0)}, "../../x"), "neither a commit's hash"),
        (release_point(project, machine="../out"), "may hold only letters"),
    ]:
        with pytest.raises(UserError, match=message):
            merge(project, release_point(project, machine="fine"), wrong)
    assert project.snapshot() == {}


def test_other_hardware_cannot_take_a_machines_name(project):
    merge(project, release_point(project))
    other = release_point(project)
    other.setup["params"]["cpu"] = "faster"
    with pytest.raises(UserError, match="of other hardware"):
        merge(project, other)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"kernelwatch_bundle": 1, "bench', "cut short"),
        ("[]", "not a whole kernelwatch bundle"),
        (json.dumps({"kernelwatch_bundle": 3}), "upgrade it"),
    ],
)
def test_what_is_no_bundle_is_named(text, message, tmp_path):
    (tmp_path / "file").write_text(text)
    with pytest.raises(UserError, match=message):
        bundles.read(tmp_path / "file")
