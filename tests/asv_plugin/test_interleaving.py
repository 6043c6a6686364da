import functools
import json
import os
import subprocess
import sys

import pytest

from kernelwatch.asv_plugin import interleaving

# Writes its name for each sample, in upper case for the work before a series. A sample is the
# number of its turn, and it says that it was delayed in the turns that it is given.
PROCESS = """
import itertools, json, os, sys
from kernelwatch.measure import interleaved
name, log, series, delayed = sys.argv[1], sys.argv[2], *map(json.loads, sys.argv[3:])
def write(text):
    with open(log, "a") as file: file.write(text)
def sample():
    global waited
    write(name * len(os.sched_getaffinity(0)))
    turn = next(turns)
    waited += turn in delayed
    return turn
waited, interleaved._waited_for_cores = 0, lambda: waited
interleaved.join()
for fate in series:
    write(name.upper())
    if fate == "die": os._exit(1)
    turns = itertools.count()
    print(json.dumps(vars(interleaved.take_turns(sample))))
"""


@pytest.fixture
def ring(tmp_path, monkeypatch):
    monkeypatch.setattr(interleaving.interleaved, "enough", lambda turns, *_: turns >= 3)

    def start(name, series, delayed):
        env = {**os.environ, "KERNELWATCH_REQUEST": str(tmp_path / name)}
        (tmp_path / name).write_text("[]")
        arguments = [name, tmp_path / "log", json.dumps(series), json.dumps(delayed)]
        done = subprocess.run(
            [sys.executable, "-c", PROCESS, *arguments], env=env, timeout=60, stdout=subprocess.PIPE
        )
        return list(map(json.loads, done.stdout.splitlines()))

    def run(*sides, delayed=(), is_busy=lambda: False):
        names = "abc"[: len(sides)]
        calls = [
            functools.partial(start, name, series, delayed if name == "b" else [])
            for name, series in zip(names, sides, strict=True)
        ]
        addresses = [tmp_path / f"{name}.socket" for name in names]
        found = interleaving.Interleaver(is_busy=is_busy).run(calls, addresses, pytest.fail)
        return (tmp_path / "log").read_text(), found

    return run


@pytest.mark.parametrize(
    ("sides", "order"),
    [
        ([["go", "go"], ["go", "go"]], "ABabababABababab"),
        ([["go"], ["go"], ["go"]], "ABCabcabcabc"),
        ([["go", "go"], ["die"]], "ABaaaAaaa"),
        ([[], ["go"]], "Bbbb"),
    ],
)
def test_series_start_together_and_alternate_on_one_core_each(ring, sides, order):
    assert ring(*sides)[0] == order


def test_a_turn_that_other_work_disturbed_is_taken_again_by_both(ring, monkeypatch):
    monkeypatch.setenv("KERNELWATCH_PATIENCE", "60")
    looks = iter([True, True, False])
    _, found = ring(["go"], ["go"], delayed=[1], is_busy=lambda: next(looks, False))
    assert found == [[{"samples": [0, 2, 3], "details": {"in_turns": True}}]] * 2


@pytest.mark.parametrize("is_busy", [True, False])
def test_delays_mark_a_series_only_if_other_work_is_their_cause(ring, is_busy):
    _, found = ring(["go"], ["go"], delayed=list(range(99)), is_busy=lambda: is_busy)
    for (series,) in found:
        assert len(series["samples"]) >= 3 and series["details"].get("busy", False) == is_busy


def test_a_real_load_is_seen_by_both_signs():
    core = min(os.sched_getaffinity(0))
    spin = f"import os; os.sched_setaffinity(0, [{core}]); print(flush=True)\nwhile True: pass"
    victim = f"""
import os, time
from kernelwatch.measure import interleaved
os.sched_setaffinity(0, [{core}])
before = interleaved._waited_for_cores()
while time.process_time() < 0.3: pass
print(interleaved._waited_for_cores() - before)
"""
    with subprocess.Popen([sys.executable, "-c", spin], stdout=subprocess.PIPE) as spinner:
        spinner.stdout.readline()
        seen, waited = (
            interleaving.others_are_running(),
            subprocess.check_output([sys.executable, "-c", victim]),
        )
        spinner.kill()
    assert seen and (float(waited) > 0 or not os.path.exists("/proc/self/schedstat"))
