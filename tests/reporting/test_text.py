from kernelwatch.reporting.text import times


def test_a_tie_is_rounded_up_as_in_the_browser():
    factors = (1.125, 1.115, 2.25, 0.8, 12.5, 1250)
    assert list(map(times, factors)) == ["1.13×", "1.11×", "2.3×", "0.80×", "13×", "1,300×"]
