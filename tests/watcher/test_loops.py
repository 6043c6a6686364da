"""The lengths that are read from a script's loops, against the steps that the script then takes."""

import math
import runpy
import sys
import types

import pytest

from kernelwatch.watcher.surveys.loops import loop_lengths


def lengths_and_steps(folder, *lines):
    """The lengths as they are read at the second step."""
    seen = []

    def train():
        seen.append(loop_lengths([sys._getframe(1)]))

    script = folder / "train.py"
    script.write_text("\n".join(["step = 0", *lines]))
    args = types.SimpleNamespace(steps=12, no_limit=-1, unset=None, step=0)
    runpy.run_path(str(script), {"train": train, "args": args, "loader": [0] * 4})
    return seen[1], len(seen)


@pytest.mark.parametrize(
    "lines",
    [
        ["for epoch in range(3):", " for at, batch in enumerate(loader):", "  train()"],
        ["while step < args.steps:", " train()", " step += 1"],
        ["while args.steps >= step:", " train()", " step += 1"],
        ["while args.step < 1e1:", " train()", " args.step += 1"],
        ["done = False", "while step < 9 and not done:", " done = train()", " step += 1"],
        ["while True:", " train()", " step += 1", " if step > args.steps:", "  break"],
        ["while 1:", " train()", " step += 1", " if step == 7 or args.unset:", "  break"],
        [
            "while step < 50:",
            " train()",
            " step += 1",
            " if args.steps >= 0 and step >= args.steps:",
            "  break",
        ],
        [
            "while step < 50:",
            " train()",
            " step += 1",
            " if args.no_limit >= 0 and step >= args.no_limit:",
            "  break",
            " if args.unset is not None and step >= args.unset:",
            "  break",
        ],
        ["while step < 10:", " for batch in loader:", "  train()", "  step += 1"],
        ["while step < 3:", " for batch in loader:", "  train()", " step += 1"],
    ],
)
def test_the_lengths_give_the_steps_of_the_run(tmp_path, lines):
    lengths, steps = lengths_and_steps(tmp_path, *lines)
    assert math.prod(lengths) == steps


@pytest.mark.parametrize(
    "lines",
    [
        ["loss = 9", "while loss > 1:", " train()", " loss /= 2"],
        ["while step < 9:", " train()", " step += 2"],
        ["while step < 9:", " train()", " if args.steps:", "  step += 1"],
        ["n = 0", "while step < 3:", " train()", " n += 1", " step += 1", " if n < 5: step = 0"],
        ["n = 1", "while True:", " train()", " n += 2", " step += 1", " if step > 2 < n: break"],
        ["limits = [0, 9, 9]", "while step < limits.pop():", " train()", " step += 1"],
        ["for batch in iter(loader):", " train()"],
    ],
)
def test_a_loop_that_does_not_plainly_count_has_no_length(tmp_path, lines):
    lengths, _ = lengths_and_steps(tmp_path, *lines)
    assert lengths == (None,)
