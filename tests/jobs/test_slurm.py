"""Against a stand-in for squeue. tests/end_to_end/test_cluster.py has a real Slurm."""

import os

import pytest

from kernelwatch.errors import UserError
from kernelwatch.jobs import slurm


@pytest.fixture
def squeue(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(slurm, "_POLL_SECONDS", (0.01, 0.01))

    def install(script):
        (tmp_path / "squeue").write_text(f"#!/bin/sh\ncd {tmp_path}\necho >>asked\n{script}")
        (tmp_path / "squeue").chmod(0o755)

    return install


def test_no_filter_and_no_other_cluster_hides_a_running_job(squeue, tmp_path, monkeypatch):
    monkeypatch.setenv("SQUEUE_PARTITION", "other")
    squeue(
        'echo "CLUSTER: far"; echo 170; case "$SQUEUE_PARTITION $*" in " "*--clusters=far*)\n'
        "[ $(wc -l <asked) -gt 2 ] || echo 17;; esac"
    )
    slurm._wait("17", ["--clusters=far"], 1, tmp_path)
    assert len((tmp_path / "asked").read_text()) == 3


def test_a_failing_squeue_is_told_of_and_not_awaited_for_ever(
    squeue, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(slurm, "_SILENCE_SECONDS", 0.2)
    squeue("echo Unable to contact slurm controller >&2; exit 1")
    with pytest.raises(UserError, match="may still be running"):
        slurm._wait("17", [], 1, tmp_path)
    assert capsys.readouterr().err.count("Unable to contact") == 1
