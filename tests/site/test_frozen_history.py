"""What the commands and the pages say of real runs that never change: see conftest.py."""

import csv
import json
import re
import shlex
import urllib.parse

import pytest
from support import reading
from support.browser import visit

from kernelwatch.reporting import names
from kernelwatch.results import points
from kernelwatch.results.axes import RELEASES
from kernelwatch.site.links import case_link
from kernelwatch.site.pages import allreduce, dtypes, front

CSR_MEMORY = "spmm.Spmm.track_forward_backward_memory"
CSR_CASE = ("'cpu'", "'uniform-n10k-e40k-w64'", "'torch_csr'")


@pytest.fixture
def root(frozen_root):
    return frozen_root


def rows_of(blocks):
    for block in blocks:
        yield from getattr(block, "rows", ())
        yield from rows_of(getattr(block, "blocks", ()))


def test_the_report_of_a_stored_run(root, capsys):
    command = [root, "report", "torch-1.13.1", "--machine", "amd-epyc-f26m2-2cpu-24gb"]
    (report,) = json.loads(reading.kernelwatch(*command, "--json", "-b", "Matmul"))
    assert {"bandwidth", "float32", "float64"} <= {row["limit"] for row in report["ceilings"]}
    assert report["shares"] and all(0 < row["share"] <= 1 for row in report["shares"])
    assert {len(row["each"]) for row in report["ranks"]} == {2}
    assert "on paper" in reading.kernelwatch(*command)
    reading.kernelwatch(*command, "--dot", status=2)
    assert "no captured diamond" in capsys.readouterr().err


def test_the_best_times_of_a_metric_are_listed(root):
    assert "forward" in reading.kernelwatch(root, "regressions", "--best", "-b", "forward_time")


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


def test_the_upgrade_that_makes_int32_indices_wrong_says_so_first(browser, published):
    with visit(browser, published.as_uri()) as page:
        page.goto(f"{published.as_uri()}/upgrade.html#from=torch-2.7.1&to=torch-2.8.0")
        assert page.inner_text(".card").startswith("3 operations begin to give a wrong result.")
        first = page.locator("[data-effect]").first.inner_text()
        assert first.startswith("Wrong result") and "x.gather(0, int32_index)" in first
        assert not page.locator("[data-effect=repaired]").count()
        added = page.locator("[data-effect='newly supported'] summary").all_inner_texts()
        assert len(added) == 2 and all(text.endswith("its gradient is wrong") for text in added)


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
    assert len(texts) >= 6
    for text in texts:
        named = set(re.split(", | and ", text.removeprefix("any but ")))
        assert wrong <= named if text.startswith("any") else not wrong & named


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


def test_the_summary_of_a_long_upgrade_fits_a_screen_and_names_dropout(root):
    lines = reading.asv_compare(root, "torch-1.13.1", "torch-2.13.0").splitlines()
    summary = lines[len(lines) - lines[::-1].index("") :]
    assert len(summary) <= 24 and any("F.dropout(x, 0.5) is 15× slower" in line for line in summary)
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


def test_the_reference_cases_that_fit_the_memory_have_their_numbers(site):
    for edges in ("50k", "500k", "5M"):
        case = ("'cpu'", f"'uniform-n60k-e{edges}-w200'", "'torch_coo'")
        found = site.histories[0].cell("torch-2.13.0", CSR_MEMORY, case).value
        assert found == pytest.approx(4 * 60_000**2, rel=0.02)


def test_the_page_of_all_reduce_shows_each_rank(browser, published):
    with visit(browser, published.as_uri()) as page:
        page.goto(f"{published.as_uri()}/allreduce.html")
        table = page.locator("table").first.locator("tbody tr").all()
        shown = [row.locator("td").all_inner_texts() for row in table]
    assert shown
    for slowest, *each in ([float(text.removesuffix(" ms")) for text in row] for row in shown):
        assert len(each) == 2 and 0.8 * slowest < max(each) <= slowest


def test_half_precision_is_shown_at_the_largest_size(site):
    rows = rows_of(dtypes.build(site).blocks)
    assert any(row[0].endswith("pairwise_distance, size 1e8") for row in rows)
