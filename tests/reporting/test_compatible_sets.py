"""`kernelwatch releases --compatible`, on made-up trials and on the published ones."""

import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version
from support.projects import releases_toml

from kernelwatch.analysis.compatibility_table import CompatibilityTable
from kernelwatch.cli import main
from kernelwatch.project import new_history
from kernelwatch.reporting import compatible_sets
from kernelwatch.reporting.checks import known_breaks
from kernelwatch.results import trials
from kernelwatch.results.trials import Pair, PairOutcome, PairTrial

WORKS, NOT_IMPORTABLE = PairOutcome.WORKS, PairOutcome.NOT_IMPORTABLE
TO_COMPILE = ("setuptools<70", "torch-scatter==2.1.2")
MADE_UP = [
    PairTrial(Pair("2.9.0", "dgl", "1.9"), WORKS, needs=("numpy<2", "setuptools")),
    PairTrial(Pair("2.9.0", "dgl", "1.10"), WORKS, needs=("numpy<2", "setuptools")),
    PairTrial(Pair("2.9.0", "dgl", "2.0rc1"), WORKS),
    PairTrial(Pair("2.9.0", "torch-sparse", "0.6"), WORKS, needs=TO_COMPILE),
    PairTrial(Pair("2.10.0", "dgl", "1.9"), WORKS),
    PairTrial(Pair("2.10.0", "dgl", "1.10"), NOT_IMPORTABLE, "OSError: no library"),
    PairTrial(Pair("2.10.0", "torch-sparse", "0.6"), PairOutcome.WRONG, "the output is 9% off"),
]


@pytest.fixture
def ask(tmp_path, monkeypatch, capsys):
    """In a history of the made-up trials, which also lists a torch that has none."""
    new_history.create(tmp_path / "history")
    monkeypatch.chdir(tmp_path / "history")
    monkeypatch.setattr(trials, "published", lambda: MADE_UP[:3])
    (tmp_path / "history/releases.toml").write_text(releases_toml(["1.13.1", "2.11.0"]))
    for trial in MADE_UP[3:]:
        trials.add(trial, tmp_path / "history/results")

    def run(*arguments, status=0):
        assert main.main(["releases", *arguments]) == status
        return "".join(capsys.readouterr())

    return run


def pasted(answer):
    return [shlex.split(line) for line in answer.splitlines() if line.startswith("  pip install")]


def test_a_torch_gets_the_newest_final_releases_and_all_that_they_need(ask):
    assert pasted(ask("--compatible", "2.9")) == [
        ["pip", "install", "torch==2.9.0", "dgl==1.10", "numpy<2", "setuptools<70"],
        ["pip", "install", "--no-build-isolation", "torch-sparse==0.6", "torch-scatter==2.1.2"],
    ]
    assert "'numpy<2'" in ask("--compatible", "2.9")  # or the shell would read a file


def test_what_fails_and_what_was_not_tried_are_told_apart(ask):
    answer = ask("--compatible", "torch-2.10.0")
    assert pasted(answer) == [["pip", "install", "torch==2.10.0", "dgl==1.9"]]
    assert "2.0rc1: not tried\n  1.10: cannot be imported\n      OSError: no library" in answer
    assert "0.6: wrong result\n      the output is 9% off" in answer
    assert "--try-pairs torch-2.10.0" in answer


def test_a_library_keeps_its_release_and_gets_the_newest_torch(ask):
    found = json.loads(ask("--compatible", "dgl==1.10", "--json"))
    assert found["install"][:2] == ["torch==2.9.0", "dgl==1.10"]
    outcomes = {trial["pair"]["torch"]: trial["outcome"] for trial in found["trials"]}
    assert outcomes == {"2.9.0": "works", "2.10.0": "cannot be imported", "2.11.0": "not tried"}


def test_no_set_is_made_up_for_a_release_without_trials(ask):
    answer = ask("--compatible", "torch-2.11.0", status=1)
    assert answer.startswith("Nothing is known to work with torch 2.11.0.") and not pasted(answer)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--compatible", "torch-2.9.5"], "The nearest that are: 2.9.0, 2.10.0, 2.11.0. To try it"),
        (["--compatible", "torch-1.13.1"], "They begin with torch 2.0"),
        (["--compatible", "torch-2.9.0+cpu"], "without +cpu"),
        (["--compatible", "pyg-2.8.1"], "--add torch-geometric-2.8.1"),
        (["--compatible", "numpy-2.0"], "torch, torch-geometric, dgl, torch-sparse"),
        (["--compatible", ""], "is not a package and a version"),
        (["--try-pairs", "dlg"], "dlg is not a package and a version"),
        (["--json"], "--json goes with --compatible"),
        (["--again"], "--again goes with --try-pairs"),
    ],
)
def test_a_mistake_is_named(ask, arguments, cause):
    assert cause in ask(*arguments, status=2)


VERSIONS = st.sampled_from(["2.1", "2.2", "2.10"])
PAIRS = st.builds(Pair, VERSIONS, st.just("dgl"), VERSIONS)


@given(st.lists(st.tuples(PAIRS, st.sampled_from(PairOutcome)), max_size=20), VERSIONS)
def test_the_set_is_the_newest_whose_latest_trial_works(outcomes, torch):
    stored = [PairTrial(*pair, finished=f"{day:02}") for day, pair in enumerate(outcomes)]
    working = [pair for pair, outcome in dict(outcomes).items() if outcome is WORKS]
    versions = [pair.version for pair in working if pair.torch == torch]
    expected = [f"torch=={torch}", f"dgl=={max(versions, key=Version)}"] if versions else []
    assert compatible_sets.for_torch(CompatibilityTable(stored[::-1]), torch).install == expected


def test_the_published_table_answers_outside_a_history(tmp_path, cache, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main.main(["releases", "--compatible", "dgl-2.1.0", "--json"]) == 0
    install = json.loads(capsys.readouterr().out)["install"]
    assert {"torch==2.2.1", "dgl==2.1.0", "numpy<2", "torchdata==0.7.1"} <= set(install)


@pytest.mark.parametrize(
    ("callee", "torch", "is_known"),
    [
        ("import torch_geometric", "2.16.0+cu132", True),
        ("import torch_geometric", "2.15.0", False),
        ("import dgl", "2.16.0", False),
        ("torch_geometric.nn.GCNConv", "2.16.0", False),
        ("", "2.16.0", False),
    ],
)
def test_a_failed_import_names_the_releases_that_work(callee, torch, is_known):
    said = known_breaks.failed_import(callee, {"torch": torch, "torch_geometric": "2.8.1"})
    assert said.endswith("the newest torch that works with this PyG is 2.15.0.") == is_known
    assert bool(said) == is_known
