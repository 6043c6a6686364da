"""Kills, a full disk, damaged files and a second run."""

import os
import shutil
import signal
import subprocess
import time

import pytest
from support.projects import BIN, VERSION, Project

from calibration import kills

# Logs when each case ran. While a marker exists, the third takes it away and hangs.
BENCHMARKS = """
import os, time
def track_it(index):
    with open({log!r}, "a") as log: print(index, os.environ.get("WHO"), file=log)
    if index == 2 and os.path.exists({log!r} + ".hang"):
        os.unlink({log!r} + ".hang")
        time.sleep(5)
    time.sleep(0.1)
    return index
track_it.params = range(4)
"""


@pytest.fixture
def project(tmp_path):
    log = tmp_path / "log"
    project = Project.plain(tmp_path, [VERSION], plain=BENCHMARKS.format(log=str(log)))
    project.log = log
    return project


def start(project, who):
    env = {**os.environ, **project.env, "WHO": who, "TMPDIR": str(project.path.parent)}
    # A shell's background job ignores Ctrl-C, and so would all that it starts.
    command = ["env", "--default-signal=INT", BIN / "asv", "run", "HEAD"]
    return subprocess.Popen(command, cwd=project.path, env=env, stdout=subprocess.DEVNULL)


def values(project):
    (point,) = project.points().values()
    return [cell.value for _, _, cell in point.cells()]


def interrupt(project, how):
    (marker := project.log.with_suffix(".hang")).touch()
    with start(project, "first") as run:
        while marker.exists() and run.poll() is None:
            time.sleep(0.02)
        run.send_signal(how)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_the_next_run_measures_only_what_is_left(project, how):
    interrupt(project, how)
    assert any(project.path.parent.glob("kw*")) == (how == signal.SIGKILL)  # its temporary folder
    assert "resuming with 2 measurements" in project.run("asv", "run", "HEAD", WHO="second")
    assert project.log.read_text().split("\n")[:-1] == [
        "0 first",
        "1 first",
        "2 first",
        "2 second",
        "3 second",
    ]
    assert values(project) == [0, 1, 2, 3] and not list(project.path.glob(".asv/journals/*"))


def test_what_was_removed_is_not_resumed(project):
    interrupt(project, signal.SIGINT)
    project.run("asv", "rm", "-y", "benchmark=plain.track_it")
    assert "resuming" not in project.run("asv", "run", "HEAD", WHO="second")
    assert project.log.read_text().count("second") == 4 and values(project) == [0, 1, 2, 3]


def test_two_runs_take_turns_and_a_damaged_file_is_set_aside(project):
    runs = [start(project, who) for who in "ab"]
    assert [run.wait() for run in runs] == [0, 0]
    assert "".join(project.log.read_text().split()[1::2]) in ("aaaabbbb", "bbbbaaaa")

    (file,) = project.path.glob("results/*/*-py3.json")
    file.write_text(half := file.read_text()[:200])
    file.with_name("machine.json").write_text("")
    assert f"{file.name} is damaged" in project.run("asv", "run", "HEAD")
    assert values(project) == [0, 1, 2, 3]
    assert file.with_suffix(".json.damaged-1").read_text() == half


FULL_DISK = """
cp -r results before && mount -t tmpfs -o size=1m tmpfs results && cp -r before/. results || exit 9
cat /dev/zero >results/ballast
"$0" run HEAD
rm results/ballast
diff -r before results && "$0" run HEAD
"""


def test_a_full_disk_is_named_and_costs_nothing(project):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs mount namespaces")
    project.run("asv", "run", "HEAD")
    output = project.run(shutil.which("unshare"), "-rm", "sh", "-c", FULL_DISK, BIN / "asv")
    assert "The disk is full" in output and "Traceback" not in output


def test_kills_at_random_moments(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("left")))
    assert kills.run(tmp_path, count=3, seed=0) == []
