"""A library's releases as overlays: named with no row, measured, compared, published and packed."""

import json
import shlex

import pytest
from support.projects import Project, new_cache, only_index, without_torch, write_wheel

# Stands in for DGL, which needs a package that the interpreter lacks.
LIBRARY = "import dgl_needs_this\n__version__ = {version!r}\nCOPIES = {copies}\n"
BENCHMARKS = """
import torch
from kernelwatch import Operator, require_library

class Uses(Operator):
    version, modes = "1", ["inference"]

    def build(self, size):
        copies = require_library("dgl").COPIES
        return lambda x: x.repeat(copies)[: len(x)], torch.ones(100_000)

class Ignores(Operator):
    version, modes = "1", ["inference"]

    def build(self, size):
        return torch.neg, torch.ones(100_000)
"""
MEMORY = "track_peak_memory.'cpu'"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    write_wheel(folder / "index", "dgl_needs_this", "1", {"dgl_needs_this.py": ""})
    for version, copies in {"7.0.0": 1, "7.1.0": 3, "7.2.0": 3}.items():
        files = {"dgl/__init__.py": LIBRARY.format(version=version, copies=copies)}
        write_wheel(folder / "index", "dgl", version, files, requires=["dgl-needs-this"])
    env = {"KERNELWATCH_CACHE": new_cache(folder), **only_index(folder / "index")}
    project = Project.started(folder, ["dtypes"], **env)
    (project.path / "benchmarks/mine.py").write_text(BENCHMARKS)
    assert "`asv run dgl-7.0.0` adds" in project.run(
        "asv", "compare", "dgl-7.0.0", "HEAD", status=1
    )
    project.run("asv", "run", "dgl-7.0.0..dgl-7.1.0", "-b", MEMORY)
    return project


def test_only_the_cases_that_use_it_are_measured_and_compared(project):
    measured = {
        (name, cell.reading.provenance["dgl"])
        for p in project.points().values()
        for name, _, cell in p.cells()
    }
    assert measured == {("mine.Uses.track_peak_memory", version) for version in ("7.0.0", "7.1.0")}
    output = project.run("asv", "compare", "dgl-7.0.0", "dgl==7.1.0")
    assert "rose 3×" in output and "Also changed" not in output
    for options in ([], ["--results", "results"]):
        (found,) = json.loads(project.run("kernelwatch", "regressions", "--json", *options))
        assert (found["axis"], found["after"], found["tell_apart"]) == ("dgl", "dgl-7.1.0", None)


def test_the_site_and_asvs_graphs_have_the_axis(project):
    assert "Couldn't find" not in project.run("asv", "publish")
    page = (project.path / "html/index.html").read_text()
    assert "rose 3× on the CPU between DGL 7.0.0 and 7.1.0" in page
    assert {graph["branch"] for graph in project.published("index.json")["graph_param_list"]} == {
        "dgl"
    }


def test_an_overlay_travels_in_a_pack(project, tmp_path):
    said = project.run("kernelwatch", "pack", "--library", "dgl-7.2.0")
    command = shlex.split(said.partition("On the node, run: ")[2].splitlines()[0])
    project.run(*command, "-b", MEMORY, PIP_FIND_LINKS="", KERNELWATCH_CACHE=new_cache(tmp_path))
    assert "Imported 1 results" in project.run("kernelwatch", "import", "kernelwatch-bundle.json")
    assert "has no dgl-7.0.0" in project.run(
        *command[:2], "--release", "dgl-7.0.0", "-o", "x", "--python", without_torch(), status=2
    )
