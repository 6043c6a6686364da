from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.reporting import markup

AWKWARD_TEXT = st.text("`` ab<&\n\\*", min_size=1).filter(str.strip)


@given(AWKWARD_TEXT, AWKWARD_TEXT)
def test_any_text_comes_back_as_it_was(code, name):
    sentence = f"Call {markup.code(code)} on {markup.literal(name)}."
    assert markup.unmarked(sentence) == f"Call {code} on {name}."
    assert markup.parts(sentence)[1] == markup.Part(code, is_code=True)


def test_a_page_gets_code_elements_and_nothing_else_as_markup():
    sentence = f"{markup.code('a < b')} on {markup.literal('<b>mine</b> *x*')}"
    assert markup.to_html(sentence) == "<code>a &lt; b</code> on &lt;b&gt;mine&lt;/b&gt; *x*"
    assert markup.to_html(markup.code("use `x`")) == "<code>use `x`</code>"
