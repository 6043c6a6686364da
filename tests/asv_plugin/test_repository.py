import pytest
from asv import util
from support.projects import Project

from kernelwatch.asv_plugin.repository import Timeline


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("repo"), ["1.0", "1.9", "1.10", "2.0"])
    project.commit()
    return project


@pytest.fixture
def timeline(project):
    return Timeline(str(project.path), "unused")


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("torch-1.9..torch-2.0", "2.0 1.10 1.9"),
        ("torch-1.10..", "2.0 1.10"),
        ("..torch-1.9", "1.9 1.0"),
        ("torch-1.9", "1.9"),
        ("torch-1.9^!", "1.9"),
        ("releases~2..releases^", "1.10 1.9"),
        ("releases", "2.0 1.10 1.9 1.0"),
        ("^torch-1.9 torch-2.0", "2.0 1.10"),
        ("torch-2.0..torch-1.0", ""),
        ("1.9..v1.10.0", "1.10 1.9"),
        ("torch==2.0^", "1.10"),
    ],
)
def test_ranges_of_releases(timeline, spec, expected):
    names = [timeline.get_name_from_hash(id) for id in timeline.get_hashes_from_range(spec)]
    assert names == [f"torch-{version}" for version in expected.split()]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("torch-1.9..HEAD", "mixes a release with a commit"),
        ("torch-7.7", "torch-7.7 is not in releases.toml"),
        ("torch-1.0^", "before the first row"),
        ("nonsense..HEAD", "no range of commits or releases"),
    ],
)
def test_a_bad_range_names_its_fault(timeline, spec, message):
    with pytest.raises(util.UserError, match=message):
        timeline.get_hashes_from_range(spec)


def test_commits_are_gits_under_any_branch_name(timeline, project):
    head, first = project.git("rev-list", "HEAD").split()
    assert timeline.get_branch_commits("HEAD") == [head, first]
    assert timeline.get_hashes_from_range("HEAD~1..some-branch") == [head]
    assert timeline.get_branch_name("HEAD") == "main"
    assert set(timeline.get_tags()) == {"torch-1.0", "torch-1.9", "torch-1.10", "torch-2.0"}


def test_a_tag_of_the_users_goes_before_a_short_name(tmp_path):
    project = Project.create(tmp_path, ["1.9", "2.0"])
    project.git("tag", "v2.0")
    timeline = Timeline(str(project.path), "unused")
    assert timeline.get_hash_from_name("v2.0") == project.git("rev-parse", "HEAD")
    assert timeline.get_hash_from_name("2.0") == timeline.get_hash_from_name("torch-2.0")
