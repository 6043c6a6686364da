import math

import pytest
import torch

from kernelwatch.measure import accuracy
from kernelwatch.measure.record import NoNumber


def test_the_three_errors():
    error = accuracy.compare(torch.tensor([3.0, 5.0]), torch.tensor([3.0, 4.0]).double())
    assert error == accuracy.Error(relative=0.2, mean_squared=0.5, worst=0.25, power=12.5)


@pytest.mark.parametrize(
    ("bad", "outcome"),
    [(math.nan, "wrong result"), (math.inf, "overflow"), (1.001, "wrong result")],
)
def test_one_bad_element_past_the_first_chunk_is_found(bad, outcome):
    actual = torch.ones(2**22 + 5)
    actual[-1] = bad
    with pytest.raises(NoNumber, match=outcome):
        accuracy.verify("it", actual, torch.ones(len(actual)), 1e-4)


@pytest.mark.parametrize("actual", [None, torch.ones(1), torch.ones(2, 1)])
def test_nothing_is_broadcast(actual):
    with pytest.raises(NoNumber, match=r"expected \(2,\)"):
        accuracy.verify("it", actual, torch.ones(2), 1e-4)


@pytest.mark.parametrize(
    ("error", "limit", "reason"),
    [
        (0.37, 0.02, "it is 37% off (74% in its worst element), where 2% is allowed"),
        (12.0, 1e-4, "it is 1,200% off (2,400% in its worst element), where 0.01% is allowed"),
        (1e-5, 0, "it is 0.001% off (0.002% in its worst element), where it must be exact"),
    ],
)
def test_a_wrong_result_says_how_far_off_it_is(error, limit, reason):
    with pytest.raises(NoNumber) as raised:
        accuracy.Error(error, mean_squared=0, worst=2 * error).require_within(limit, "it")
    assert raised.value.reason == reason
