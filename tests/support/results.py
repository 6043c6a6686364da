"""Made-up points, for tests of storage and pages."""

import dataclasses

from kernelwatch.measure.record import Outcome, Reading
from kernelwatch.results.check_records import Check, Comparison, Side, Verdict
from kernelwatch.results.pairings import Pairing
from kernelwatch.results.points import Cell, Point, Table


def number(value, *, one_sample=False, **provenance):
    details = {"one_sample": True} if one_sample else {}
    return Cell(value, Reading(value, details=details, provenance=provenance))


def gap(outcome, reason="because"):
    return Cell(None, Reading(outcome=Outcome(outcome), reason=reason))


def point(cells, id="a" * 40, version="1", machine="box"):
    header = {
        "commit_hash": id,
        "env_name": "kernelwatch-py3",
        "date": 0,
        "params": {"machine": machine, "python": "3"},
        "python": "3",
        "requirements": {},
        "env_vars": {},
        "version": 2,
    }
    table = Table(version, [list(cells)], {(name,): cell for name, cell in cells.items()})
    return Point(header, {"suite.track_it": table})


def cells_of(point):
    return {params[0]: cell for _, params, cell in point.cells()}


def check_of(verdicts, before="a" * 40, after="b" * 40, **changes):
    plain = Comparison(
        "suite.track_it", ("'cpu'",), "1", "seconds", Verdict.SAME, 8, 1, 2, 2, (1.5, 3)
    )
    cases = [dataclasses.replace(plain, verdict=Verdict(v), **changes) for v in verdicts]
    sides = [Side(id, id, {}) for id in (before, after)]
    return Check(*sides, {"machine": "box"}, "20260101T000000Z", 1.0, {}, [], cases)


def paired(ratio, reference, fingerprint="a", visit=None, **fields):
    """A time, from a visit at which the baseline took `visit` seconds."""
    times = (visit or reference,) * 2
    pairing = Pairing(
        *(f"{fingerprint}@0", fingerprint, ratio, (ratio / 1.03, ratio * 1.03), (ratio, ratio)),
        *(times, times, reference, fingerprint),
        **fields,
    )
    return number(1.0).with_pairing(pairing)
