import dataclasses
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.results import check_of

from kernelwatch.reporting import check_reports
from kernelwatch.results.verdicts import Verdict

names = st.text("ab_*`|<>[]()&#\\!~\"'\n\x1b @:/", min_size=1, max_size=20)


@given(names)
def test_names_stay_text(name):
    check = check_of(["slower"], note=f"x{name}x", benchmark=name, params=(name,))
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(check_reports.markdown(check))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    assert inline[-1].content.replace("\u200b", "") == " ".join(f"x{name}x".split())
    assert ElementTree.fromstring(check_reports.junit(check, strict=False)).get("failures") == "1"


@pytest.mark.parametrize("strict", [False, True])
def test_junit_never_passes_an_inconclusive_case(strict):
    suite = ElementTree.fromstring(
        check_reports.junit(check_of(Verdict, interval=(0.9, 1.2)), strict=strict)
    )
    assert dict(zip(Verdict, (case[0].tag for case in suite.iter("testcase")), strict=True)) == {
        **dict.fromkeys(["broken", "slower"], "failure"),
        **dict.fromkeys(["fixed", "faster", "same"], "system-out"),
        "inconclusive": "error" if strict else "skipped",
        "not comparable": "skipped",
    }


@pytest.mark.parametrize(
    ("verdict", "changes", "heading", "errors"),
    [
        ("slower", {}, "1 regression", "0"),
        ("inconclusive", {"interval": (0.9, 1.112)}, "nothing is more than 12% slower", "0"),
        (
            "inconclusive",
            {"interval": (0.9, 1.3)},
            "inconclusive: 1 result may be more than 25%",
            "1",
        ),
        ("inconclusive", {"interval": None}, "inconclusive", "1"),
        (
            "inconclusive",
            {"benchmark": "a.track_first_call_time"},
            "no steady time was compared",
            "0",
        ),
        ("faster", {"interval": (0.4, 0.6)}, "nothing is slower", "0"),
    ],
)
def test_the_heading_says_what_was_ruled_out(verdict, changes, heading, errors):
    check = check_of([verdict], **changes)
    assert heading in check_reports.markdown(check).partition("\n")[0]
    assert ElementTree.fromstring(check_reports.junit(check, strict=False)).get("errors") == errors


def test_more_than_two_sides_are_ranked_in_every_report():
    def against(name, verdict, ratio):
        check = check_of([verdict], ratio=ratio)
        return dataclasses.replace(check, after=dataclasses.replace(check.after, name=name))

    checks = [
        against("slow", "slower", 2),
        against("quick", "faster", 0.5),
        against("nan", "broken", None),
    ]
    ranked = "Fastest first: quick (1.00×), aaaaaaaa (2.00×), slow (4.00×); nan is broken."
    assert check_reports.ranking(checks) == [ranked]
    assert check_reports.markdown(*checks).startswith(ranked)
    root = ElementTree.fromstring(check_reports.junit(*checks, strict=False))
    assert len(root) == 3 and ranked in "".join(root.itertext())
    unsure = check_reports.ranking([checks[0], against("noisy", "inconclusive", 0.7)])
    assert unsure == ["Fastest first: aaaaaaaa or noisy (1.00×, not told apart), slow (2.00×)."]
