import shutil
import sys
from pathlib import Path

import pytest
from packaging.version import Version
from support.projects import PYTHON, Project, only_index, releases_toml, write_wheel

from kernelwatch.environments import installer, new_rows, overlays, package_index, stacks
from kernelwatch.errors import UserError
from kernelwatch.jobs import bisection
from kernelwatch.project import release_names, releases

TINY_TORCH = """
from types import SimpleNamespace
__version__, version = {!r}, SimpleNamespace(cuda=None)
cuda = SimpleNamespace(is_available=bool)
"""
ROWS = releases_toml(["2.2.1", "2.5.1"], extra='packages = ["numpy==2.1.3", "dgl==1.1.3", "six"]\n')


def torch_wheel(folder, version, **options):
    return write_wheel(
        folder, "torch", version, {"torch.py": TINY_TORCH.format(version)}, **options
    )


@pytest.fixture
def project(tmp_path, cache, monkeypatch):
    index = tmp_path / "index"
    for name, value in only_index(index).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(package_index, "PYTHONS", [PYTHON, "3.14"])
    for version in ("2.2.2", "2.3.0", "2.9.0", "2.10.0rc1"):
        torch_wheel(index, version)
    torch_wheel(index, "2.9.1", python="cp314")
    others = {
        "numpy": ["1.26.4", "2.0.0", "2.1.3", "2.3.0"],
        "dgl": ["1.1.3", "2.1.0"],
        "six": ["1"],
    }
    for name, versions in others.items():
        for version in versions:
            write_wheel(index, name, version, {f"{name}.py": f"SOURCE = {name!r}"})
    (tmp_path / "releases.toml").write_bytes(ROWS.replace("\n", "\r\n").encode("utf-8-sig"))
    return tmp_path


def add(project, name):
    return new_rows.add(project, release_names.parse(name))


@pytest.mark.parametrize(
    ("name", "numpy"), [("v2.2.2", "1.26.4"), ("torch-2.3", "2.1.3"), ("2.10.0rc1", "2.3.0")]
)
def test_companions_are_resolved_for_the_release_and_pinned(project, name, numpy):
    row = add(project, name)
    assert row.packages == (f"numpy=={numpy}", "dgl==1.1.3", "six==1")
    assert row.python == PYTHON and row.name.count(".") == 2
    assert add(project, name) == row == releases.load(project).find(row.name)


def test_a_release_without_a_wheel_is_found_unless_it_would_take_a_long_compile(project):
    for name in ("torch_geometric-2.3.1", "numpy-1.21.0"):
        (project / f"index/{name}.tar.gz").touch()
    assert add(project, "torch-geometric-2.3.1").name == "torch-geometric-2.3.1"
    with pytest.raises(UserError, match=r"no numpy-1\.21\.0 for this machine"):
        add(project, "numpy-1.21.0")


COPYING_BACKEND = """
import glob, shutil

def build_wheel(folder, *_):
    (wheel,) = glob.glob("*.whl")
    shutil.copy(wheel, folder)
    return wheel
"""


@pytest.mark.parametrize("tag", ["py3", f"cp{PYTHON.replace('.', '')}"])
def test_source_is_built_for_a_nodes_python_only_if_it_suits_that_too(project, tag):
    source = project / "pure-1"
    write_wheel(source, "pure", "1", {"pure.py": ""}, python=tag)
    (source / "backend.py").write_text(COPYING_BACKEND)
    (source / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    shutil.make_archive(project / "index/pure-1", "gztar", project, source.name)
    given = releases.Overlay("pure", "1"), Path(sys.executable), "3.14"
    if tag == "py3":
        assert (overlays.folder_of(*given) / "pure.py").exists()
    else:
        wrapped = r"not\s+compatible\s+with\s+the\s+target\s+Python"  # uv wraps its lines
        with pytest.raises(UserError, match=wrapped):
            overlays.folder_of(*given)


def test_the_newest_final_release_is_added_once_with_a_python_that_it_has(project):
    row = new_rows.add_newest(project)
    assert (row.name, row.python) == ("torch-2.9.1", "3.14")
    assert new_rows.add_newest(project) is None


def test_a_mistyped_version_gets_the_nearest_and_no_row(project):
    before = (project / "releases.toml").read_bytes()
    with pytest.raises(
        UserError, match=r"no torch-2.8.7 .* nearest are 2.2.2, 2.3.0, 2.9.0, 2.9.1"
    ):
        add(project, "2.8.7")
    assert (project / "releases.toml").read_bytes() == before


def test_a_librarys_axis_lies_on_one_stack_where_all_its_versions_run(project):
    found = [add(project, name) for name in ("dgl-1.1.3", "dgl==2.1.0", "numpy-1.26.4")]
    assert [row.stack_name for row in found] == ["torch-2.2.1", "torch-2.2.1", "torch-2.5.1"]
    assert list(releases.load(project).axes) == ["releases", "dgl", "numpy"]


def test_a_wheel_is_a_release_of_its_own(project):
    row = add(project, str(torch_wheel(project / "my builds", "2.9.0")))
    assert row.name == "torch-2.9.0+wheel"
    stack = stacks.Stack(row)
    stack.create()
    (origin,) = stack.folder.glob("venv/lib/*/site-packages/torch-*/direct_url.json")
    assert "my%20builds" in origin.read_text()


def test_a_row_takes_each_package_from_the_index_that_it_names(project):
    torch_wheel(project / "cu118", "2.9.0+cu118")
    write_wheel(project / "dgl", "dgl", "1.1.3", {"dgl.py": "SOURCE = 'cuda'"})
    indexes = f'indexes = {{ torch = "{project}/cu118", dgl = "{project}/dgl" }}'
    rows = releases_toml(["2.9.0"], extra=f'packages = ["dgl==1.1.3", "six"]\n{indexes}')
    (project / "releases.toml").write_text(rows)
    stack = stacks.Stack(releases.load(project).pinned)
    stack.create()
    code = "import dgl, six, torch; print(torch.__version__, dgl.SOURCE)"
    assert Project(project).run(stack.python, "-c", code) == "2.9.0+cu118 cuda\n"


@pytest.mark.parametrize(
    ("place", "is_index"),
    [("https://example.invalid/whl/cu118", True), ("https://example.invalid/repo.html", False)],
)
def test_an_address_is_an_index_unless_it_is_a_page_of_links(place, is_index):
    places = installer.Places.only(place)
    assert (places.index, places.links) == ((place, []) if is_index else (None, [place]))


def test_a_bisection_tries_the_patch_releases_that_have_no_row(tmp_path, monkeypatch):
    (tmp_path / releases.FILE_NAME).write_text(releases_toml(["2.6.0", "2.7.1"]))
    listed = {*map(Version, ["2.5.1", "2.6.0", "2.7.0rc1", "2.7.0+cpu", "2.7.1", "2.8.0"])}
    monkeypatch.setattr(package_index, "versions", lambda *_: package_index.Listing(listed, []))
    first, last = ends = [row.id for row in releases.load(tmp_path).rows]
    assert bisection.with_patch_releases(tmp_path, ends) == [first, "torch-2.7.0", last]

    def unreachable(*_):
        raise UserError("The index did not answer.")

    monkeypatch.setattr(package_index, "versions", unreachable)
    assert bisection.with_patch_releases(tmp_path, ends) == ends
