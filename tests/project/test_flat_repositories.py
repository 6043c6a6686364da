"""`kernelwatch init .` where there is no package, through real asv."""

import json
import shutil

import pytest
from support.projects import Project, new_cache, without_torch

from kernelwatch.errors import UserError
from kernelwatch.project import adoption, baselines, releases, vcs, workflows

FILES = {
    "train.py": "raise SystemExit('the training has begun')",
    "model.py": "import pathlib\nfrom layers.wide import WIDTH\n"
    "COST = WIDTH * int(pathlib.Path(__file__).with_name('depth.txt').read_text())",
    "layers/wide.py": "WIDTH = 1",
    "depth.txt": "1",
}
BENCHMARK = "def track_cost():\n    import model\n    return model.COST\n"


def commit(project, files):
    for name, text in files.items():
        (project.path / name).parent.mkdir(parents=True, exist_ok=True)
        (project.path / name).write_text(text)
    project.git("add", "--all")
    return project.commit()


@pytest.fixture
def project(tmp_path):
    env = {"KERNELWATCH_PYTHON": without_torch(), "KERNELWATCH_CACHE": new_cache(tmp_path)}
    made = Project(tmp_path / "research", env)
    made.path.mkdir()
    made.git("init", "-q", "-b", "main")
    commit(made, {"README.md": "No code yet."})
    return made


def adopt(project, package=None):
    return adoption.adopt(project.path, package, name_at=None)


def costs(project):
    return {id: cell.value for id, point in project.points().items() for *_, cell in point.cells()}


def test_each_commit_is_measured_with_its_own_modules(project):
    first = commit(project, FILES)
    assert adopt(project).subject == "."
    assert "import train" not in (project.path / "benchmarks/example.py").read_text()
    adopted = commit(project, {"benchmarks/example.py": BENCHMARK, "results/notes.txt": ""})
    wider = commit(project, {"layers/wide.py": "WIDTH = 2"})
    deeper = commit(project, {"depth.txt": "3"})
    (project.path / "model.py").write_text("COST = 'not committed'")

    assert baselines.commit(project.path) == first
    assert vcs.tree_of(project.path, f"{first}^") is None
    assert "shares its results" in project.run("asv", "run", f"{first}^..HEAD")
    assert costs(project) == {first: 1, adopted: 1, wider: 2, deeper: 6}
    found = json.loads(project.run("kernelwatch", "regressions", "--json"))
    assert {(one["after"], one["note"]) for one in found} == {(wider, ""), (deeper, "")}


def test_a_pack_carries_the_modules(project):
    commit(project, {**FILES, "depth.txt": "5"})
    adopt(project)
    head = commit(project, {"benchmarks/example.py": BENCHMARK})
    project.run("kernelwatch", "pack")
    shutil.rmtree(project.path.parent / "cache/builds")  # a node has none
    python = project.env["KERNELWATCH_PYTHON"]
    project.run("python", "kernelwatch-node.pyz", "--commit", "HEAD", "--python", python)
    project.run("kernelwatch", "import", "kernelwatch-bundle.json")
    assert costs(project) == {head: 5}


def test_the_top_can_be_chosen_over_packages_and_needs_a_module(project):
    commit(project, {"setup.py": ""})
    for package, message in ((None, "no package"), (".", "no Python module")):
        with pytest.raises(UserError, match=message):
            adopt(project, package)
    commit(project, {**FILES, "layers/__init__.py": "", "utils/__init__.py": ""})
    with pytest.raises(UserError, match=r"several packages: layers, utils.*--package \."):
        adopt(project)
    adopt(project, "./")
    assert releases.load(project.path).is_flat
    workflows.add(project.path)
    assert 'paths: ["**"]' in (project.path / ".github/workflows/check.yml").read_text()
