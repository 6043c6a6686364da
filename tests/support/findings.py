"""Made-up histories of torch's releases, and their findings."""

import dataclasses

from kernelwatch.analysis import judge, series, steps
from kernelwatch.analysis.compatibility_table import CompatibilityTable
from kernelwatch.measure.record import Reading
from kernelwatch.reporting.grouping import findings
from kernelwatch.results import axes
from kernelwatch.results.quantities import Thresholds
from support.results import paired, points_of, run_of

DROPOUT, MASK = "F.dropout(x, 0.5)", "x * (torch.rand_like(x) > 0.5) / 0.5"


def case(call, suite="Dense", metric="time", device="cpu"):
    return f"message_passing.{suite}.track_{metric}", (repr(device), repr(call), "'small'")


def recorded(row, suite="Call", metric="time"):
    return f"calls.{suite}.track_{metric}", ("'cpu'", repr(row))


def profiled(seconds, operator="aten::bernoulli_"):
    """All of the time is in that operator. Without one, it is all outside torch."""
    profile = {"operators": {}, "others": 0, "outside": 1}
    if operator:
        profile = {"operators": {operator: [1, 1, 0]}, "others": 0, "outside": 0}

    def sides(id):
        baseline, own = paired(seconds)(id)
        return baseline, dataclasses.replace(own, reading=Reading(details={"profile": profile}))

    return sides


class History:
    """Of torch 2.0, 2.1 and so on, or of the releases in `names`."""

    def __init__(self, *results, unit="seconds", together=True, names=(), trials=()):
        names = names or [f"torch-2.{at}" for at in range(len(results))]
        runs = [run_of(one, names[at], unit=unit, date=at) for at, one in enumerate(results)]
        if together:
            runs = list(map(_with_rivals_in_turns, runs))
        self.points = list(points_of(*runs).values())
        self.series = series.collect(self.points, _place, {})
        self.steps = steps.find(self.series, Thresholds())
        self.table = CompatibilityTable(trials)
        self.findings = findings.find_all(self.series, self.steps, compatibility=self.table)
        self.worse = [one for one in self.findings if one.kind.is_worse]

    def rows(self, before=0, after=1):
        return list(judge.compare_points(self.points[before], self.points[after], Thresholds()))


def _with_rivals_in_turns(run):
    rings = tuple(dataclasses.replace(ring, rival_group=(7, 2)) for ring in run.rings)
    return dataclasses.replace(run, rings=rings)


def _place(point):
    library = point.id.rpartition("-")[0]
    return axes.Place(axes.RELEASES if library == "torch" else library, (point.date,), point.id)


def dropout(slow=0.012, mask=0.005, **options):
    """It is slower in torch 2.1 and 2.2."""
    before = {case(DROPOUT): profiled(0.001), case(MASK): paired(mask)}
    after = {**before, case(DROPOUT): profiled(slow)}
    return History(before, after, after, before, **options)
