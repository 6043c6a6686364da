import dataclasses
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.results import check_of

from kernelwatch.jobs import check_rankings
from kernelwatch.reporting.checks import junit, markdown, rankings
from kernelwatch.results.verdicts import CheckReport, Verdict

names = st.text("ab_*`|<>[]()&#\\!~\"'\n\x1b @:/", min_size=1, max_size=20)


@given(names)
def test_names_stay_text(name):
    check = check_of(["slower"], note=f"x{name}x", benchmark=name, params=(name,))
    tokens = (
        MarkdownIt()
        .enable(["table", "strikethrough"])
        .parse(markdown.comment(CheckReport([check])))
    )
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    assert inline[-1].content.replace("\u200b", "") == " ".join(f"x{name}x".split())
    assert (
        ElementTree.fromstring(junit.document(CheckReport([check]), strict=False)).get("failures")
        == "1"
    )


@pytest.mark.parametrize("strict", [False, True])
def test_junit_never_passes_an_inconclusive_case(strict):
    suite = ElementTree.fromstring(
        junit.document(CheckReport([check_of(Verdict, interval=(0.9, 1.2))]), strict=strict)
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
    assert heading in markdown.comment(CheckReport([check])).partition("\n")[0]
    assert (
        ElementTree.fromstring(junit.document(CheckReport([check]), strict=False)).get("errors")
        == errors
    )


def ranked(times, unsure=()):
    """Of sides with these times, of which the first is named "aaaaaaaa". None is broken."""
    names = list(times)

    def check(before, after):
        old, new = times[names[before]], times[names[after]]
        verdict = "broken" if new is None else "slower" if new > old else "faster"
        if {names[before], names[after]} == set(unsure):
            verdict = "inconclusive"
        found = check_of([verdict], ratio=new and new / old)
        return dataclasses.replace(found, after=dataclasses.replace(found.after, name=names[after]))

    checks = [check(0, later) for later in range(1, len(names))]
    return CheckReport(checks, check_rankings.ranked_sides(checks, lambda *two: check(*two).cases))


def test_more_than_two_sides_are_ranked_in_every_report():
    report = ranked({"first": 1, "slow": 2, "quick": 0.5, "nan": None})
    sentence = "Fastest first: quick (1.00×), aaaaaaaa (2.00×), slow (4.00×); nan is broken."
    assert rankings.sentence(report.ranking) == sentence
    assert markdown.comment(report).startswith(sentence)
    root = ElementTree.fromstring(junit.document(report, strict=False))
    assert len(root) == 3 and sentence in "".join(root.itertext())


def test_two_later_sides_share_a_place_unless_the_judge_parts_them():
    report = ranked({"first": 1, "a": 0.5, "b": 0.6}, unsure=("a", "b"))
    sentence = "Fastest first: a or b (1.00×, too close to call), aaaaaaaa (2.00×)."
    assert rankings.sentence(report.ranking) == sentence
