"""The file of trials only grows, survives merges and damage, and disturbs no other reader."""

import dataclasses
import json
import re

import pytest
from asv.results import iter_results_paths
from support.projects import ROOT, Project

from kernelwatch.project import compatibility
from kernelwatch.results import store, trials
from kernelwatch.results.trials import Pair, PairOutcome, PairTrial

# As the first release with this file wrote it. Every later one must read it.
FORMAT_1 = (
    '{"format": 1, "pair": {"torch": "2.3.1", "library": "dgl", "version": "2.1.0"}, "outcome":'
    ' "cannot be imported", "reason": "FileNotFoundError: no GraphBolt", "needs": ["pandas"],'
    ' "imported": {"torch": "2.3.1+cu121"}, "python": "3.11", "platform": "linux-x86_64",'
    ' "finished": "2027-01-02T15:00:00Z"}\n'
)
FIRST = PairTrial(
    Pair("2.3.1", "dgl", "2.1.0"),
    PairOutcome.NOT_IMPORTABLE,
    "FileNotFoundError: no GraphBolt",
    ("pandas",),
    {"torch": "2.3.1+cu121"},
    "3.11",
    "linux-x86_64",
    "2027-01-02T15:00:00Z",
)


def later(day):
    return dataclasses.replace(FIRST, reason="two\nlines ‘é’", finished=f"2027-02-0{day}T00:00:00Z")


def test_format_1_is_read_and_extended(tmp_path):
    (tmp_path / trials.FILE_NAME).write_text(FORMAT_1)
    for trial in (later(2), later(1), later(2)):
        trials.add(trial, tmp_path)
    assert trials.read(tmp_path) == [FIRST, later(1), later(2)]
    assert (tmp_path / trials.FILE_NAME).read_text().startswith(FORMAT_1)


@pytest.mark.parametrize("has_rule", [True, False])
def test_a_merge_keeps_the_trials_of_both_branches(tmp_path, has_rule):
    project, results = Project(tmp_path), tmp_path / "results"
    project.git("init", "-q", "-b", "main")
    if not has_rule:
        (tmp_path / ".gitignore").write_text(".gitattributes")
    trials.add(FIRST, results)
    project.git("add", "results")
    start = project.commit()
    for day in (1, 2):
        project.git("checkout", "-q", "-b", f"day-{day}", start)
        trials.add(later(day), results)
        project.git("add", "results")
        project.commit()
    if not has_rule:
        (results / ".gitattributes").unlink()
    merge = ["-c", "user.name=A", "-c", "user.email=a@example.invalid", "merge", "day-1"]
    project.run("/usr/bin/env", "git", *merge, status=0 if has_rule else 1)
    assert trials.read(results) == [FIRST, later(1), later(2)]
    trials.add(later(3), results)
    lines = (results / trials.FILE_NAME).read_text().splitlines()
    assert len(list(map(json.loads, lines))) == 4


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (FORMAT_1[:90], "JSONDecodeError"),
        ("[]", "TypeError"),
        ('{"format": 2}', "needs a newer kernelwatch"),
        (FORMAT_1.replace('"pandas"', '"--index-url=x"'), "InvalidRequirement"),
        (FORMAT_1.replace('"2.3.1"', '"new"'), "InvalidVersion"),
    ],
)
def test_a_line_that_cannot_be_read_is_named_and_kept(tmp_path, capsys, line, cause):
    (tmp_path / trials.FILE_NAME).write_text(FORMAT_1 + line)
    trials.add(later(1), tmp_path)
    assert trials.read(tmp_path) == [FIRST, later(1)]
    assert cause in capsys.readouterr().err
    assert line in (tmp_path / trials.FILE_NAME).read_text()


def test_the_readers_of_runs_pass_it_over(tmp_path, capsys):
    trials.add(FIRST, tmp_path)
    store.mend(tmp_path)
    assert store.read(tmp_path) == [] == list(iter_results_paths(tmp_path))
    assert trials.read(tmp_path) == [FIRST]
    assert capsys.readouterr() == ("", "")


def test_the_published_trials_are_whole_and_name_no_folder():
    text = (ROOT / "results" / trials.FILE_NAME).read_text()
    assert len(trials.published()) == len(text.splitlines()) > 150
    assert not re.search(r"/\w+/", text)
    for trial in trials.published():
        assert bool(trial.reason) == trial.outcome.is_failure
        if trial.outcome is PairOutcome.WORKS:
            assert trial.imported["torch"].partition("+")[0] == trial.pair.torch
            assert trial.imported[trial.pair.library] == trial.pair.version


def test_the_rules_for_new_rows_forbid_no_pair_that_works():
    for trial in trials.published():
        if trial.outcome is PairOutcome.WORKS:
            assert compatibility.runs(trial.pair.library, trial.pair.version, trial.pair.torch)
