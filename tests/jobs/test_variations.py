import pytest

from kernelwatch.errors import UserError
from kernelwatch.jobs.commands import variations


def sides(*texts, command="train.py --lr={lr} {amp} ${HOME}"):
    words = command.split()
    every = variations.combinations([variations.parse(text) for text in texts], words)
    return [" ".join(variations.filled(words, values)) for values in every]


def test_each_combination_is_a_side():
    assert sides('lr=1,"2,3"', "amp=,--amp") == [
        "train.py --lr=1 ${HOME}",
        "train.py --lr=1 --amp ${HOME}",
        "train.py --lr=2,3 ${HOME}",
        "train.py --lr=2,3 --amp ${HOME}",
    ]


def test_values_may_come_line_by_line():
    assert sides("lr=1\n2\n", command="{lr}") == ["1", "2"]


def test_a_value_is_never_taken_for_a_placeholder():
    assert sides("lr={amp},1", "amp=a,b")[0] == "train.py --lr={amp} a ${HOME}"


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["lr"], "needs a name and its values"),
        (["lr="], "two values or more"),
        (["lr=1"], "two values or more"),
        (["lr=1,1"], "a value twice"),
        (["lr=1,2", "lr=3,4"], "given twice"),
        (["workers=1,2"], "has no {workers}"),
    ],
)
def test_a_variation_that_would_compare_nothing_is_refused(texts, message):
    with pytest.raises(UserError, match=message):
        sides(*texts)
