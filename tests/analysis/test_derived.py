import pytest
from support.results import paired, points_of, run_of, turns

from kernelwatch.analysis import derived
from kernelwatch.measure.record import Reading
from kernelwatch.results.points import Cell, Point, Table
from kernelwatch.results.runs import StoredSide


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


def all_reduce(first_round, later_rounds, baseline=1.0):
    """Rank 1 is always the slowest, and rank 0 takes half as long."""

    def sides(id):
        details = work(8, 1, ranks=[first_round / 2, first_round])
        own = StoredSide(
            id, Reading(details=details), turns(first_round, 1) + turns(later_rounds, 5)
        )
        return paired(1, baseline)(id)[0], own

    return {"a": sides}


@pytest.mark.parametrize(
    "results",
    [
        [all_reduce(9.0, 4.0)],  # the round that stored its ranks was a slow one
        [all_reduce(4.0, 4.0), all_reduce(12.0, 12.0, baseline=3.0)],  # and so was the machine
    ],
)
def test_ranks_are_on_the_scale_of_their_slowest(results):
    (point,) = points_of(*(run_of(one, unit="seconds") for one in results)).values()
    (found,) = derived.ranks(point)
    assert found.slowest == pytest.approx(4)
    assert found.each == pytest.approx([2, 4])
