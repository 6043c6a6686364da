import re

from support.projects import ROOT

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]


def test_the_python_examples_run():
    texts = [page.read_text() for page in PAGES]
    examples = [code for text in texts for code in re.findall(r"```python\n(.*?)```", text, re.S)]
    assert examples
    for example in examples:
        exec(example, {})


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / path).read_text(), re.M)
            assert not anchor or anchor in [text.lower().replace(" ", "-") for text in headings]
