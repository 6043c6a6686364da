import json
import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.analysis import explanations
from kernelwatch.measure import devices, profiles
from kernelwatch.measure.record import Reading
from kernelwatch.measure.serving import request
from kernelwatch.reporting.explanations import sentence, sentence_of_lines
from kernelwatch.results.operators import LineChange, OperatorChange, Usage


def profile(outside=0.0, others=0, **operators):
    return {"operators": operators, "others": others, "outside": outside}


def told(before, after, values, unit="seconds"):
    added = values[1] - values[0]
    return sentence(
        explanations.between(([before], [after]), values, unit, rose=added > 0), unit, added
    )


@pytest.mark.parametrize(
    ("after", "text"),
    [
        (
            profile(0.08, put=[1, 0.82, 0], mm=[2, 0.1, 0]),
            "Of the 4 ms added, 3.6 ms is in put, called as often as before.",
        ),
        (
            profile(put=[9, 0.9, 0], mm=[2, 0.1, 0]),
            "Of the 4 ms added, all of it is in put, called 9 times against 1 before.",
        ),
        (
            profile(0.8, put=[1, 0.1, 0], mm=[2, 0.1, 0]),
            "Of the 4 ms added, all of it is outside torch's operators.",
        ),
        (
            profile(sort=[1, 0.8, 0], put=[1, 0.1, 0], mm=[2, 0.1, 0]),
            "Of the 4 ms added, all of it is in sort, which is new.",
        ),
    ],
)
def test_a_slowdown_is_told(after, text):
    assert told(profile(put=[1, 0.5, 0], mm=[2, 0.5, 0]), after, (1e-3, 5e-3)) == text


def test_an_operator_that_went_is_named_but_one_that_was_only_cut_off_is_not_called_new():
    old, new = profile(slow=[1, 1, 0]), profile(quick=[1, 1, 0])
    assert told(old, new, (4e-3, 2e-3)) == (
        "Of the 2 ms saved, all of it is in slow, which is no longer called;"
        " the change would be larger, but quick, which is new, takes 2 ms more."
    )
    assert "new" not in told(
        profile(others=3, mm=[1, 1, 0]), profile(mm=[1, 0.2, 0], sort=[1, 0.8, 0]), (1, 5)
    )


def test_a_part_that_exceeds_the_whole_is_all_of_it():
    old, new = profile(0.75, put=[1, 0.25, 0]), profile(0.2, put=[1, 0.8, 0])
    assert told(old, new, (4e-3, 5e-3)) == (
        "Of the 1 ms added, all of it is in put, called as often as before."
    )


@given(st.lists(st.integers(-300, 300), min_size=1, max_size=4), st.sampled_from([1, -1]))
def test_the_shares_that_are_told_never_exceed_the_whole(parts, sign):
    """The whole is 100 s, and the parts need not add up to it, as profiles do not."""
    parts = [sign * part for part in sorted(parts, reverse=True)]
    operators = [OperatorChange("op", Usage(1, 400, 0), Usage(1, 400 + one, 0)) for one in parts]
    text = sentence(operators, "seconds", sign * 100)
    shares = [int(seconds) for seconds in re.findall(r"(\d+) s is ", text)]
    assert sum(shares) + 100 * text.count("all of it") <= 100
    lines = [LineChange(f"a.py:{at}", f"f{at}", "", 400, 400 + one) for at, one in enumerate(parts)]
    text = sentence_of_lines(lines, sign * 100)
    shares = [int(percent) for percent in re.findall(r"about (\d+)%", text)]
    assert sum(shares) + 100 * text.count("nearly all") <= 100


def test_memory_names_who_allocates_or_says_that_none_does():
    old, new = profile(mm=[1, 1, 10**6]), profile(mm=[1, 1, 5 * 10**6])
    assert "mm, called as often as before, allocates 5 MB in a call, against 1 MB" in told(
        old, new, (1e6, 5e6), "bytes"
    )
    assert told(old, old, (1e6, 5e6), "bytes").startswith("No operator")


@given(st.lists(st.tuples(st.floats(0.01, 1), st.floats(0.01, 1)), min_size=2, max_size=8))
def test_the_parts_add_up_to_the_change_and_the_largest_leads(times):
    totals = tuple(map(sum, zip(*times, strict=True)))
    sides = tuple(
        [profile(**{f"op{at}": [1, pair[side] / totals[side], 0] for at, pair in enumerate(times)})]
        for side in (0, 1)
    )
    parts = [
        one.added("seconds") for one in explanations.between(sides, totals, "seconds", rose=True)
    ]
    assert sum(parts) == pytest.approx(totals[1] - totals[0], abs=1e-3) and parts[0] == max(parts)


def test_a_real_profile_counts_calls_and_gives_memory_to_the_operator_that_asks(
    device, tmp_path, monkeypatch
):
    asked = request.Request(explains=True, traces_folder=str(tmp_path))
    monkeypatch.setattr(request, "current", lambda: asked)
    x, index = (
        torch.ones(1000, 64, device=device, requires_grad=True),
        torch.arange(1000, device=device).repeat(4),
    )

    def call():
        return torch.autograd.grad((x.index_select(0, index) + x.index_select(0, index)).sum(), x)

    details = profiles.attached(
        Reading(1), {"cpu": devices.Cpu, "cuda": devices.Cuda}[device](), call
    ).details
    operators = details["profile"]["operators"]
    assert operators["aten::index_select"][::2] == [2, pytest.approx(2 * 4000 * 64 * 4, rel=0.03)]
    assert operators["IndexSelectBackward0"][0] == 2
    assert 0.5 < sum(row[1] for row in operators.values()) + details["profile"]["outside"] < 1.5
    with open(details["trace"]) as trace:
        assert any(
            event["name"] == "aten::index_select" for event in json.load(trace)["traceEvents"]
        )
