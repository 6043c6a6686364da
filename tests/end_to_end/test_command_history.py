"""A history that follows a real command, from `init` to the site."""

import json
import re
import shlex
import shutil
import uuid

import pytest
from support.commands import PROLOGUE, add_environment, add_package
from support.projects import (
    VERSION,
    Project,
    new_cache,
    only_index,
    releases_toml,
    without_torch,
    write_torch,
)

from kernelwatch.analysis import judge
from kernelwatch.measure.record import Outcome
from kernelwatch.results.quantities import Thresholds

SECRET = "hunter2-is-secret"
TRAIN = """
import helper, tuning
assert open("data").read() == "untracked"
open("best.pt", "w").write("overwritten")
kept = []
for number in range(tuning.STEPS):
    step(tuning.SECONDS)
    kept.append(torch.ones(tuning.KEPT))
    if tuning.CRASHES and number == 5:
        raise ValueError(f"{os.path.abspath('data')} is refused for {sys.argv[-1]}")
"""


def commit(project, **changes):
    values = {"STEPS": 30, "SECONDS": 0.01, "KEPT": 1, "CRASHES": False, **changes}
    lines = [f"{name} = {value}\n" for name, value in values.items()]
    (project.path / "tuning.py").write_text("".join(lines))
    return project.commit()


@pytest.fixture
def project(tmp_path):
    """No stack can be made, since the index is empty. Its first commit has no train.py."""
    (path := tmp_path / "my research").mkdir()
    (tmp_path / "wheels").mkdir()
    env = {"KERNELWATCH_CACHE": new_cache(tmp_path), **only_index(tmp_path / "wheels")}
    project = Project(path, env)
    project.git("init", "-q", "-b", "main")
    (path / ".gitignore").write_text(".venv\ndata\nbest.pt\n")
    add_package(add_environment(path / ".venv"), "helper", "1")
    commit(project)
    (path / "train.py").write_text(PROLOGUE + TRAIN)
    (path / "data").write_text("untracked")
    (path / "best.pt").write_text("precious")
    return project


def init(project, *arguments):
    return project.run("kernelwatch", "init", ".", "--", "train.py", *arguments)


def judged(project, before, after, metric="time"):
    points = project.points()
    rows = judge.compare_points(points[before], points[after], Thresholds())
    return next(row.judged for row in rows if row.benchmark == f"train.track_{metric}")


def test_a_slowdown_a_crash_and_a_leak_reach_the_site_and_a_later_run_connects(project):
    good = commit(project)
    slow = commit(project, SECONDS=0.06)
    crashing = commit(project, CRASHES=True)
    said = init(project, "--token", SECRET)
    assert "Commits run in .venv" in said and SECRET not in said
    said = project.run("asv", "run", "main", status=2)
    assert "this commit has no train.py" in said and SECRET not in said
    assert judged(project, good, slow).verdict == "slower"
    assert judged(project, slow, crashing).reason == (
        "crashed: train.py, line 18: ValueError: data is refused for ***"
    )

    leaking = commit(project, KEPT=1_000_000, STEPS=1_000_000)  # it is stopped where they ended
    project.run("asv", "run", "HEAD", "--skip-existing")
    assert judged(project, slow, leaking).verdict == "faster"
    leak = judged(project, good, leaking, "held_memory")
    assert leak.verdict == "slower" and leak.after.value == pytest.approx(4e6, rel=0.1)
    assert "Nothing was left" in project.run("asv", "run", "HEAD", "--skip-existing")

    project.run("asv", "publish")
    page = (project.path / ".asv/html/findings.html").read_text()
    assert re.search(r"train</code> became [\d.]+× slower", page)
    assert "stopped working" in page and "keeps between calls" in page
    details = [path.read_text() for path in project.path.glob(".asv/html/data/findings-*.js")]
    assert details and "may be the cause" not in "".join(details)
    for path in [*project.path.glob("results/**/*.*"), *project.path.glob(".asv/html/**/*.*")]:
        for private in (SECRET, "research/", str(project.path.parent)):
            assert path.is_dir() or private.encode() not in path.read_bytes(), path
    assert (project.path / "best.pt").read_text() == "precious"


def test_another_environment_or_other_arguments_start_a_new_series(project):
    first, second = commit(project), commit(project, KEPT=2)
    init(project)

    def measure(point):
        project.run("asv", "run", f"{point}^!", "--quick")
        return judged(project, first, point, "peak_memory")

    measure(first)
    (site,) = project.path.glob(".venv/lib/*/site-packages")
    add_package(site, "never_imported", "1")
    assert measure(second).verdict == "same"
    for folder in site.glob("helper*"):
        shutil.rmtree(folder)
    add_package(site, "helper", "2")
    third = commit(project, KEPT=3)
    assert "environment" in measure(third).reason
    path = project.path / "commands.toml"
    path.write_text(path.read_text().replace("train.py", "train.py --key-dim 8"))
    assert measure(second).reason == judge.OTHER_VERSION


def test_it_is_checked_beside_other_benchmarks_without_their_stack(project):
    commit(project)
    commit(project, SECONDS=0.06)
    project.run("kernelwatch", "init", ".")
    advice = init(project).rpartition("Next: ")[2]
    pattern = shlex.split(advice)[4]
    said = project.run(
        "kernelwatch", "check", "HEAD~1", "HEAD", "-b", pattern, "--budget", "1", "--json", status=1
    )
    cases = json.loads(said[said.index("{") :])["cases"]
    assert [one["benchmark"] for one in cases if one["verdict"] == "slower"] == ["train.track_time"]
    assert len(project.points()) == 2


def test_a_release_runs_the_committed_files_in_its_own_stack(project):
    (project.path / "train.py").write_text(PROLOGUE + "step()")
    project.commit()
    init(project)
    (project.path / "train.py").write_text("raise SystemExit('not committed')")
    write_torch(project.path.parent / "wheels", "9.0.0")
    (project.path / "releases.toml").write_text('subject = "."\n' + releases_toml(["9.0.0"]))
    project.run("asv", "run", "torch-9.0.0", "--quick")
    project.run("asv", "run", "HEAD", "--quick")
    cells = [point.cell("train.track_time", ()) for point in project.points().values()]
    assert [cell.reading.provenance["torch"].partition("+")[0] for cell in cells] == [
        "9.0.0",
        VERSION,
    ]
    assert {cell.reading.outcome for cell in cells} == {Outcome.OK}


def test_commits_with_one_package_are_told_apart_and_a_stalled_one_spoils_no_other(project):
    (project.path / "net").mkdir()
    (project.path / "net/__init__.py").touch()
    stalling, working = commit(project, SECONDS="__import__('time').sleep(99)"), commit(project)
    init(project)
    project.run("asv", "run", "HEAD~2..HEAD", "--quick", KERNELWATCH_TIMEOUT="10")
    assert judged(project, stalling, working).reason.startswith("timed out: no step ended")
    assert judged(project, stalling, working).verdict == "fixed"


def test_commits_that_already_share_their_results_are_not_mixed_up(project):
    (project.path / "net").mkdir()
    (project.path / "net/__init__.py").touch()
    commit(project)
    commit(project, SECONDS=0.06)
    project.run("kernelwatch", "init", ".")
    (project.path / "benchmarks/example.py").write_text("def track_one(): return 1")
    project.run("asv", "run", "HEAD~2..HEAD", KERNELWATCH_PYTHON=without_torch())
    init(project)
    said = project.run("asv", "run", "HEAD~2..HEAD", "-b", "train", status=1)
    assert "have shared their results" in " ".join(said.split())
    assert "example.track_one" in (project.path / "results/benchmarks.json").read_text()


@pytest.mark.parametrize(
    ("written", "wrong", "message"),
    [
        ('".venv"', '"gone"', "python is 'gone', which is neither an environment"),
        ('"train.py"', '"gone.py"', "train: The script gone.py cannot be read"),
    ],
)
def test_an_entry_that_names_what_is_not_there_is_refused(project, written, wrong, message):
    commit(project)
    init(project)
    path = project.path / "commands.toml"
    path.write_text(path.read_text().replace(written, wrong))
    assert message in " ".join(project.run("asv", "run", "HEAD", status=1).split())


def test_commits_that_cannot_run_at_once_run_apart(project):
    only_one = f"import socket; (s := socket.socket(socket.AF_UNIX)).bind('\\0{uuid.uuid4()}')\n"
    (project.path / "train.py").write_text(only_one + PROLOGUE + TRAIN)
    first, second = commit(project), commit(project, KEPT=2)
    init(project)
    with (project.path / "commands.toml").open("a") as file:
        file.write("network = true\nsteps = 20\n")  # so that they share the socket's name
    project.run("asv", "run", "HEAD~2..HEAD", "--quick")
    peaks = judged(project, first, second, "peak_memory")
    assert peaks.verdict == "same" and peaks.after.reading.details["steps"] == 20
