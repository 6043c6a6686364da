"""Plain `asv run` and `asv compare`, in a history made by `init`, on a machine whose speed drifts.

The benchmarks read a clock of their own, so no verdict here depends on a real one.
"""

import json
import re

import pytest
from support.projects import ROOT, Project, without_torch

from kernelwatch.engine import needs
from kernelwatch.results import asv_files

BENCHMARKS = """
import os
now = 0.0
def work(name):
    global now
    import model
    now += getattr(model, name) * float(os.environ["SLOWNESS"]) / 1000
def time_old(): work("OLD")
def time_new(): work("NEW")
time_old.timer = time_new.timer = lambda: now
"""


class History(Project):
    def step(self, **costs):
        lines = (f"{name.upper()} = {cost}\n" for name, cost in costs.items())
        (self.path / "model/__init__.py").write_text("".join(lines))
        return self.commit()

    def visit(self, commit, slowness, *options, case="old", **env):
        return self.run(
            "asv", "run", f"{commit}^!", "-b", case, *options, SLOWNESS=str(slowness), **env
        )

    def mark(self, before, after):
        """With the ratio, of the one row."""
        table = self.run("asv", "compare", before, after)
        ((mark, ratio),) = re.findall(r"^\| (.) .*\| +~?(\S+) +\| plain", table, re.M)
        return mark, ratio

    def steps(self):
        """Where kernelwatch and asv's own page each see a regression."""
        self.run("asv", "publish")
        hashes = self.published("index.json")["revision_to_hash"]
        listed = self.published("regressions.json")["regressions"]
        theirs = {hashes[str(jump[1])] for *_, jumps in listed for jump in jumps}
        return {
            one["after"] for one in json.loads(self.run("kernelwatch", "regressions", "--json"))
        }, theirs


def exported(history, commit):
    (path,) = history.path.glob(f"results/*/{commit[:8]}-*.json")
    (row,) = asv_files.rows_of(json.loads(path.read_text())).values()
    return row


@pytest.fixture
def history(tmp_path):
    history = History.started(tmp_path, (), KERNELWATCH_PYTHON=without_torch())
    (history.path / "benchmarks/plain.py").write_text(BENCHMARKS)
    (history.path / "model/__init__.py").write_text("OLD = 10")
    history.git("commit", "--quiet", "--amend", "--all", "--no-edit")
    # A busy machine widens the intervals, and other tests keep this one busy.
    (tmp_path / "sitecustomize.py").write_text(
        "from kernelwatch.measure import interleaved\ninterleaved._DELAYED_SHARE = float('inf')"
    )
    history.env["ASV_PYTHONPATH"] = str(tmp_path)
    return history


def test_drift_is_no_step_and_a_fifth_is_one_even_when_the_baseline_moves(history):
    first, same, slower = history.step(old=10), history.step(old=10.0), history.step(old=12)
    output = history.visit(first, 1)
    assert (
        "the 1 timing:" in output
        and f"asv compare {history.git('rev-parse', first + '^')[:8]}" in output
    )
    history.visit(same, 2.3)
    assert history.mark(first, same) == (" ", "1.00")
    ((_, _, cell),) = history.points()[same].cells()
    assert (cell.value, cell.values[0]) == pytest.approx((0.010, 0.023), rel=1e-3)

    moved = history.step(old=40)
    rows = history.path / "releases.toml"
    rows.write_text(f'baseline = "{moved}"\n' + rows.read_text())
    history.visit(slower, 0.7)
    assert history.mark(same, slower) == ("+", "1.20")
    summary = history.run("asv", "compare", same, slower)
    assert "`plain.time_old` became 1.20× slower" in summary
    for options, mark in (("--factor=1.3", " "), ("--factor=1.1", "+"), ("--split", "+")):
        assert f"| {mark}  " in history.run("asv", "compare", same, slower, options)

    history.visit(moved, 5, "--quick")
    assert history.mark(slower, moved)[0] == "x"
    ours, asvs = history.steps()
    assert ours == asvs == {slower}
    stored = history.snapshot()
    said = history.run("python", "-m", "calibration", "steps", SLOWNESS="1", PYTHONPATH=str(ROOT))
    assert "Of 1 drawn from 1: {'confirmed': 1}" in said and history.snapshot() == stored

    rows.write_text(rows.read_text().replace(moved, "nope"))
    assert "baseline is 'nope'" in history.run("asv", "run", "HEAD", status=1)


def test_find_and_continuous_give_the_judges_verdict(history):
    commits = [history.step(old=cost) for cost in (10, 10.0, 15, 15.0)]
    env = {"SLOWNESS": "1", "KERNELWATCH_PAIRS": "2"}
    found = history.run("asv", "find", "--skip-save", f"{commits[0]}^..HEAD", "time_old", **env)
    assert f"Greatest regression found: {commits[2][:8]}" in found and not history.points()
    assert f"→ {commits[2][:8]}: plain.time_old is slower, by a ratio of 1.50" in found
    output = history.run("asv", "continuous", *commits[1:3], "-b", "old", status=1, **env)
    assert "PERFORMANCE DECREASED" in output and "1.5× slower" in output

    history.visit(commits[2], 1, "--append-samples", "-a", "rounds=2", KERNELWATCH_PAIRS="2")
    ((_, _, cell),) = history.points()[commits[2]].cells()
    assert cell.pairing.rounds > 2 and len(exported(history, commits[2])["samples"][0]) > 2

    history.run("asv", "rm", "-y", f"commit_hash={commits[1]}")
    history.run("asv", "rm", "-y", "benchmark=plain.time_old")
    assert not history.points()
    history.visit(commits[3], 1)
    assert list(history.points()) == [commits[3]]
    assert len(list(history.path.glob("results/*/*-py3.json"))) == 1


def test_no_step_from_a_removed_point_is_confirmed(history):
    first, second = history.step(old=10), history.step(old=20)
    history.visit(first, 1)
    history.run("asv", "rm", "-y", f"commit_hash={first}")
    history.visit(second, 1, KERNELWATCH_PAIRS="")
    assert history.points()[second].cell("plain.time_old", ()).pairing.rounds == needs.CHOSEN.fewest


def test_an_operator_and_an_all_reduce_are_paired_on_the_default_schedule(tmp_path):
    project = Project.started(tmp_path, ["example", "allreduce"])
    example = project.path / "benchmarks/example.py"
    one_case = 'sizes, modes = (256,), ["training"]'
    example.write_text(example.read_text().replace("sizes = (256, 4096)", one_case))
    said = project.run("asv", "run", "HEAD", KERNELWATCH_PAIRS="", KERNELWATCH_PRESET="quick")
    (point,) = project.points().values()
    times = [c for name, _, c in point.cells() if name.endswith("track_time") and c.value]
    paired = sum(bool(cell.pairing) for *_, cell in point.cells())
    assert len(times) == 2 and f"the {paired} timings" in said
    for cell in times:
        assert cell.pairing.rounds >= needs.RoundPlan().fewest
        assert cell.pairing.baselines[0][0].startswith("own-python@")
