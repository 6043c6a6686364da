"""The gate, through real asv and real commits. No verdict here depends on a clock."""

import json
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from support.projects import BIN, CASE, VERSION, Project, new_cache, without_torch

# A subject that builds at once, and plain benchmarks that report its numbers.
BENCHMARKS = """
def track_cost():
    import tunedops
    return tunedops.COST
track_cost.unit = "operations"

class Cached:
    def setup_cache(self): return 7
    def track_works(self, seven):
        import tunedops
        return seven // tunedops.WORKS

def track_skipped():
    from asv_runner.benchmarks.mark import SkipNotImplemented
    raise SkipNotImplemented("not here")
"""
NOISY = """
import random
def track_noisy():
    with open({!r}, "a") as calls:  # whose number seeds each process
        calls.write(".")
        return random.Random(calls.tell()).lognormvariate(0, 3)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("check")
    project = Project.plain(folder, [VERSION], plain=BENCHMARKS)
    project.commits = []
    for cost, works in [(1, 1), (1.01, 1), (2, 1), (2, 1), (2.01, 0), (5, 0)]:
        module = f"COST, WORKS = {cost}, {works}"
        (project.path / "pkgsrc/tunedops/__init__.py").write_text(module)
        project.commits.append(project.commit())
    return project


def test_bisecting_reporting_and_accepting(project):
    first, _, slow, _, broken, slower = project.commits
    files = ["--markdown", "out/a.md", "--junit", "out/a.xml"]
    output = project.run("kernelwatch", "check", first, broken, "--bisect", *files, status=1)
    assert "1 broken, 1 higher, 1 not comparable" in output and "ZeroDivisionError" in output
    rows = (project.path / "out/a.md").read_text().splitlines()
    assert f"first bad: {slow[:8]} |" in next(row for row in rows if "cost" in row)
    assert f"first bad: {broken[:8]} |" in next(row for row in rows if "works" in row)
    assert ElementTree.parse(project.path / "out/a.xml").getroot().get("failures") == "2"

    project.run("kernelwatch", "accept", first, broken, "-b", "cost", "--reason", "it is safer")
    output = project.run("kernelwatch", "check", first, broken, "-b", "cost")
    assert "accepted: it is safer" in output
    project.run("kernelwatch", "check", first, slower, "-b", "cost", status=1)

    project.run("asv", "run", f"{first}..{broken}", "-b", "works", status=2)
    (found,) = json.loads(project.run("kernelwatch", "regressions", "--json", "-b", "works"))
    assert (found["kind"], found["after"]) == ("failure", broken)
    assert re.search(
        r"^\| \+ .* 2.0\d .*track_cost", project.run("asv", "compare", first, broken), re.M
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["HEAD", "HEAD", "-b", "skipped"], "Nothing was compared: on both sides, unsupported"),
        (["HEAD", "HEAD", "-b", "no such"], "No benchmark matches no such"),
        (["HEAD", "nonsense"], "neither a commit nor a release"),
        (["HEAD", "HEAD~1", "--bisect"], "the earlier one first"),
        (["HEAD", "HEAD", "-b", "("], "not a regular expression"),
        (["HEAD", "HEAD", "--threshold", "-1"], "not a positive number"),
    ],
)
def test_errors_exit_with_2(project, arguments, message):
    assert message in project.run("kernelwatch", "check", *arguments, status=2)


def test_a_check_that_has_not_ruled_out_a_slowdown_does_not_pass(project, tmp_path):
    (path := project.path / "benchmarks/noisy.py").write_text(NOISY.format(str(tmp_path / "calls")))
    options = ["-b", "noisy", "--budget", "8", "--risk", "0.0001"]
    output = project.run("kernelwatch", "check", "HEAD", "HEAD", *options, status=2)
    path.unlink()
    assert "Verdict: inconclusive: 1 result" in output and "not ruled out. --budget " in output


def test_two_packed_commits_are_checked_on_a_node_without_git(project, tmp_path):
    before, after = project.commits[1:3]
    project.run("kernelwatch", "pack", "--commit", before, "--commit", after)
    command = [sys.executable, project.path / "kernelwatch-node.pyz", "check", before, after]
    command += ["--python", without_torch()]
    env = {**os.environ, "PATH": str(tmp_path), "KERNELWATCH_CACHE": new_cache(tmp_path)}
    options = {"cwd": tmp_path, "env": env, "capture_output": True, "text": True}
    done = subprocess.run([*command, "-b", "cost", "--json"], **options)
    assert done.returncode == 1, done.stderr
    assert json.loads(done.stdout)["cases"][0]["ratio"] == pytest.approx(2 / 1.01, rel=1e-3)
    bundle = tmp_path / "kernelwatch-bundle.json"
    assert "Imported 2 results" in project.run("kernelwatch", "import", bundle)
    assert "Nothing new" in project.run("kernelwatch", "import", bundle)


def test_a_real_case_that_grows_hungry(tmp_path):
    project = Project.create(tmp_path, [VERSION], ["spmm"], KERNELWATCH_PYTHON=sys.executable)
    del project.env["KERNELWATCH_CACHE"]  # so that the builds are kept for the next run
    with (project.path / "pkgsrc/tunedops/__init__.py").open("a") as module:
        module.write(
            "import torch\nlean = spmm\nspmm = lambda *a: (torch.ones(10**7), lean(*a))[1]\n"
        )
    project.commit()
    command = [BIN / "kernelwatch", "check", "HEAD~1", "HEAD", "--json", "--no-save", "-b"]
    command.append(rf"forward_(memory|error)\({CASE}'tunedops'")
    env = {**os.environ, **project.env}
    done = subprocess.run(command, cwd=project.path, env=env, capture_output=True, text=True)
    memory, error = json.loads(done.stdout)["cases"]
    assert (done.returncode, memory["verdict"], error["verdict"]) == (1, "slower", "same")
    assert memory["after"] - memory["before"] == pytest.approx(40e6, rel=0.1)
    assert not (project.path / "results").exists()
