import os
import subprocess
import sys

import pytest

from kernelwatch.jobs import conditions

# Two GPUs: the second has a process on it.
NVIDIA_SMI = """#!/bin/sh
case $1 in
*compute-apps*) echo GPU-b ;;
*=name) printf 'A\\nA\\n' ;;
*) printf 'GPU-a\\nGPU-b\\n' ;;
esac
"""


def warnings(before, after, load=0.0, **options):
    watch = conditions.LoadMonitor(lambda: load)
    watch.look()
    return " ".join(watch.warnings(before, after, axis="releases", **options))


def test_a_busy_machine_and_unequal_threads_name_their_remedies():
    assert warnings({"torch": "1", "threads": "2"}, {"torch": "2", "threads": "2"}) == ""
    assert "taskset" in warnings({}, {}, load=os.cpu_count())
    assert "--lock-gpu-clocks" in warnings({}, {}, throttled=True)
    assert "KERNELWATCH_THREADS" in warnings({"threads": "2"}, {"threads": "1"})


def test_real_load_is_seen():
    command = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as spinner:
        spinner.stdout.readline()
        seen = max(conditions.busy_cores() for _ in range(5))
        spinner.kill()
    assert seen > 0.5


@pytest.mark.parametrize(("visible", "troubled"), [("0", False), ("1", True), ("GPU-b,0", True)])
def test_only_the_gpu_in_use_is_watched(tmp_path, monkeypatch, visible, troubled):
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    text = warnings({"gpu": "x"}, {"gpu": "x"})
    assert ("CUDA_VISIBLE_DEVICES" in text) == troubled
    assert warnings({}, {}) == ""
