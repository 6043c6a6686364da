"""A simulated machine for the engine, with a clock of its own."""

import random
from pathlib import Path

from kernelwatch.engine.cases import Case, Side, StackFunction, Target
from kernelwatch.engine.passes import Report
from kernelwatch.measure.record import Reading, time_reading

_NOTHING = StackFunction.with_arguments("")


def side(name, is_baseline=False):
    return Side(name, Path(), {}, is_baseline)


def case(index=0, unit="seconds", metric="time", **changes):
    target = Target(f"suite.track_{metric}", "1", unit, metric)
    return Case(str(index), (str(index),), (target,), _NOTHING, _NOTHING, **changes)


class Machine:
    """`read(side, index, random, now)` gives a number or a reading; each takes a quarter second.

    All sides of a ring meet the same drift, and the first `busy_rings` meet other work too.
    """

    def __init__(self, read, seed=0, busy_rings=0, bytes=0):
        self.read, self.random, self.busy_rings = read, random.Random(seed), busy_rings
        self.now, self.rings, self.generations, self.bytes = 0.0, [], [], bytes
        self.workers, self._generation, self.series_seconds = self, 0, []

    def prepare(self, places):
        pass

    def end_sessions(self):
        pass

    def close(self):
        self.now += 3
        self._generation += 1

    def alone(self, orders):
        return [self._report(order, [1], {}) for order in orders]

    def in_turns(self, orders):
        self.rings.append([(order.side.name, int(order.case.name)) for order in orders])
        self.series_seconds.append(orders[0].series_seconds)
        self.generations.append(self._generation)
        busy = len(self.rings) <= self.busy_rings
        drift = [self.random.uniform(1, 2) * (16_000 if busy else 1) for _ in range(12)]
        details = {"series": len(self.rings), "busy": busy}
        return [self._report(order, drift, details) for order in orders]

    def _report(self, order, drift, details):
        self.now += 0.25
        found = self.read(order.side.name, int(order.case.name), self.random, self.now)
        if not isinstance(found, Reading):
            turns = time_reading([found * factor for factor in drift])
            origin = {"is": order.side.name}
            found = Reading(turns.value, samples=turns.samples, details=details, provenance=origin)
        return Report({target.benchmark: found for target in order.targets}, bytes=self.bytes)
