"""One thing that a user could change to make a step faster."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from kernelwatch.analysis.tuning.records import NotTried
from kernelwatch.remedies.changes import Change
from kernelwatch.watcher.messages import Precision


class Slot(Enum):
    """A set has at most one remedy for each. A set's changes are made in this order."""

    THREADS = auto()
    WARM_UP = auto()
    PRECISION = auto()
    DROPOUT = auto()
    LOADER = auto()
    PINNING = auto()
    SPARSE_PRODUCT = auto()
    WAYS_ROUND = auto()
    CACHING = auto()
    LAYERS = auto()
    OPTIMIZER = auto()
    LAUNCH = auto()


class Randomness(Enum):
    """What is known of a remedy's random numbers, beyond what comparing the first steps shows."""

    SAME = auto()
    SPREAD_OTHERWISE = auto()  # it may deal the same draws to other elements, which looks wrong
    DIFFERS = auto()  # if only after the steps that are compared


@dataclass(frozen=True)
class Remedy:
    name: str  # in the JSON
    label: str  # for people
    slot: Slot
    changes: Sequence[Change]
    lowers_to: Precision | None = None
    randomness: Randomness = Randomness.SAME
    companions: tuple[str, ...] = ()  # the names of remedies without which it would seldom work
    compiles: bool = False  # so that each new set with it takes long to start
    condition: str = ""  # that held in all that was watched, and must go on to hold
    refusal: str = ""  # a pattern for what it prints if it does nothing; its group is the reason

    def __hash__(self) -> int:
        return hash(self.name)


Offer = Remedy | NotTried
RemedySet = frozenset[Remedy]


def in_order(remedies: RemedySet) -> list[Remedy]:
    return sorted(remedies, key=lambda remedy: remedy.slot.value)
