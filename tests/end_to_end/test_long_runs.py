"""Costs that only a long run shows, in a script, an `Operator` and a plain benchmark alike."""

import json

import pytest
from support.projects import Project

# Each is so much worse that a busy machine cannot blur it.
STEPS = """
import itertools, time
import torch
WORSE = {}

def every_50th():
    calls = itertools.count(1)
    return lambda: time.sleep(0.001 + 0.4 * WORSE * (next(calls) % 50 == 0))

class Slow(torch.utils.data.Dataset):
    def __len__(self): return 10**6
    def __getitem__(self, index): return time.sleep(0.02 * WORSE) or index

def loader():
    batches = iter(torch.utils.data.DataLoader(Slow(), num_workers=1))
    return lambda: (next(batches), time.sleep(0.001))

def leak():
    kept = []
    return lambda: (kept.append(torch.ones(250_000)), WORSE or kept.clear(), time.sleep(0.001))[0]

class Hungry(torch.utils.data.Dataset):
    def __len__(self): return 1
    def __getitem__(self, index): return torch.ones(1 + 25_000_000 * WORSE).max()

def worker():
    loader = torch.utils.data.DataLoader(Hungry(), num_workers=1, persistent_workers=True)
    return lambda: list(loader)
"""
BENCHMARKS = """
import functools, torch
from kernelwatch import Operator

@functools.cache
def step(name):
    import model
    return getattr(model, name)()

class Own(Operator):
    version, sizes, modes = "1", ["every_50th", "leak"], ["inference"]
    def build(self, name): return lambda x: (step(name)(), x + 1)[1], torch.ones(1)

def time_plain(name): step(name)()
time_plain.params = ["loader", "leak"]
"""


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    project = Project.started(tmp_path_factory.mktemp("long"), ())
    (project.path / "benchmarks/own.py").write_text(BENCHMARKS)
    for worse in (0, 1):
        (project.path / "model/__init__.py").write_text(STEPS.format(worse))
        project.commit()
    return project


def verdicts(history, *options):
    options = ["HEAD~1", "HEAD", "--json", "--no-save", "--budget", "90", *options]
    output = history.run("kernelwatch", "check", *options, status=1)
    cases = json.JSONDecoder().raw_decode(output[output.index("{\n") :])[0]["cases"]
    return {" ".join([case["benchmark"], *case["params"]]): case for case in cases}


def test_an_operator_and_a_plain_benchmark(history):
    found = verdicts(history, "-b", r"track_time.*cpu.*50th|held.*cpu.*leak|time_plain")
    assert [case["verdict"] for case in found.values()] == ["slower"] * 4
    assert found["own.time_plain 'leak'"]["note"] == "holds 1 MB more with each call"


def test_a_script(history):
    script = history.path / "step.py"
    script.write_text("from model import leak as bench_leak, worker as bench_worker")
    found = verdicts(history, "--script", script, "-b", "leak.track_held|worker.track_peak")
    assert found["step.bench_leak.track_held_memory"]["note"] == "holds 1 MB more with each call"
    worker = found["step.bench_worker.track_peak_memory"]
    assert worker["verdict"] == "slower" and worker["after"] == pytest.approx(1e8, rel=0.15)
