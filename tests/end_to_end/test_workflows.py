"""The GitHub workflows, with the daily one's steps run here against a bare repository."""

import json
import os
import re
import shutil
import subprocess

import pytest
import yaml
from support.projects import (
    BIN,
    ROOT,
    Project,
    only_index,
    releases_toml,
    write_wheel,
)

from calibration.stand_ins import keep_suites, torch_module
from kernelwatch.project import new_history, requirement_files, workflows

BENCHMARK = """
import torch
def track_memory():
    return 4e6 if torch.__version__ == "2.91.0" else 1e6
track_memory.unit = "bytes"
"""
# Someone else's commit lands between the workflow's first pull and its push.
RIVAL = """#!/bin/sh
rm "$0"
unset GIT_DIR
git -C '{clone}' push --quiet
"""


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_ours_and_those_that_init_writes_pass_actionlint(tmp_path):
    Project(tmp_path).run("kernelwatch", "init", "history")
    Project(tmp_path).run("kernelwatch", "init", "history", "--workflows")
    theirs = list(tmp_path.glob("history/.github/workflows/*.yml"))
    assert not any(
        "tunedops" in path.read_text() or "scripts/" in path.read_text() for path in theirs
    )
    paths = [*ROOT.glob(".github/workflows/*.yml"), *theirs]
    done = subprocess.run(["actionlint", *paths], capture_output=True, text=True)
    assert (len(paths), done.returncode) == (6, 0), done.stdout


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        (
            {"url": "https://host/kw.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            ["kernelwatch @ git+https://host/kw.git@abc"],
        ),
        ({"url": "https://host/kw.whl"}, ["kernelwatch @ https://host/kw.whl"]),
        ({"url": "https://host/kw.whl?token=hunter2"}, []),
        ({"url": "file:///home/me/kernelwatch", "dir_info": {}}, []),
    ],
)
def test_a_forks_pull_request_finds_the_source_in_a_file(tmp_path, monkeypatch, origin, expected):
    (tmp_path / "kernelwatch-1.dist-info").mkdir()
    (tmp_path / "kernelwatch-1.dist-info/METADATA").write_text("Name: kernelwatch")
    (tmp_path / "kernelwatch-1.dist-info/direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(tmp_path)
    new_history.create(tmp_path / "history")
    *written, source = workflows.add(tmp_path / "history")
    assert [line.text for line in requirement_files.read(source)] == expected
    for text in (path.read_text() for path in written):
        assert f"--requirement {workflows.SOURCE_FILE}" in text
        assert "vars." not in text and "secrets." not in text


def test_the_pages_step_commits_nothing_where_no_pages_are_committed(tmp_path):
    new_history.create(tmp_path / "source")
    source = Project(tmp_path / "source")
    workflows.add(source.path)
    (source.path / ".gitignore").unlink()
    source.commit()
    source.git("clone", "-q", "--bare", ".", "../origin")
    source.git("clone", "-q", "../origin", "../runner")
    runner = Project(tmp_path / "runner")
    for name in (".venv/bin/asv", ".asv/env/file", "html/index.html", "results/run.json"):
        (runner.path / name).parent.mkdir(parents=True)
        (runner.path / name).write_text("#!/bin/sh\n")
        (runner.path / name).chmod(0o755)
    jobs = yaml.safe_load((runner.path / ".github/workflows/releases.yml").read_text())["jobs"]
    (step,) = (step for step in jobs["measure"]["steps"] if "git push" in step.get("run", ""))
    runner.run(shutil.which("bash"), "-e", "-c", step["run"], NAME="torch-3.0.0")
    before = source.git("rev-parse", "HEAD")
    pushed = Project(tmp_path / "origin").git("diff", "--name-only", before, "HEAD")
    assert pushed == "results/run.json"


def test_the_daily_steps_record_a_new_release_and_survive_a_race(tmp_path):
    for version in ("2.89.0", "2.90.0", "2.91.0"):
        write_wheel(tmp_path / "index", "torch", version, {"torch.py": torch_module(version)})
    Project(tmp_path).run("kernelwatch", "init", "source", "--workflows")
    source = Project(tmp_path / "source")
    keep_suites(source.path, ())
    (source.path / "benchmarks/example.py").write_text(BENCHMARK)
    rows = releases_toml(["2.89.0", "2.90.0"], pinned="2.89.0")
    (source.path / "releases.toml").write_text(f'subject = "model"\n{rows}')
    (source.path / ".gitignore").unlink()
    (source.path / "html").mkdir()
    (source.path / "html/index.html").write_text("The pages are committed here.")
    source.commit()
    source.git("clone", "-q", "--bare", ".", "../origin")
    for name in ("runner", "rival"):
        source.git("clone", "-q", "../origin", f"../{name}")
    runner, rival = Project(tmp_path / "runner"), Project(tmp_path / "rival")
    rival.commit()
    hook = runner.path / ".git/hooks/pre-push"
    hook.write_text(RIVAL.format(clone=rival.path))
    hook.chmod(0o755)
    (runner.path / ".venv").mkdir()
    (runner.path / ".venv/bin").symlink_to(BIN)

    job = yaml.safe_load((runner.path / ".github/workflows/releases.yml").read_text())["jobs"][
        "measure"
    ]
    files = {f"GITHUB_{name}": tmp_path / name for name in ("OUTPUT", "STEP_SUMMARY")}
    env = {**os.environ, **files, **only_index(tmp_path / "index")}
    env["KERNELWATCH_CACHE"] = tmp_path / "cache"
    for step in job["steps"]:
        if "run" in step and "pip install" not in step["run"]:
            if "if" in step:
                env["NAME"] = files["GITHUB_OUTPUT"].read_text().strip().removeprefix("name=")
            command = ["bash", "-e", "-c", step["run"]]
            done = subprocess.run(command, cwd=runner.path, env=env, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr

    subjects = Project(tmp_path / "origin").git("log", "--format=%s", "-3").splitlines()
    assert (
        subjects == ["Publish torch-2.91.0", "Record torch-2.91.0", "A step"] and not hook.exists()
    )
    pushed = Project(tmp_path / "origin").git("diff", "--name-only", "HEAD~2", "HEAD").splitlines()
    assert {path.partition("/")[0] for path in pushed} == {"html", "releases.toml", "results"}
    assert "rose 4×" in files["GITHUB_STEP_SUMMARY"].read_text()
    page = (runner.path / "html/index.html").read_text()
    assert re.search("rose 4×( on the CPU)? between torch 2.90.0 and 2.91.0", page)
    assert [path.name[:12] for path in (tmp_path / "cache/stacks").iterdir()] in (
        [],
        ["torch-2.89.0"],
    )
