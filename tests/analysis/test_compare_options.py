"""asv's `--factor` replaces the thresholds only where someone has given it."""

import sys

import pytest

from kernelwatch.asv_plugin import comparing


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
