"""What the pages of spmm, dtypes, launches, all-reduce and machines say of real runs."""

import dataclasses
import html
import json
import random
import re
import urllib.parse

import pytest
from support.browser import visit
from support.projects import ROOT
from support.topics import PAGES, blocks_in, section, write_topics

from kernelwatch.measure.record import Outcome, Reading
from kernelwatch.reporting import names
from kernelwatch.results.points import Cell, plain
from kernelwatch.site.blocks import (
    BarChart,
    Fold,
    HistoryChart,
    ScatterChart,
    TableBlock,
)
from kernelwatch.site.pages import allreduce, dtypes, launches, machines, spmm, winners

SCALES = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1, "B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}
PRIVATE_WORDS = re.compile(
    r"n[\d.]+k-e\d|(?<!floating-)\b(points?|cases?|ceilings?|(?<!Tensor\.)narrow)\b|on a hub"
    r"|torch_(composed|coo|csr)|\bf\d+m\d+\b|`|\de\+\d+×|\b[A-Z]\w+\(text=|-k\d+-n\d"
)
on_both_histories = pytest.mark.parametrize("root", ["frozen", "committed"], indirect=True)


@pytest.fixture
def root(request, frozen_root):
    """A test may ask of the committed history only what holds for any."""
    if getattr(request, "param", "frozen") == "frozen":
        return frozen_root
    if not (ROOT / ".git").exists():
        pytest.skip("the commits need a clone")
    return ROOT


@pytest.fixture
def pages(site, tmp_path):
    return write_topics(site, tmp_path)


@on_both_histories
@pytest.mark.parametrize(("width", "scheme"), [(360, "dark"), (1280, "light")])
def test_each_page_opens_with_a_finding_and_a_chart_and_hides_nothing(
    browser, pages, width, scheme
):
    screen = {"viewport": {"width": width, "height": 800}, "color_scheme": scheme}
    with visit(browser, pages, **screen) as page:
        for name, module in PAGES.items():
            page.goto(f"{pages}/{name}.html")
            assert len(page.inner_text("h1").split()) > 5, module
            assert page.locator(".plot svg, .bars").first.bounding_box()["y"] < 700, name
            page.evaluate(
                "document.querySelectorAll('main details').forEach(one => one.open = true)"
            )
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name
            hides = "boxes => boxes.some(box => box.scrollWidth > box.clientWidth + 1)"
            assert not page.locator(".scroll, .bars").evaluate_all(hides), name


@on_both_histories
def test_the_pages_are_in_the_readers_words(pages, tmp_path):
    for name in PAGES:
        text = (tmp_path / f"{name}.html").read_text()
        charts = [json.loads(one) for one in re.findall(r'application/json">(.*?)</script>', text)]
        words = [
            html.unescape(re.sub(r"(?s)<(pre|script|header|footer).*?</\1>|<[^>]*>", " ", text))
        ]
        words += [line["name"] for chart in charts for line in chart["lines"]]
        assert not [found[0] for found in PRIVATE_WORDS.finditer(" ".join(words))], name
        assert "tunedops" not in words[0] or "Our own library" in words[0]


@on_both_histories
def test_a_link_leads_to_a_history_of_several_numbers(site, pages, tmp_path):
    lengths = {
        (one.machine, one.axis, one.benchmark, *plain(one.params)): len(one.samples_with_numbers())
        for one in site.series
    }
    texts = "".join((tmp_path / f"{name}.html").read_text() for name in PAGES)
    links = set(re.findall(r'href="cases.html#([^"]+)"', texts))
    assert links
    for link in links:
        asked = dict(urllib.parse.parse_qsl(html.unescape(link)))
        suite, *params = asked["case"].split()
        where = (asked["machine"], asked.get("axis", "releases"))
        assert lengths[*where, f"{suite}.{asked['metric']}", *params] > 1


@on_both_histories
def test_a_printed_ratio_is_that_of_the_printed_numbers(site):
    def number(text):
        figure, unit = text.lstrip("~").split()[:2]
        return float(figure) * SCALES[unit]

    groups = [
        [(bar.text, bar.note, bar.best) for bar in chart.best_first]
        for chart in blocks_in(spmm.build(site), BarChart)
    ]
    for table in blocks_in(section(machines.build(site), "all"), TableBlock):
        groups += [[(e.text, e.aside, e.best) for e in row[1:]] for row in table.rows]
    checked = 0
    for group in groups:
        best = [number(text) for text, _, is_best in group if is_best]
        for text, note, _ in group:
            if best and (ratio := re.search(r"([\d.,]+)×", note)):
                expected = number(text) / min(best)
                assert float(ratio[1].replace(",", "")) == pytest.approx(expected, rel=0.05)
                checked += 1
    assert checked > 20


@on_both_histories
def test_no_two_sections_or_folds_beside_each_other_have_the_same_name(site):
    for module in PAGES.values():
        sections = module.build(site).sections
        assert len({one.anchor for one in sections}) == len(sections) > 1
        for one in sections:
            titles = [block.title for block in one.blocks if isinstance(block, Fold)]
            assert len(set(titles)) == len(titles)


@on_both_histories
def test_only_machines_that_ran_the_same_torch_are_ranked(site):
    ranked = [r for r in machines.races(site, machines.compared_machines(site)) if len(r.times) > 1]
    assert ranked
    for race in ranked:
        torches = {race.cells[one].reading.provenance.get("torch", "") for one in race.times}
        assert len({torch.split("+")[0] for torch in torches}) == 1


@on_both_histories
def test_a_chart_of_dtypes_draws_only_errors_that_were_measured(site):
    measured = {s.cell.reading.value for one in site.series for s in one.samples}
    charts = blocks_in(dtypes.build(site), ScatterChart)
    drawn = {dot.x for chart in charts for line in chart.lines for dot in line.dots}
    assert drawn and drawn <= measured


def thinned_out(site, draw):
    """As a run that was cut short, or one in which much failed, would leave it."""
    kept, failing = draw.choice([0.05, 0.3, 0.9]), draw.choice([0, 0.5])

    def thinner(table):
        cells = {}
        for params, cell in table.cells.items():
            if draw.random() < kept:
                outcome = draw.choice([one for one in Outcome if one is not Outcome.OK])
                failure = Cell(None, Reading(outcome=outcome, reason="because"))
                cells[params] = failure if draw.random() < failing else cell
        return dataclasses.replace(table, cells=cells)

    histories = []
    for history in draw.sample(site.histories, draw.randint(1, 4)):
        points = {}
        for name, point in history.points.items():
            if name in ("torch-2.11.0", "torch-2.13.0") or not points:
                tables = {benchmark: thinner(table) for benchmark, table in point.tables.items()}
                points[name] = dataclasses.replace(point, tables=tables)
        histories.append(dataclasses.replace(history, points=points))
    return dataclasses.replace(site, histories=histories, steps=[])


@on_both_histories
def test_any_part_of_the_results_gives_every_page_a_finding(site, tmp_path):
    draw = random.Random(0)
    for _ in range(12):
        write_topics(thinned_out(site, draw), tmp_path)
        for name in PAGES:
            text = (tmp_path / f"{name}.html").read_text()
            assert re.search(r"<h1>\S+ [^<]+</h1>", text) and not re.search(r"\b(None|nan)\b", text)


def test_the_fastest_backend_is_told_with_its_margin_or_its_tie(site):
    cpu, gpu = winners.advice(site)
    assert cpu.sentence.startswith("On the CPU, tunedops.spmm is the fastest, 3.1× faster than CSR")
    doubt = "the timings are too close or too few to tell it from torch-sparse's"
    assert f"has the lowest time, but {doubt}" in gpu.sentence
    assert cpu.sentence.endswith("tunedops is our own library.")
    assert section(spmm.build(site), cpu.link.partition("#")[2]).finding in cpu.sentence


def test_the_bars_list_every_backend_with_a_number_or_a_reason(site):
    time, memory, *_ = blocks_in(section(spmm.build(site), "speed"), BarChart)
    assert {bar.name for bar in time.bars} == {bar.name for bar in memory.bars}
    assert [bar.name for bar in time.bars if bar.best] == ["tunedops.spmm"]
    last = memory.best_first[-1]
    assert (last.name, last.value, last.note) == ("torch.sparse.mm on COO", None, "out of memory")


def test_the_backends_history_is_one_chart_that_names_its_largest_step(site):
    history = section(spmm.build(site), "history")
    chart = blocks_in(history, HistoryChart)[0]
    assert history.finding.endswith("on CSR became 16× faster between torch 1.13.1 and 2.0.1")
    assert chart.ticks[chart.marks[0].x] == "2.0.1"


def test_a_large_power_law_graph_has_a_backend_on_a_cpu_and_on_a_gpu(site):
    answers = {
        table.caption[-3:]: row[1:]
        for table in winners.blocks(site)
        if isinstance(table, TableBlock)
        for row in table.rows
        if row[0].text.startswith("large power-law")
    }
    assert set(answers) == {"CPU", "GPU"}
    assert all("next is" in entry.aside for row in answers.values() for entry in row)


def test_what_is_wrong_on_the_gpu_wins_nothing(site):
    backends = ("pyg_edge_index", "pyg_torch_sparse", "torch_sparse_spmm", "torch_sparse_tensor")
    wrong, page = set(map(names.backend, backends)), spmm.build(site)
    tables = [one for one in blocks_in(section(page, "best"), TableBlock) if "GPU" in one.caption]
    texts = [entry.text for table in tables for row in table.rows for entry in row[1:]]
    assert len(texts) >= 6
    for text in texts:
        named = set(re.split(", | and ", text.removeprefix("any but ")))
        assert wrong <= named if text.startswith("any") else not wrong & named
    for chart in blocks_in(section(page, "speed"), BarChart)[2:]:
        assert {bar.name for bar in chart.bars if bar.warning == "wrong in float16"} == wrong
        assert not wrong & {bar.name for bar in chart.bars if bar.best}


def test_a_librarys_own_releases_crown_no_backend(site):
    details = [block.detail for block in blocks_in(spmm.build(site), (BarChart, TableBlock))]
    assert details and not re.search(r"· (PyG|DGL|NumPy) \d", " ".join(details))


def test_wrong_distances_are_told_with_their_limits(browser, pages):
    with visit(browser, pages) as page:
        page.goto(f"{pages}/dtypes.html#wrong")
        assert page.inner_text("#wrong h2").endswith("wrong: torch's in float32 and float16")
        told = " ".join(page.inner_text("#wrong").split())
    assert "1.1% off, where 1% is allowed" in told and "7.3% off, where 5% is allowed" in told
    assert "Distances between vectors 1 part in 1,000,000,000 1% 5% 5%" in told


def test_half_precision_is_shown_at_the_largest_size(site):
    tables = blocks_in(section(dtypes.build(site), "all"), TableBlock)
    titles = [row[0] for table in tables for row in table.rows]
    assert "distance of 100,000,000 elements, p = 2, F.pairwise_distance" in titles


def test_the_gain_of_a_cuda_graph_is_told_and_no_graph_is_left_ambiguous(site, pages, tmp_path):
    assert launches.build(site).finding.startswith("A CUDA graph runs 100 tiny kernels 6.3× faster")
    assert not re.search(
        r"(?<!CUDA )\bgraph(?!s\.md)",
        (tmp_path / "launches.html").read_text().split("<main")[1].split("</main")[0],
    )


def test_a_term_is_explained_where_it_is_first_used(browser, pages):
    with visit(browser, pages) as page:
        page.goto(f"{pages}/dtypes.html")
        assert page.locator(".opening dt").all_inner_texts() == ["Accurate to"]
        page.goto(f"{pages}/spmm.html")
        assert page.locator("dt", has_text="tunedops").count() == 1


def test_all_reduce_is_shown_by_release(site):
    page = allreduce.build(site)
    assert page.finding.endswith("all-reduce on the CPU has not become measurably faster or slower")
    assert page.sections[0].lead.startswith("Summing 4.1 kB of float32 over 2 processes takes 4.74")
    assert len(page.sections[0].blocks[0].ticks) >= 10
    assert max(len(table.rows) for table in blocks_in(section(page, "history"), TableBlock)) >= 10


def test_all_reduce_shows_each_process(browser, pages):
    with visit(browser, pages) as page:
        page.goto(f"{pages}/allreduce.html")
        rows = page.locator("#processes table").first.locator("tbody tr").all()
        shown = [row.locator("td").all_inner_texts() for row in rows]
    assert shown
    for slowest, *each in ([float(text.removesuffix(" ms")) for text in row] for row in shown):
        assert len(each) == 2 and 0.8 * slowest < max(each) <= slowest
