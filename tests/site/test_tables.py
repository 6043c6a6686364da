"""The page of all the numbers, which has no script."""

import random

import pytest
from support.browser import visit
from support.projects import ROOT
from support.results import gap, number, run_of, setup
from support.sites import MEMORY, ROWS, TIME, site_of
from support.topics import write_page, write_tables

from kernelwatch.measure import metrics
from kernelwatch.measure.record import Reading
from kernelwatch.project import costs
from kernelwatch.reporting.text import quantity
from kernelwatch.results import store
from kernelwatch.results.points import Cell, Point, Table, suite_of
from kernelwatch.site import figures
from kernelwatch.site.histories import Definition, MachineHistory, Site
from kernelwatch.site.pages import machines

MARKUP = "<script>document.title = 'ran'</script>"


@pytest.fixture
def site(tmp_path):
    series = {
        (MEMORY, "g", "a"): [number(2e6, threads="2"), number(4e6, threads="4", sdk=MARKUP)],
        (MEMORY, "g", "b"): [gap("crashed", MARKUP)] * 2 + [5e6] * 9,
        (MEMORY, MARKUP, "c"): [7e6] * 11,
        (MEMORY, "g", "d"): ["unsupported"],
    }
    return site_of(tmp_path, series)


@pytest.fixture
def page(site, tmp_path):
    write_tables(site, tmp_path)
    return (tmp_path / "tables.html").read_text()


def test_numbers_gaps_and_confounders_are_shown(page):
    for text in ("<td>4 MB<td>2 MB", "threads 2 → 4", "<td>crashed", "unsupported: because"):
        assert text in page
    assert "1.7.1 to 1.9.0, crashed: " in page and "<td colspan=11>7 MB in all" in page


def test_a_metric_that_was_not_run_has_a_dash(tmp_path):
    series = {(MEMORY, "g", "a"): [2e6], (TIME, "g", "a"): [0.002, 0.004]}
    write_tables(site_of(tmp_path, series), tmp_path)
    assert "<td>–<td>2 MB" in (tmp_path / "tables.html").read_text()


def test_a_number_of_another_version_of_its_benchmark_is_left_out(tmp_path):
    older = run_of({(MEMORY, ("'cpu'", "'g'", "'a'")): number(777e6)}, ROWS[1].id, version="0")
    write_tables(site_of(tmp_path, {(MEMORY, "g", "a"): [2e6]}, [older]), tmp_path)
    page = (tmp_path / "tables.html").read_text()
    assert "2 MB" in page and "777" not in page


def test_no_two_built_in_suites_have_the_same_title():
    built_in = {suite_of(name) for name in store.definitions(ROOT / "results")}
    assert len(set(map(figures.suite_title, built_in))) == len(built_in) > 20


def test_users_text_is_escaped(page):
    assert "<script" not in page and page.count("&lt;script&gt;") >= 3


def test_a_phone_shows_each_number_beside_its_label(site, tmp_path, browser):
    phone = {"viewport": {"width": 360, "height": 700}, "java_script_enabled": False}
    with visit(browser, tmp_path.as_uri(), **phone) as page:
        page.goto(write_tables(site, tmp_path))
        page.locator("main summary").first.click()
        row = page.locator("tr", has_text="5 MB")
        for cell in (row.locator("td").first, row.locator("td").last):
            cell.scroll_into_view_if_needed()
            label, value = row.locator("th").bounding_box(), cell.bounding_box()
            assert 0 <= label["x"] < label["x"] + label["width"] <= value["x"] + 1
            assert value["x"] + value["width"] <= 360 and value["y"] == label["y"]


def test_hundreds_of_calls_on_every_release_keep_the_pages_small(tmp_path):
    """No two numbers are alike, which is the worst for their size."""
    draw, calls = random.Random(0), [("'cpu'", repr(f"{'torch.call' * 8}{n}")) for n in range(430)]
    known = {
        name: Definition(name, "1", metric.unit, ["device", "call"])
        for metric in metrics.STANDARD
        if (name := f"made.Up.{metric.method_name}")
    }

    def point(machine):
        tables = {}
        for name, definition in known.items():
            values = {call: draw.uniform(1e-5, 1e-3) for call in calls}
            cells = {call: Cell(value, Reading(value)) for call, value in values.items()}
            tables[name] = Table("1", definition.unit, cells)
        return Point(setup(machine), tables)

    histories = [
        MachineHistory("one", "releases", {f"torch-2.{n}.0": point("one") for n in range(17)}),
        MachineHistory("other", "releases", {"torch-2.11.0": point("other")}),
    ]
    site = Site("made up", None, known, histories, [], [], costs.Costs())
    write_tables(site, tmp_path)
    write_page(tmp_path, "machines", "page.html", page=machines.build(site))
    assert sum(path.stat().st_size for path in tmp_path.glob("*.html")) < 1.4e6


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
