from support.results import checked, gap, number, paired, run_of

from kernelwatch.analysis.history import points_of
from kernelwatch.measure.record import NO_CUDA
from kernelwatch.reporting.printouts import coverage
from kernelwatch.results import axes

TIME, NEW = "spmm.Spmm.track_time", "x.New.track_it"
DAY = 86_400_000  # milliseconds
G, H, ON_GPU = ((TIME, case) for case in [("'cpu'", "g"), ("'cpu'", "h"), ("'cuda'", "g")])


def test_it_counts_what_was_tried_and_names_what_never_was():
    absent = {ON_GPU: gap("unsupported", NO_CUDA)}
    stored = [
        run_of({G: paired(1), H: number(1), **absent}, "a" * 40, unit="seconds", machine="a|b"),
        run_of({G: gap("crashed")}, "b" * 40, unit="seconds", machine="a|b", date=DAY),
        run_of({(NEW, ("'cpu'",)): number(1)}, "b" * 40, machine="a|b", date=DAY),
        checked({"c" * 40: 1, "d" * 40: 1}, G, machine="a|b"),
    ]
    known = {
        TIME: {"version": "1", "params": [["'cpu'", "'cuda'"]]},
        NEW: {"version": "2", "params": [["'cpu'"]]},  # what is stored is of version 1
    }
    found = [point.current(known) for point in points_of(stored, {})]
    missing = coverage.never_tried(found, known | {"plain.time_it": {"params": []}})
    assert coverage.markdown(coverage.coverages(found, axes.by_date), missing)[2:] == [
        r"| a\|b | 2 commits, 1970-01-01 to 1970-01-02 | spmm 1 | spmm 1 | 1 of 2 |",
        "",
        "Never run on a CPU: x.New.",
        "Never run on a GPU: spmm.Spmm.",
    ]
