"""Trials of made-up releases of DGL beside the real torch, and the steps on the real libraries."""

import sys

import pytest
from support.projects import VERSION, Project, only_index, releases_toml, write_wheel

from kernelwatch.environments import extensions
from kernelwatch.jobs import pair_trials
from kernelwatch.results import trials
from kernelwatch.results.trials import PairOutcome
from kernelwatch.workloads.trials import IMPORT, STEP
from kernelwatch.workloads.trials.case import TrialCase

DGL = """
import os, types, torch
__version__ = "{version}"
class DGLError(Exception): pass
def graph(edges, num_nodes):
    return types.SimpleNamespace(edges=edges, create_formats_=lambda: None)
def gspmm(graph, operation, reduction, dense, values):
    cols, rows = (end.long() for end in graph.edges)
    return torch.zeros_like(dense).index_add(0, rows, dense[cols] * values)
ops = types.SimpleNamespace(gspmm=gspmm)
{fault}
"""
# By version: what is wrong with it, and the outcome and part of the reason that it must get.
RELEASES = {
    "1.1": ("", PairOutcome.WORKS, ""),
    "1.2": ("open(__file__ + '.so')", PairOutcome.NOT_IMPORTABLE, "directory: 'dgl.py.so'"),
    "1.3": ("os.abort()", PairOutcome.NOT_IMPORTABLE, "killed by SIGABRT"),
    "1.4": ("del ops.gspmm", PairOutcome.STEP_FAILS, "no attribute 'gspmm'"),
    "1.5": ("ops.gspmm = lambda *given: 1.5 * gspmm(*given)", PairOutcome.WRONG, "50% off"),
    "1.6": ("import pydantic", PairOutcome.WORKS, ""),
    "1.7": ("", PairOutcome.NOT_INSTALLABLE, "torch<2"),
    "1.8": ("from tqdm import of_release_99", PairOutcome.WORKS, ""),  # torch imports tqdm too
}
REQUIRES = {"1.7": ["torch<2"], "1.8": ["tqdm>=99"]}
NOT_ON_THE_INDEX = "1.9"
ROW = '[[library]]\nname = "{}"\nversion = "{}"\ndate = 2024-01-01\nstack = "torch-{}"\n'


def test_each_outcome_is_told_apart_and_only_what_is_missing_is_tried(tmp_path):
    index = tmp_path / "index"
    for version, (fault, _, _) in RELEASES.items():
        source = {"dgl.py": DGL.format(version=version, fault=fault)}
        write_wheel(index, "dgl", version, source, requires=REQUIRES.get(version, ()))
    write_wheel(index, "pydantic", "2.0", {"pydantic.py": ""})
    write_wheel(index, "tqdm", "99", {"tqdm.py": "tqdm = of_release_99 = None"})
    write_wheel(index, "torch", "1.13.1", {})
    env = {**only_index(index), "KERNELWATCH_PYTHON": sys.executable, "KERNELWATCH_COMPILE": "0"}
    project = Project.create(tmp_path, [VERSION], (), **env)
    rows = [ROW.format("dgl", version, VERSION) for version in (*RELEASES, NOT_ON_THE_INDEX)]
    rows.append(ROW.format("torch-sparse", "0.5", VERSION))
    row = releases_toml([VERSION], extra='extensions = ["torch-scatter==2.1.2"]\n')
    (project.path / "releases.toml").write_text(row + "".join(rows))

    said = project.run("kernelwatch", "releases", "--try-pairs", status=2)
    assert "2 of 10 pairs could not be tried" in said and "KERNELWATCH_COMPILE=1" in said
    stored = {trial.pair.version: trial for trial in trials.read(project.path / "results")}
    assert stored.keys() == RELEASES.keys()
    for version, (_, outcome, reason) in RELEASES.items():
        assert stored[version].outcome is outcome and reason in stored[version].reason
    assert stored["1.6"].needs == (*stored["1.1"].needs, "pydantic")
    assert stored["1.1"].imported["dgl"] == "1.1"
    assert str(tmp_path) not in (project.path / "results" / trials.FILE_NAME).read_text()
    assert not any((tmp_path / "cache/overlays").iterdir())

    assert "no pair is left" in project.run("kernelwatch", "releases", "--try-pairs", "dgl-1.7")
    project.run("kernelwatch", "releases", "--try-pairs", "dgl-1.7", "--again")
    assert len(trials.read(project.path / "results")) == len(RELEASES) + 1


def test_a_compile_that_fails_for_want_of_headers_is_no_fault_of_the_pair():
    of_the_pair = extensions.CompileFailed("x does not compile: error: no match\nThe log is /a/b")
    assert pair_trials._why_not_installable(of_the_pair) == "x does not compile: error: no match"
    with pytest.raises(extensions.CompileFailed):
        pair_trials._why_not_installable(extensions.CompileFailed("error: Python.h: No such file"))


@pytest.mark.parametrize("module", ["torch_geometric", "dgl", "torch_sparse"])
def test_the_real_library_takes_its_step(module):
    readings = dict(TrialCase(module, []).measure())
    assert list(readings) == [IMPORT, STEP] and 0 < readings[STEP].value < 1e-3
