import functools
import os
import subprocess
import sys

import pytest

from kernelwatch.asv_plugin import interleaving

# Writes its name for each sample, in upper case for the work before a series.
PLAYER = """
import os, sys
from kernelwatch.measure import interleaved
name, log, *series = sys.argv[1:]
interleaved.join()
for count in series:
    with open(log, "a") as file: file.write(name.upper())
    if count == "die": os._exit(1)
    interleaved.wait(interleaved.START)
    for _ in range(int(count)):
        interleaved.wait(interleaved.SAMPLE)
        with interleaved.on_fixed_cores(), open(log, "a") as file:
            file.write(name * len(os.sched_getaffinity(0)))
    interleaved.wait(interleaved.SAMPLE)
"""


@pytest.mark.parametrize(
    ("first", "second", "order"),
    [
        (["2", "2"], ["2", "2"], "ABababABabab"),
        (["3", "1"], ["1", "1"], "ABabaaBAab"),
        (["2", "1"], ["die"], "ABaaAa"),
        ([], ["2"], "Bbb"),
    ],
)
def test_series_start_together_and_alternate(tmp_path, first, second, order):
    def play(name, series):
        env = {**os.environ, "KERNELWATCH_REQUEST": str(tmp_path / name)}
        command = [sys.executable, "-c", PLAYER, name, tmp_path / "log", *series]
        return subprocess.run(command, env=env, timeout=60).returncode

    calls = [functools.partial(play, *side) for side in (("a", first), ("b", second))]
    codes = interleaving.conduct(calls, [tmp_path / "a.socket", tmp_path / "b.socket"], pytest.fail)
    assert codes == [0, int(second == ["die"])]
    found = (tmp_path / "log").read_text()
    assert [c for c in found if c.islower()] == [c for c in order if c.islower()]
    assert sorted(found) == sorted(order)
