"""Made-up runs, for tests of storage, verdicts and pages.

A result is written as a function from a point's id to the sides of its ring.
"""

import dataclasses
import itertools

from kernelwatch.analysis import history
from kernelwatch.measure.record import Outcome, Reading
from kernelwatch.results import runs
from kernelwatch.results.runs import Ring, Run, StoredSide
from kernelwatch.results.verdicts import Check, CheckedSide, Comparison, Verdict

BENCHMARK = "suite.track_it"
_clock = itertools.count(1000, 1000)


def number(value, *, one_sample=False, **provenance):
    return lambda id: (
        StoredSide(id, Reading(one_sample=one_sample, provenance=provenance), ((value,),)),
    )


def gap(outcome, reason="because", **provenance):
    reading = Reading(outcome=Outcome(outcome), reason=reason, provenance=provenance)
    return lambda id: (StoredSide(id, reading),)


def turns(seconds, rounds=6, scatter=0.0, draw=None):
    """Each round is one process, which `draw` gives its own luck."""
    lucks = [draw.lognormvariate(0, scatter) if draw else 1 for _ in range(rounds)]
    drift = next(_clock) * 1e-15  # no two runs measure the very same times
    return tuple((seconds * luck * (1 + drift),) * 8 for luck in lucks)


def paired(seconds, baseline=1e-3, fingerprint="a", rounds=6, scatter=0.0, draw=None, **provenance):
    def sides(id):
        own = StoredSide(id, Reading(provenance=provenance), turns(seconds, rounds, scatter, draw))
        return StoredSide(f"{fingerprint}@0", Reading(), turns(baseline, rounds), fingerprint), own

    return sides


def setup(machine="box", environment="kernelwatch-py3"):
    found = {"params": {"machine": machine, "python": "3"}, "python": "3", "requirements": {}}
    return {**found, "env_name": environment, "env_vars": {}}


def run_of(results, id="a" * 40, version="1", machine="box", unit="", date=0):
    """`results` are by the one parameter of BENCHMARK, or by a benchmark and its parameters."""
    cases = ((BENCHMARK, (key,)) if isinstance(key, str) else key for key in results)
    rings = (
        Ring(*case, version, unit, result(id))
        for case, result in zip(cases, results.values(), strict=True)
    )
    return Run(runs.RUN, next(_clock), setup(machine), {id: date}, tuple(rings))


def checked(times, case=(BENCHMARK, ("a",)), rounds=16, machine="box", **noise):
    """One ring of the points that `times` has."""
    sides = tuple(
        StoredSide(id, Reading(), turns(time, rounds, **noise)) for id, time in times.items()
    )
    return Run(runs.CHECK, next(_clock), setup(machine), {}, (Ring(*case, "1", "seconds", sides),))


def points_of(*stored):
    return {point.id: point for point in history.points_of(stored, {})}


def point(results, *arguments, **options):
    (found,) = points_of(run_of(results, *arguments, **options)).values()
    return found


def cells_of(point):
    return {params[0]: cell for _, params, cell in point.cells()}


def check_of(verdicts, **changes):
    plain = Comparison(BENCHMARK, ("'cpu'",), "1", "seconds", Verdict.SAME, 8, 1, 2, 2, (1.5, 3))
    cases = [dataclasses.replace(plain, verdict=Verdict(v), **changes) for v in verdicts]
    sides = [CheckedSide(id, id, {}) for id in ("a" * 40, "b" * 40)]
    return Check(*sides, {"machine": "box"}, "20260101T000000Z", 1.0, {}, [], cases)
