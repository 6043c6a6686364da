import pytest

from kernelwatch.analysis import derived
from kernelwatch.measure.record import Reading
from kernelwatch.results.points import Cell, Point, Table


def point_of(*rows):
    point = Point({}, {})
    for name, case, seconds, details in rows:
        table = point.tables.setdefault(name, Table("1", "seconds", {}))
        table.cells["'cuda'", case] = Cell(seconds, Reading(seconds, details=details))
    return point


def work(moved, operations, **more):
    return {"bytes": moved, "operations": operations, **more}


def test_a_share_is_of_the_ceiling_that_binds():
    point = point_of(
        ("ceiling", "copy", 2.0, work(100, 0, ceiling="bandwidth", paper_peak=None)),
        ("ceiling", "read", 1.0, work(100, 0, ceiling="bandwidth", paper_peak=None)),
        ("ceiling", "float32", 1.0, work(1, 1000, ceiling="float32", paper_peak=2000)),
        ("kernel", "streams", 4.0, work(100, 10)),
        ("kernel", "computes", 4.0, work(1, 2000)),
        ("kernel", "no ceiling", 4.0, work(1, 2000, arithmetic="float16")),
        ("kernel", "transfer", 4.0, work(100, 0, crosses_link=True)),
    )
    assert [(c.measured, c.paper) for c in derived.ceilings(point)] == [(100, None), (1000, 2000)]
    assert [(row.share, row.bound) for row in derived.shares(point)] == [
        (0.25, "bandwidth"),
        (0.5, "float32"),
        (None, None),
        (None, None),
    ]


@pytest.mark.parametrize(("stream", "replays"), [(6.0, 9), (102.0, 1), (2.0, None), (1.0, None)])
def test_break_even(stream, replays):
    times = {
        "time": 2.0,
        "first_call_time": 5.0,
        "definition_time": 10.0,
        "instantiation_time": 20.0,
    }
    rows = [(f"launches.Graph.track_{name}", "'x'", time, {}) for name, time in times.items()]
    (found,) = derived.break_evens(
        point_of(*rows, ("launches.Stream.track_time", "'x'", stream, {}))
    )
    assert (found.setup_seconds, found.replays) == (33, replays)
