import pytest
from support.projects import ROOT
from support.results import gap, number, point

from kernelwatch.project import releases
from kernelwatch.reporting.text import quantity
from kernelwatch.site import tables

MARKUP = "<script>document.title = 'ran'</script>"


@pytest.fixture(scope="module")
def page():
    stored = [
        point({"'a'": number(0.002, threads="2"), MARKUP: gap("crashed", MARKUP)}, "a" * 40),
        point({"'a'": number(0.004, threads="4", sdk=MARKUP), "'b'": gap("unsupported")}, "b" * 40),
        point({"'a'": number(0.777)}, "c" * 40, version="0"),
    ]
    definition = tables.Definition("suite.track_it", "1", "seconds", ["case"])
    return tables.render(stored, [definition], releases.load(ROOT))


def test_numbers_gaps_and_confounders_are_shown(page):
    for text in ("2 ms", "4 ms", "threads 2 → 4", "crashed", "unsupported: because", "<td>–"):
        assert text in page
    assert "777" not in page  # it is of another version


def test_a_parameter_spans_the_rows_that_share_it():
    cases = [("'cpu'", "'a'"), ("'cpu'", "'b'"), ("'cuda'", "'b'"), ("'cpu'", "'c'")]
    grid = tables.Grid(None, [(params, []) for params in cases], None)
    assert grid.labels == [
        [("cpu", 2), ("a", 1)],
        [("b", 1)],
        [("cuda", 1), ("b", 1)],
        [("cpu", 1), ("c", 1)],
    ]


def test_users_text_is_escaped(page):
    assert "<script" not in page and page.count("&lt;script&gt;") >= 3


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (0.0009999, "seconds", "1 ms"),
        (4.03e8, "bytes", "403 MB"),
        (0, "bytes", "0 B"),
        (1e-7, "", "1e-07"),
    ],
)
def test_quantities(value, unit, text):
    assert quantity(value, unit) == text
