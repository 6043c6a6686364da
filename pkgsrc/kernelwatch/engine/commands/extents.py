"""How far a history watches a command, and which sides of a round can be compared over what.

A training run is not the same all along: validations come now and then, and a leak raises the peak.
So the first run on a machine settles on a number of steps, and later runs keep to it.
"""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kernelwatch.analysis.commands.findings import FEWEST_STEPS
from kernelwatch.engine.cases import Side
from kernelwatch.engine.commands.rounds import FEW_STEPS
from kernelwatch.results.traces import Trace
from kernelwatch.watcher.messages import WARM_UP, StepKind

_NOUNS = {
    StepKind.MODULE: "calls of the model",
    StepKind.BACKWARD: "backward passes",
    StepKind.OPTIMIZER: "steps",
}
_SLACK = 1.5  # a side that has taken up to this many times its seconds was not stopped too late


@dataclass(frozen=True)
class Extent:
    kind: StepKind
    position: int  # one more than its steps, for a command that is watched to its end

    @property
    def is_whole_script(self) -> bool:
        """It has too few steps to time them, and is timed from the import of torch to its end."""
        return self.kind is StepKind.NONE

    @property
    def in_words(self) -> str:
        if self.is_whole_script:
            return "the whole script"
        return f"up to {self.position:,} {_NOUNS[self.kind]}"


WHOLE_SCRIPT = Extent(StepKind.NONE, FEWEST_STEPS)


@dataclass(frozen=True, order=True)
class Stretch:
    """The part of a run from the end of its start-up to a position."""

    steps: int
    end: int  # one more than those, with what follows the command's last step


@dataclass(frozen=True)
class SharedStretch:
    sides: tuple[Side, ...]
    stretch: Stretch


def extent_that_fits(traces: Sequence[Trace], seconds: float) -> Extent:
    """What a typical one of these sound traces has done in so many seconds of steps."""
    stepping = [trace for trace in traces if trace.steps >= FEWEST_STEPS]
    if not stepping:
        return WHOLE_SCRIPT
    kind = max(trace.kind for trace in stepping)
    positions = [_position_after(seconds, trace) for trace in stepping if trace.kind == kind]
    return Extent(kind, statistics.median_high(positions))


def _position_after(seconds: float, trace: Trace) -> int:
    taken = trace.seconds_between(WARM_UP, trace.steps)
    if taken <= _SLACK * seconds or trace.steps <= FEW_STEPS:
        return trace.position
    return max(round(trace.steps * seconds / taken), FEW_STEPS)


def stretch_within(extent: Extent, trace: Trace) -> Stretch:
    return Stretch(min(trace.steps, extent.position), min(trace.position, extent.position))


def shared_stretches(traces: Mapping[Side, Trace], extent: Extent) -> list[SharedStretch]:
    """Sides that went equally far are compared with each other.

    Those that ended sooner, or were too slow, are also compared with one that went furthest, over
    their own steps. So they shorten nothing for the others.
    """
    by_stretch: dict[Stretch, list[Side]] = defaultdict(list)
    for side, trace in traces.items():
        by_stretch[stretch_within(extent, trace)].append(side)
    if not by_stretch:
        return []
    longest, *shorter = sorted(by_stretch, reverse=True)
    furthest = by_stretch[longest]
    link = next((side for side in furthest if side.is_baseline), furthest[0])
    found = [SharedStretch(tuple(furthest), longest)]
    for stretch in shorter:
        steps_alone = Stretch(stretch.steps, stretch.steps)  # the link has not ended there
        found.append(SharedStretch((link, *by_stretch[stretch]), steps_alone))
    return found
