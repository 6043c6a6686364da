import pytest

from kernelwatch.reporting.text import readable_reason, times


def test_a_tie_is_rounded_up_as_in_the_browser():
    factors = (1.125, 1.115, 2.25, 0.8, 12.5, 1250)
    assert list(map(times, factors)) == ["1.13×", "1.11×", "2.3×", "0.80×", "13×", "1,300×"]


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        ("0.37 overall and 0.5 at worst; the limit is 0.02", "37% off, where 2% is allowed"),
        (
            "1e-06 overall and 1.8 at worst; the limit is 0.0001",
            "180% off in its worst element, where 0.01% is allowed",
        ),
        ("inf overall and inf at worst; the limit is 0.02", None),
    ],
)
def test_a_stored_error_is_shown_in_percent(stored, shown):
    reason = f"the result is off by {stored}"
    assert readable_reason(reason) == (f"the result is {shown}" if shown else reason)
