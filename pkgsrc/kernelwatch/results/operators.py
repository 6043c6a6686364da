"""The part of one operator, or of one line, in a change, as `--json` prints it."""

from __future__ import annotations

from dataclasses import dataclass

from kernelwatch.results.quantities import Quantity

OUTSIDE = "outside torch's operators"  # in place of an operator's name


@dataclass(frozen=True)
class Usage:
    """In one call of the case."""

    calls: float | None  # None where the profile does not tell
    time: float  # seconds in the operator itself, without those that it calls
    memory: int  # bytes that it allocates


@dataclass(frozen=True)
class OperatorChange:
    name: str
    before: Usage
    after: Usage
    line: str = ""  # of the user's own code, at which its cost has moved furthest

    def added(self, unit: str) -> float:
        if Quantity.from_unit(unit) is Quantity.TIME:
            return self.after.time - self.before.time
        return self.after.memory - self.before.memory


@dataclass(frozen=True)
class LineChange:
    """Of a line of the user's own code, with the libraries' functions that it calls."""

    line: str  # as "train.py:19"
    function: str  # the user's, in which it stands
    callee: str  # the library's function that took the time, as "numpy.unique"; or empty
    before: float  # seconds a step
    after: float
    written: str = ""  # in place of a callee: the call as the line has it, as "adj.tocoo"
    innermost: str = ""  # the function of another library in which the callee has most of it
    awaits_loader: bool = False  # and does no work
