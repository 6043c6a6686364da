"""What holds for the site of any history, and that `html/` is the site of the committed one."""

import json
import re
import shlex
import subprocess
import urllib.parse
from collections import defaultdict

import pytest
from support import agreement, reading
from support.browser import served, visit
from support.projects import ROOT

from kernelwatch.analysis import derived
from kernelwatch.reporting.text import times
from kernelwatch.results import points
from kernelwatch.results.axes import MAIN, RELEASES
from kernelwatch.site import findings
from kernelwatch.site.links import case_link, upgrade_link
from kernelwatch.site.pages import allreduce, dtypes, front, machines, spmm

PAGES = "index findings upgrade spmm dtypes launches allreduce machines cases data".split()  # noqa: SIM905
PHONE = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark"}


@pytest.fixture
def committed_root():
    if not (ROOT / ".git").exists():
        pytest.skip("publishing needs a clone")
    return ROOT


@pytest.fixture(params=["committed_root", "frozen_root"])
def root(request):
    """The frozen history is sure to have every kind of finding."""
    return request.getfixturevalue(request.param)


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).split()


@pytest.fixture
def as_committed(committed_root):
    if git("rev-parse", "--is-shallow-repository") == ["true"]:
        pytest.skip("a shallow clone cannot place the commits")
    if git("status", "--porcelain", "results"):
        pytest.skip("results/ has measurements that are not committed")


@pytest.mark.parametrize("root", ["committed_root"], indirect=True)
@pytest.mark.parametrize(
    ("benchmark", "values"),
    [
        ("spmm.Spmm.track_forward_time", ["uniform-n5k-e40k-w64", "torch_coo"]),
        ("spmm.Spmm.track_forward_time", ["uniform-n5k-e40k-w64", "torch_sparse_tensor"]),
        ("message_passing.Gather.track_time", ["x[index]", "n10k-e100k-w64"]),
        ("dtypes.Matmul.track_time", [256, "float32"]),
        ("allreduce.AllReduce.track_time", [2, "1x1024", "float32"]),
    ],
)
def test_one_machine_can_compare_any_two_releases(site, benchmark, values):
    """Of those that have been published. Further runs can only add to them."""
    wanted = {f"torch-1.{minor}" for minor in (7, 9, 11, 13)}
    wanted |= {f"torch-2.{minor}" for minor in range(17)}
    if "torch_sparse_tensor" in values:
        wanted.remove("torch-2.16")  # which cannot import it
    params = tuple(map(repr, ["cpu", *values]))
    minors_by_fit = defaultdict(set)
    for history in site.histories:
        for name in history.points:
            cell = history.cell(name, benchmark, params)
            if cell and cell.pairing:
                minors_by_fit[cell.pairing.fit].add(".".join(name.split(".")[:2]))
    assert any(minors >= wanted for minors in minors_by_fit.values())


def test_the_committed_pages_are_what_the_results_give(as_committed, publish):
    published = publish(ROOT)
    names = [name.removeprefix("html/") for name in git("ls-files", "html")]
    assert {f"{page}.html" for page in PAGES} < set(names)
    assert not [name for name in names if re.search("asv|vendor|jquery|graphs/", name)]
    ours = {str(path.relative_to(published)) for path in published.glob("data/*")}
    stale = [
        name
        for name in sorted({*names, *ours})
        if name not in names
        or (published / name).read_bytes() != (ROOT / "html" / name).read_bytes()
    ]
    assert not stale, "Run `asv publish`, and commit html/."
    assert sum((published / name).stat().st_size for name in names) < 20e6


def test_the_manual_says_what_has_been_run(as_committed):
    assert reading.kernelwatch(ROOT, "coverage") in (ROOT / "docs/suites.md").read_text()


def test_every_link_leads_to_a_file_or_a_case(published):
    data = json.loads((published / "data/results.json").read_text())
    cases = {
        (history["machine"], history["axis"], name, method)
        for history in data["histories"]
        for c in history["cases"]
        for name in (
            " ".join([c["suite"], *points.plain(c["params"])]),
            points.case_name(c["suite"], c["params"]),
        )
        for method in c["metrics"]
    }
    texts = [(published / f"{page}.html").read_text() for page in [*PAGES, "tables", "explorer"]]
    links = {link for text in texts for link in re.findall(r'(?:href|src)="([^"]+)"', text)}
    assert any(link.startswith("cases.html#") for link in links)
    for link in links - {"data:,"}:
        path, _, state = link.replace("&amp;", "&").replace("&#39;", "'").partition("#")
        assert (published / path).is_file() or not path, link
        if state and path in ("", "findings.html"):
            assert f'id="{state}"' in "".join(texts), link
        if path == "cases.html" and state:
            asked = dict(urllib.parse.parse_qsl(state))
            axis = asked.get("axis", RELEASES)
            assert (asked["machine"], axis, asked["case"], asked["metric"]) in cases


@pytest.mark.parametrize("from_disk", [True, False])
def test_pages_draw_and_fit_a_phone_in_the_dark(browser, published, from_disk):
    with served(published) as address:
        base = f"{published.as_uri()}/" if from_disk else address
        with visit(browser, base, **PHONE if from_disk else {}) as page:
            for name in PAGES:
                page.goto(f"{base}{name}.html")
                for figure in page.locator("figure.chart:visible").all():
                    figure.locator(".plot svg .line path").first.wait_for(state="attached")
                assert page.locator("h1").inner_text()
                assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name
                if from_disk:  # no table hides a digit, a star or a square
                    hides = "boxes => boxes.some(box => box.scrollWidth > box.clientWidth + 1)"
                    assert not page.locator(".scroll").evaluate_all(hides), name
            colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
            assert (colour == "rgb(255, 255, 255)") != from_disk


def test_the_pages_are_light_and_written_for_people(published):
    assert (published / "index.html").stat().st_size < 300_000
    for name in set(PAGES) - {"machines"}:  # which gives each one's name for `machines.toml`
        text = re.sub(
            r"(?s)<(pre|script).*?</\1>|<[^>]*>", " ", (published / f"{name}.html").read_text()
        )
        assert not re.findall(r"\bf\d+m\d+\b|\de\+\d+×|\b[A-Z]\w+\(text=", text), name


def rows_of(blocks):
    for block in blocks:
        yield from getattr(block, "rows", ())
        yield from rows_of(getattr(block, "blocks", ()))


def test_a_printed_ratio_is_that_of_the_printed_numbers(site):
    scales = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1, "B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}

    def number(entry):
        figure, unit = entry.text.lstrip("~").split()[:2]
        return float(figure) * scales[unit]

    pages = (spmm.build(site), machines.build(site))
    ranked = [
        row
        for page in pages
        for row in rows_of(page.blocks)
        if any(getattr(e, "best", 0) for e in row)
    ]
    assert ranked
    for _, *entries in ranked:
        (least,) = {number(entry) for entry in entries if entry.best}
        for entry in (entry for entry in entries if entry.aside.endswith("×")):
            assert float(entry.aside[:-1].replace(",", "")) == pytest.approx(
                number(entry) / least, rel=0.05
            )


def test_no_two_sections_of_a_page_have_the_same_title(site):
    pages = [module.build(site).blocks for module in (spmm, dtypes, allreduce)]
    for blocks in (*pages, front.build(site).winners):
        titles = [block.title for block in blocks if hasattr(block, "title")]
        assert len(set(titles)) == len(titles) > 1


def test_only_machines_that_ran_the_same_torch_are_ranked(site):
    benchmark, ranked = "spmm.Spmm.track_forward_backward_time", 0
    columns = machines._columns(site)
    for case, *entries in machines._table(site, benchmark, columns, []).rows:
        barred = [one for one, entry in zip(columns, entries, strict=True) if entry.bar]
        cells = [one.cells(benchmark)[tuple(case.split())] for one in barred]
        assert len({cell.reading.provenance["torch"].split("+")[0] for cell in cells}) <= 1
        ranked += bool(cells)
    assert ranked


def test_a_chart_of_dtypes_draws_only_errors_that_were_measured(site):
    measured = {s.cell.reading.value for one in site.series for s in one.samples}
    blocks = [block for section in dtypes.build(site).blocks for block in section.blocks]
    drawn = {dot.x for one in blocks for line in getattr(one, "lines", ()) for dot in line.dots}
    assert drawn and drawn <= measured


def test_no_operator_takes_more_than_its_call(site):
    timed = [step for step in site.steps if step.series.unit == "seconds" and step.operators]
    assert timed
    for step in timed:
        for side, whole in zip(("before", "after"), step.judged.values, strict=True):
            assert sum(getattr(one, side).time for one in step.operators) < 1.2 * whole


def test_a_step_is_listed_everywhere_or_nowhere(browser, root, published, site):
    agreement.assert_one_answer(root, published, site, browser, compared=2)


HEADINGS = {  # on the upgrade page, by the words of a finding's headline
    "began to give a wrong result": "Wrong result",
    "stopped working": "Broken",
    "was repaired": "Repaired",
    "began to work": "Newly supported",
}
DRAWN_ROWS = """() => [...document.querySelectorAll("[data-effect] tbody tr")].map(row => [
    row.querySelector("a").getAttribute("href").replace(/&from=.*/, ""),
    row.closest("section").querySelector("h3").textContent.replace(/ \\(\\d+\\)$/, ""),
    row.lastChild.textContent,
])"""


def test_every_finding_is_drawn_on_the_upgrade_page_with_its_verdict(browser, published, site):
    upgrades, base = {}, published.as_uri()
    for history in (one for one in site.histories if one.axis != MAIN):
        for one in findings.leading_findings(site, history):
            ends = (one.lead.before.name, one.lead.after.name)
            upgrades.setdefault((history, *ends), []).append(one)
    assert upgrades
    with visit(browser, base) as page:
        for (history, before, after), found in upgrades.items():
            page.goto(f"{base}/{upgrade_link(history, before, after)}")
            page.wait_for_function(
                "([ends, machine]) => document.querySelector('pre')?.textContent.endsWith(ends)"
                " && document.querySelector('[name=Machine]').value === machine",
                arg=[f"{before} {after}", history.machine],
            )
            drawn = {link: row for link, *row in page.evaluate(DRAWN_ROWS)}
            for one in found:
                series, judged = one.lead.series, one.lead.judged
                heading, change = drawn[case_link(history, series.benchmark, series.params)]
                said = [name for words, name in HEADINGS.items() if words in one.headline]
                assert [heading] == (said or [judged.verdict.word(series.unit).capitalize()])
                if judged.ratio:
                    assert change.endswith(f" {times(max(judged.ratio, 1 / judged.ratio))}")


def test_no_rank_is_slower_than_the_slowest(site):
    stored = (point for history in site.histories for point in history.points.values())
    rows = [row for point in stored for row in derived.ranks(point)]
    assert rows and all(max(row.each) <= row.slowest for row in rows)


def test_one_finding_has_one_figure(browser, published, site):
    history, base = site.histories[0], published.as_uri()
    told = [
        (one, size[1])
        for one in findings.leading_findings(site, history)
        if (size := re.search(r"([\d.,]+×) between", one.headline))
    ]
    assert told
    with visit(browser, base) as page:
        for one, size in told[::5]:
            page.goto(f"{base}/{one.link}")
            since = f"{size} since {one.lead.before.name.removeprefix('torch-')}"
            page.locator(".step", has_text=since).wait_for()
            command = shlex.split(page.locator("#command").inner_text())
            assert command[2:4] == [one.lead.before.name, one.lead.after.name]


def test_pyg_with_torch_sparse_makes_no_step_against_pyg_without(site):
    def helped(step):
        return {"torch_sparse" in s.cell.reading.provenance for s in (step.before, step.after)}

    of_pyg = [step for step in site.steps if "'pyg_edge_index'" in step.series.params]
    assert of_pyg and all(len(helped(step)) == 1 for step in of_pyg)


@pytest.mark.parametrize("root", ["committed_root"], indirect=True)
def test_the_explorer_is_one_click_away_offline_and_names_releases(browser, published):
    if not (published / "vendor").exists():
        pytest.fail("Run `kernelwatch explorer` first.")
    with served(published) as base, visit(browser, base) as page:
        page.goto(f"{base}index.html")
        page.get_by_role("link", name="asv's explorer").click()
        page.locator(".benchmark-plot canvas").first.wait_for()
        page.get_by_role("link", name="Regressions").click()
        page.locator("#regressions-body td", has_text="torch-").first.wait_for(state="attached")
        page.goto(f"{base}index.html#reports.Report.track_time?commits=torch-1.9.0-torch-1.11.0")
        page.locator("#main-graph canvas").first.wait_for()
        assert page.evaluate("'torch-1.9.0-torch-1.11.0'.match(TWO_POINTS)[2]") == "torch-1.11.0"
        assert page.evaluate("'torch-1.9.0'.match(TWO_POINTS)") is None
