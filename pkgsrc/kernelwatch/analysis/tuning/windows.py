"""The steps over which remedies are timed.

A remedy pays some costs only once, and not all of them in the first two steps: it compiles again
for the first validation, or records a CUDA graph for an epoch's last batch. So the timed steps come
after a longer warm-up. Both are whole epochs where those are short enough, so that the timed steps
hold their due share of validations.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from kernelwatch.results.traces import Trace

FEWEST_STEPS = 10
_LEAST_WARM_UP = 4
_LONGEST_SECONDS = 6.0  # that one side may take in a round, for the sake of whole epochs


@dataclass(frozen=True)
class Window:
    warm_up: int  # the step after which timing begins
    last_step: int


def steps_of_an_epoch(trace: Trace) -> int | None:
    """Those between two validations, or else those of the inner one of several loops."""
    if trace.validations:
        *_, earlier, later = [0, *trace.validations]
        return later - earlier
    lengths = trace.facts.loop_lengths if trace.facts else ()
    return lengths[-1] if len(lengths) > 1 else None


def window(step_seconds: float, epoch: int | None, run_steps: int | None, seconds: float) -> Window:
    """One that takes about `seconds` with the script as it is. `epoch` is a number of steps."""
    most_steps = run_steps or math.inf
    fitting = min(_LONGEST_SECONDS / step_seconds, most_steps)
    if not epoch or 2 * epoch > fitting:
        epoch = 1
    wanted = max(seconds / step_seconds, FEWEST_STEPS, min(4 * epoch, fitting))
    epochs = max(int(min(wanted, most_steps) // epoch), 2)
    warm_epochs = max(epochs // 3, min(2, epochs // 2), math.ceil(_LEAST_WARM_UP / epoch))
    return Window(min(warm_epochs, epochs - 1) * epoch, epochs * epoch)
