import json
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.results import check_of

from kernelwatch.reporting import check_reports
from kernelwatch.results import check_records
from kernelwatch.results.check_records import Verdict

names = st.text("ab_*`|<>[]()&#\\!~\"'\n\x1b @:/", min_size=1, max_size=20)


@given(names)
def test_names_stay_text(name):
    check = check_of(["slower"], note=f"x{name}x", benchmark=name, params=(name,))
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(check_reports.markdown(check))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    assert inline[-1].content.replace("\u200b", "") == " ".join(f"x{name}x".split())
    assert ElementTree.fromstring(check_reports.junit(check, strict=False)).get("failures") == "1"
    assert check_records.decode(json.loads(json.dumps(check_records.encode(check)))) == check


@pytest.mark.parametrize("strict", [False, True])
def test_junit_never_passes_an_inconclusive_case(strict):
    suite = ElementTree.fromstring(check_reports.junit(check_of(Verdict), strict=strict))
    assert dict(zip(Verdict, (case[0].tag for case in suite.iter("testcase")), strict=True)) == {
        **dict.fromkeys(["broken", "slower"], "failure"),
        **dict.fromkeys(["fixed", "faster", "same"], "system-out"),
        "inconclusive": "error" if strict else "skipped",
        "not compared": "skipped",
    }
