import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.browser import visit
from support.projects import ROOT

from kernelwatch.site import packing

texts = st.sampled_from(["", "0", "1", "__proto__", "length", "</script>", "é\u2028'\""])
leaves = st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from([0.5, 1e-9]) | texts
trees = st.recursive(
    leaves, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner)
)


@pytest.fixture(scope="module")
def unpacked(browser):
    with visit(browser, "about:blank") as page:
        page.add_script_tag(path=ROOT / "pkgsrc/kernelwatch/site/static/unpack.js")
        yield lambda script: page.evaluate(f"() => {{ {script} return JSON.stringify(DATA); }}")


@given(data=trees)
@example(data=[[1, 0], [1, 0], [True, False], [True, False], ["a"], {"a": ["a"]}, [], [], {}])
def test_the_browser_gets_back_what_was_packed(unpacked, data):
    found = json.loads(unpacked(packing.script("DATA", [data, data])))
    assert json.dumps(found, sort_keys=True) == json.dumps([data, data], sort_keys=True)


def test_what_repeats_is_written_once():
    script = packing.script("DATA", [{"a long key": "a long text"}] * 3)
    assert script.count("a long key") == script.count("a long text") == 1
