"""The GitHub workflows, with the daily one's steps run here against a bare repository."""

import os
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

from kernelwatch.calibration.stand_ins import keep_suites, torch_module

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
    workflows = [*ROOT.glob(".github/workflows/*.yml"), *theirs]
    done = subprocess.run(["actionlint", *workflows], capture_output=True, text=True)
    assert (len(workflows), done.returncode) == (6, 0), done.stdout


def test_the_daily_steps_record_a_new_release_and_survive_a_race(tmp_path):
    for version in ("2.89.0", "2.90.0", "2.91.0"):
        write_wheel(tmp_path / "index", "torch", version, {"torch.py": torch_module(version)})
    Project(tmp_path).run("kernelwatch", "init", "source", "--workflows")
    source = Project(tmp_path / "source")
    keep_suites(source.path, ())
    (source.path / "benchmarks/example.py").write_text(BENCHMARK)
    rows = releases_toml(["2.89.0", "2.90.0"], pinned="2.89.0")
    (source.path / "releases.toml").write_text(f'subject = "model"\n{rows}')
    (source.path / ".gitignore").write_text("/.asv/\n/.venv/\n__pycache__/\n")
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
    assert "4× more memory" in files["GITHUB_STEP_SUMMARY"].read_text()
    assert (
        "rose 4× between torch 2.90.0 and 2.91.0" in (runner.path / "html/index.html").read_text()
    )
    assert [path.name[:12] for path in (tmp_path / "cache/stacks").iterdir()] in (
        [],
        ["torch-2.89.0"],
    )
