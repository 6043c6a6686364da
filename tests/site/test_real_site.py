"""The committed history, published and opened in Chromium."""

import csv
import json
import re
import shlex
import subprocess
import urllib.parse

import pytest
from support import agreement, reading
from support.browser import served, visit
from support.projects import ROOT

from kernelwatch.analysis import derived
from kernelwatch.reporting import names
from kernelwatch.reporting.text import times
from kernelwatch.results import points
from kernelwatch.results.axes import MAIN, RELEASES
from kernelwatch.site import findings
from kernelwatch.site.links import case_link, upgrade_link
from kernelwatch.site.pages import allreduce, dtypes, front, machines, spmm

PAGES = "index findings upgrade spmm dtypes launches allreduce machines cases data".split()  # noqa: SIM905
PHONE = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark"}
CSR_MEMORY = "spmm.Spmm.track_forward_backward_memory"
CSR_CASE = ("'cpu'", "'uniform-n10k-e40k-w64'", "'torch_csr'")

pytestmark = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="publishing needs a clone")


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).split()


@pytest.fixture
def as_committed():
    if git("rev-parse", "--is-shallow-repository") == ["true"]:
        pytest.skip("a shallow clone cannot place the commits")
    if git("status", "--porcelain", "results"):
        pytest.skip("results/ has measurements that are not committed")


def test_one_machine_has_every_release_paired(site):
    history = site.histories[0]
    minors = {".".join(name.split(".")[:2]) for name in history.points}
    older = {f"torch-1.{minor}" for minor in (7, 9, 11, 13)}
    assert minors >= older | {f"torch-2.{minor}" for minor in range(17)}
    graph = "uniform-n5k-e40k-w64"
    for benchmark, *values in (
        ("spmm.Spmm.track_forward_time", graph, "torch_coo"),
        ("spmm.Spmm.track_forward_time", graph, "torch_sparse_tensor"),
        ("message_passing.Gather.track_time", "x[index]", "n10k-e100k-w64"),
        ("dtypes.Matmul.track_time", 256, "float32"),
        ("allreduce.AllReduce.track_time", 2, "1x1024", "float32"),
    ):
        params = tuple(map(repr, ["cpu", *values]))
        cells = [history.cell(name, benchmark, params) for name in history.points]
        if "torch_sparse_tensor" in values:  # which torch 2.16.0 cannot import
            del cells[list(history.points).index("torch-2.16.0")]
        assert len({cell.pairing.fit for cell in cells}) == 1, benchmark


def test_the_committed_pages_are_what_the_results_give(as_committed, published):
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


def test_the_report_of_a_committed_run(capsys):
    command = [ROOT, "report", "torch-1.13.1", "--machine", "amd-epyc-f26m2-2cpu-24gb"]
    (report,) = json.loads(reading.kernelwatch(*command, "--json", "-b", "Matmul"))
    assert {"bandwidth", "float32", "float64"} <= {row["limit"] for row in report["ceilings"]}
    assert report["shares"] and all(0 < row["share"] <= 1 for row in report["shares"])
    assert {len(row["each"]) for row in report["ranks"]} == {2}
    assert "on paper" in reading.kernelwatch(*command)
    reading.kernelwatch(*command, "--dot", status=2)
    assert "no captured diamond" in capsys.readouterr().err


def test_the_best_times_of_a_metric_are_listed():
    assert "forward" in reading.kernelwatch(ROOT, "regressions", "--best", "-b", "forward_time")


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
    assert len(links) > 500
    for link in links - {"data:,"}:
        path, _, state = link.replace("&amp;", "&").replace("&#39;", "'").partition("#")
        assert (published / path).is_file() or not path, link
        if state and path in ("", "findings.html"):
            assert f'id="{state}"' in "".join(texts), link
        if path == "cases.html" and state:
            asked = dict(urllib.parse.parse_qsl(state))
            axis = asked.get("axis", RELEASES)
            assert (asked["machine"], axis, asked["case"], asked["metric"]) in cases


def test_a_link_opens_its_case_in_short_and_in_full(browser, published, site):
    history, params = site.histories[1], CSR_CASE  # not the first, which a page falls back on
    in_full = {"case": points.case_name("spmm.Spmm", params), "machine": history.machine}
    in_full |= {"axis": RELEASES, "metric": CSR_MEMORY}
    links = [
        case_link(history, CSR_MEMORY, params),
        f"cases.html#{urllib.parse.urlencode(in_full)}",
    ]
    for link in links:
        with visit(browser, published.as_uri()) as page:
            page.goto(f"{published.as_uri()}/{link}")
            title = "torch.sparse.mm on CSR, graph uniform-n10k-e40k-w64"
            assert page.locator("h1").inner_text() == title
            chosen = page.locator("option:checked").all_inner_texts()
            assert chosen == ["forward+backward memory", f"releases on {history.label}"]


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


def test_an_upgrade_is_chosen_and_shared(browser, published):
    base = published.as_uri()
    with visit(browser, base) as page:
        page.goto(f"{base}/upgrade.html")
        page.get_by_label("From").select_option("torch-1.13.1")
        page.locator("pre", has_text="check torch-1.13.1").wait_for()
        page.locator("select[name=To]").select_option("torch-2.13.0")
        page.locator("pre", has_text="check torch-1.13.1 torch-2.13.0").wait_for()
        shared = page.url
    with visit(browser, base) as page:
        page.goto(shared)
        group = page.locator("[data-effect='less memory'] details", has_text="sparse.mm on CSR")
        group.locator("summary").click()
        row = group.locator("tr", has_text="backward memory, graph uniform-n10k-e40k-w64")
        assert "1.6 GB" in row.inner_text() or "1.61 GB" in row.inner_text()
        row.get_by_role("link").click()
        page.locator(".plot .rule").first.wait_for(state="attached")
        assert "blas MKL" in page.locator("table.history").inner_text()
        *words, pattern = shlex.split(page.locator("#command").inner_text())
        assert words[:4] == ["kernelwatch", "check", "torch-1.13.1", "torch-2.13.0"]
        assert re.search(pattern, points.case_name(CSR_MEMORY, CSR_CASE))
        page.goto(f"{base}/upgrade.html#from=torch-0.4")
        page.get_by_text("no results for torch-0.4").wait_for()
        page.goto(f"{base}/upgrade.html#from=torch-1.11.0&to=torch-2.16.0")  # 1.11 has no PyG
        page.locator("p", has_text="no number in 1.11.0 either").get_by_text(
            "PyG's spmm"
        ).wait_for()


@pytest.mark.parametrize(
    "typed",
    [
        *("torch.sparse.mm", "torch-sparse", "SAGEConv", "DGL GAT", "tunedops.accelerate"),
        *("torch.gather", "nn.Dropout", "fp16", "bf16", "bernoulli", "power-law"),
    ],
)
def test_search_knows_the_names_that_users_type(browser, published, typed):
    with visit(browser, published.as_uri()) as page:
        page.goto(f"{published.as_uri()}/cases.html")
        everything = page.locator(".cases a").all_inner_texts()
        page.get_by_label("Search").fill(typed)
        assert [] != page.locator(".cases a").all_inner_texts() != everything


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
    assert len(ranked) > 100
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
    assert any(row[0].endswith("pairwise_distance, size 1e8") for row in rows_of(blocks))


def test_all_reduce_is_shown_by_release(site):
    by_release = [one for one in allreduce.build(site).blocks if one.title.startswith("By release")]
    assert max(len(list(rows_of([section]))) for section in by_release) >= 10


def test_an_upgrade_names_both_stacks_and_its_reasons_and_keeps_its_releases(
    browser, published, site
):
    base = f"{published.as_uri()}/upgrade.html"
    with visit(browser, published.as_uri()) as page:
        page.goto(f"{base}#from=dgl-1.1.3&to=dgl-2.1.0")
        stacks = page.locator("#stacks").inner_text()
        assert "torch 2.2.1" in stacks and "a torch after 2.2.1" in stacks
        page.goto(f"{base}#from=torch-2.15.0&to=torch-2.16.0")
        page.locator("[data-effect=broken] summary", has_text="jit").first.wait_for()
        page.goto(
            f"{base}#from=torch-2.15.0&to=torch-2.16.0&using=torch-sparse"
            f"&machine={site.histories[1].machine}"
        )
        page.get_by_text("Nothing of torch-sparse was compared").wait_for()
        page.goto(f"{base}#from=torch-1.13.1&to=torch-2.13.0")
        page.locator("pre", has_text="torch-1.13.1 torch-2.13.0").wait_for()
        other = site.histories[1]
        page.locator("select[name=Machine]").select_option(other.machine)
        page.locator("#coverage", has_text=other.label).wait_for()
        assert page.locator("pre").inner_text().endswith("torch-1.13.1 torch-2.13.0")


def test_no_operator_takes_more_than_its_call(site):
    timed = [step for step in site.steps if step.series.unit == "seconds" and step.operators]
    assert timed
    for step in timed:
        for side, whole in zip(("before", "after"), step.judged.values, strict=True):
            assert sum(getattr(one, side).time for one in step.operators) < 1.2 * whole


def test_a_step_is_listed_everywhere_or_nowhere(browser, published, site):
    agreement.assert_one_answer(ROOT, published, site, browser, compared=2)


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
    wrong = [one for found in upgrades.values() for one in found if one.lead.is_wrong]
    assert len(wrong) >= 10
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


def test_the_upgrade_that_makes_int32_indices_wrong_says_so_first(browser, published):
    with visit(browser, published.as_uri()) as page:
        page.goto(f"{published.as_uri()}/upgrade.html#from=torch-2.7.1&to=torch-2.8.0")
        assert page.inner_text(".card").startswith("3 operations begin to give a wrong result.")
        first = page.locator("[data-effect]").first.inner_text()
        assert first.startswith("Wrong result") and "x.gather(0, int32_index)" in first
        assert not page.locator("[data-effect=repaired]").count()
        added = page.locator("[data-effect='newly supported'] summary").all_inner_texts()
        assert len(added) == 2 and all(text.endswith("its gradient is wrong") for text in added)


def test_no_rank_is_slower_than_the_slowest(browser, published, site):
    stored = (point for history in site.histories for point in history.points.values())
    rows = [row for point in stored for row in derived.ranks(point)]
    assert len(rows) >= 88 and all(max(row.each) <= row.slowest for row in rows)
    with visit(browser, published.as_uri()) as page:
        page.goto(f"{published.as_uri()}/allreduce.html")
        table = page.locator("table").first.locator("tbody tr").all()
        shown = [row.locator("td").all_inner_texts() for row in table]
    assert shown
    for slowest, *each in ([float(text.removesuffix(" ms")) for text in row] for row in shown):
        assert len(each) == 2 and 0.8 * slowest < max(each) <= slowest


def test_the_findings_give_todays_sizes_and_advice_that_fits(browser, published):
    with visit(browser, published.as_uri()) as page:

        def finding(headline):
            return page.locator("#history-0 li", has_text=headline).locator("p").first.inner_text()

        page.goto(f"{published.as_uri()}/findings.html")
        dropout = finding("F.dropout(x, 0.5) rose 17×")
        assert "Still present in torch 2.16.0: 14× slower than in 2.6.0." in dropout
        assert "On the CPU with torch 2.7.1, replace `F.dropout(x, p, training)`" in dropout
        assert "on the GPU, where the replacement is 2.1× slower" in dropout
        assert "1.22× more memory than in" in finding("peak memory of import dgl rose 2.3×")
        gather = finding("x.gather(0, int32_index) began to give a wrong result")
        assert "with `x.gather(0, int32_index.long())`: that gives the right result" in gather
        repair = finding("x.gather(0, int32_index) was repaired")
        assert re.search(r"wrong result in 2.15.0 \(.*\) → works in 2.16.0 \(1.27 ms\)\.", repair)
        page.goto(f"{published.as_uri()}/index.html")
        coo = page.locator(".overview tr", has_text="torch.sparse.mm on COO").first
        assert coo.locator("[data-head='2.4.1']").inner_text().startswith("▲ 1.6×")


def test_what_is_wrong_on_the_gpu_is_told_and_wins_nothing(browser, published):
    backends = ("pyg_edge_index", "pyg_torch_sparse", "torch_sparse_spmm", "torch_sparse_tensor")
    wrong = set(map(names.backend, backends))
    with visit(browser, published.as_uri()) as page:
        page.goto(f"{published.as_uri()}/index.html")
        told = page.locator("#faults li", has_text="H100").all_inner_texts()
        assert {re.match("Wrong result of (.*) in float16", text)[1] for text in told} == wrong
        crowned = page.locator(".section", has_text="GPU, NVIDIA").locator("td b")
        texts = crowned.all_text_contents()
    assert len(texts) > 20
    for text in texts:
        named = set(re.split(", | and ", text.removeprefix("any but ")))
        assert wrong <= named if text.startswith("any") else not wrong & named


def test_one_finding_has_one_figure(browser, published, site):
    history, base = site.histories[0], published.as_uri()
    told = [
        (one, size[1])
        for one in findings.leading_findings(site, history)
        if (size := re.search(r"([\d.,]+×) between", one.headline))
    ]
    assert len(told) > 20
    with visit(browser, base) as page:
        for one, size in told[::5]:
            page.goto(f"{base}/{one.link}")
            since = f"{size} since {one.lead.before.name.removeprefix('torch-')}"
            page.locator(".step", has_text=since).wait_for()
            command = shlex.split(page.locator("#command").inner_text())
            assert command[2:4] == [one.lead.before.name, one.lead.after.name]


def test_a_librarys_axis_answers_an_upgrade_and_crowns_no_backend(browser, published):
    base = published.as_uri()
    with visit(browser, base) as page:
        page.goto(f"{base}/index.html")
        assert re.search(r"H100[^:]*: 1 torch release\b", page.inner_text(".lead"))
        assert not re.search(r"CPU, .*: (PyG|DGL|NumPy) \d", page.text_content("main"))
        page.goto(f"{base}/upgrade.html#from=dgl-1.0.4&to=dgl-1.1.3")
        page.locator("[data-effect=faster] summary", has_text="sample_neighbors").first.wait_for()


def test_an_upgrade_of_pyg_leads_from_the_cpu_to_the_gpu(browser, published):
    base = published.as_uri()
    with visit(browser, base) as page:
        page.goto(f"{base}/upgrade.html#from=torch-geometric-2.6.1&to=torch-geometric-2.8.1")
        page.get_by_text("Nothing here says how a GPU fares").wait_for()
        page.locator("#elsewhere a", has_text="H100").click()
        page.locator("#coverage", has_text="Compared on the GPU").wait_for()


def test_a_wrong_result_is_not_newly_working(browser, published, site):
    coo = ("'cpu'", "'float16'", "'torch_coo'")
    assert (
        site.histories[0].cell("torch-2.5.1", "spmm.HalfPrecision.track_relative_error", coo).value
    )
    assert not [step for step in site.steps if (step.series.params, step.kind) == (coo, "repair")]
    base = published.as_uri()
    with visit(browser, base) as page:
        page.goto(f"{base}/upgrade.html#from=torch-geometric-2.4.0&to=torch-geometric-2.8.1")
        working = page.locator("[data-effect='newly supported']").inner_text()
        assert "EdgeIndex.matmul" in working and "with torch-sparse in float16" not in working


def test_pyg_with_torch_sparse_makes_no_step_against_pyg_without(site):
    def helped(step):
        return {"torch_sparse" in s.cell.reading.provenance for s in (step.before, step.after)}

    of_pyg = [step for step in site.steps if "'pyg_edge_index'" in step.series.params]
    assert of_pyg and all(len(helped(step)) == 1 for step in of_pyg)


def test_repairs_leave_room_for_speed_ups_and_a_failed_import_leads_its_story(site):
    listing = front.build(site).stories[0]
    repairs = [one.lead for one in listing.fixes if one.lead.kind == "repair"]
    assert [one.lead for one in listing.fixes[: front.HEADLINES] if one.lead in repairs] == [
        max(repairs, key=lambda lead: lead.after.position)
    ]
    of_imports = [
        one.lead.series.benchmark
        for one in listing.regressions
        if any("Import." in s.series.benchmark and s.kind == "failure" for s in one.story.steps)
    ]
    assert of_imports and all("Import." in benchmark for benchmark in of_imports)


def test_the_public_reports_are_answered(site):
    (table,) = front.build(site).reports
    assert [answer.text for *_, answer in table.rows] == ["yes", "no", "yes", "yes", "yes"]


def test_the_summary_of_a_long_upgrade_fits_a_screen_and_names_dropout():
    lines = reading.asv_compare(ROOT, "torch-1.13.1", "torch-2.13.0").splitlines()
    summary = lines[len(lines) - lines[::-1].index("") :]
    assert len(summary) <= 24 and any("15× in F.dropout" in line for line in summary)
    assert any("DGL 1.0.4 → 1.1.3" in line for line in summary)


def test_a_large_power_law_graph_has_a_backend_on_a_cpu_and_on_a_gpu(site):
    answers = {
        section.title[:3]: row[1:]
        for section in front.build(site).winners
        for row in section.blocks[0].rows
        if not section.folded and row[0].text.startswith("large power-law")
    }
    assert set(answers) == {"CPU", "GPU"}
    assert all("next is" in entry.aside for row in answers.values() for entry in row)


def test_downloads_hold_the_stored_numbers(published, site):
    history = site.histories[0]
    stored = history.cell("torch-1.13.1", CSR_MEMORY, CSR_CASE).value
    path = published / f"data/{history.machine}-{RELEASES}.csv"
    rows = csv.DictReader(path.read_text("utf-8-sig").splitlines())
    wanted = (CSR_MEMORY, "cpu uniform-n10k-e40k-w64 torch_csr")
    (row,) = (row for row in rows if (row["benchmark"], row["params"]) == wanted)
    assert float(row["torch-1.13.1"]) == pytest.approx(stored, rel=1e-3)
    assert row["torch-1.7.1"] == "unsupported"
    first = json.loads((published / "data/results.json").read_text())["histories"][0]
    (case,) = (c for c in first["cases"] if tuple(c["params"]) == CSR_CASE)
    values = case["metrics"]["track_forward_backward_memory"]["values"]
    assert values[list(history.points).index("torch-1.13.1")] == float(row["torch-1.13.1"])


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


def test_the_reference_cases_that_fit_the_memory_have_their_numbers(site):
    for edges in ("50k", "500k", "5M"):
        case = ("'cpu'", f"'uniform-n60k-e{edges}-w200'", "'torch_coo'")
        found = site.histories[0].cell("torch-2.13.0", CSR_MEMORY, case).value
        assert found == pytest.approx(4 * 60_000**2, rel=0.02)
