"""What asv's options do to a comparison."""

import sys

import pytest
from support.results import number, point

from kernelwatch.analysis.history import PointPair
from kernelwatch.asv_plugin import comparing
from kernelwatch.results.quantities import Thresholds


@pytest.mark.parametrize(
    ("command_line", "threshold"),
    [
        ("compare a b", 0.05),
        ("continuous a b -b factor", 0.05),
        ("compare a b --factor 1.1", 0.1),
        ("compare a b --fac=1.1", 0.1),
        ("continuous -qf1.1 a b", 0.1),
        ("the arguments of another program", 0.1),
        ("", 0.1),
    ],
)
def test_a_factor_equal_to_asvs_default_counts_if_it_was_given(
    monkeypatch, command_line, threshold
):
    monkeypatch.setattr(sys, "argv", ["asv", *command_line.split()])
    assert comparing._thresholds({"factor": 1.1}).time == pytest.approx(threshold)


@pytest.mark.parametrize(
    ("rows", "sort", "last_marks"),
    [(300, "default", " -+"), (300, "name", "   "), (9, "default", "   ")],
)
def test_a_long_table_ends_with_its_changes_unless_it_is_sorted(capsys, rows, sort, last_marks):
    before = {f"{row:03}": number(2) for row in range(rows)}
    after = {**before, "000": number(4), "001": number(1)}
    compared = comparing._compared([PointPair(point(before), point(after))], Thresholds())
    options = comparing._table_options({"sort": sort})
    comparing._print_tables(compared.labelled, ["Before", "After"], options)
    assert "".join(line[2] for line in capsys.readouterr().out.splitlines()[-3:]) == last_marks
