"""What the commands and the pages say of real runs that never change: see conftest.py."""

import csv
import json
import re
import shlex
import urllib.parse

import pytest
from packaging.version import Version
from playwright.sync_api import expect
from support import reading
from support.browser import open_anew, opened, visit, wait_for_data

from kernelwatch.results import points
from kernelwatch.results.axes import RELEASES
from kernelwatch.site.links import case_link
from kernelwatch.site.pages import reports

CSR_MEMORY = "spmm.Spmm.track_forward_backward_memory"
CSR_CASE = ("'cpu'", "'uniform-n10k-e40k-w64'", "'torch_csr'")
SCREEN = {"width": 1280, "height": 800}


@pytest.fixture
def root(frozen_root):
    return frozen_root


@pytest.fixture
def show(browser, published):
    return lambda address, **options: opened(browser, published, address, **options)


# The commands.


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


def test_the_summary_of_a_long_upgrade_fits_a_screen_and_names_dropout(root):
    lines = reading.asv_compare(root, "torch-1.13.1", "torch-2.13.0").splitlines()
    summary = lines[len(lines) - lines[::-1].index("") :]
    assert any("`F.dropout(x, 0.5)` became 15× slower" in line for line in summary)
    assert any("DGL 1.0.4 → 1.1.3" in line for line in summary)
    assert len(summary) <= 24


# The front page.


@pytest.mark.parametrize("screen", [SCREEN, {"width": 390, "height": 844}])
def test_the_first_screen_has_an_answer_and_a_line_over_time(show, screen):
    with show("index.html", viewport=screen) as page:
        assert re.fullmatch(
            r"From torch 2.5.1 to 2.16.0: \d+ operations stopped working,"
            r" and F.dropout\(x, 0.5\) became 15× slower",
            page.inner_text("#verdict"),
        )
        expect(page.locator("#answer .plot svg:visible")).to_be_in_viewport(ratio=1)
        marks = ["you have", "you want", "15× slower, after a jump in 2.7.1"]
        expect(page.locator("#answer .step-name")).to_have_text(marks)


def test_the_answer_has_the_worst_first_with_what_to_type_and_what_was_not_measured(show):
    with show("index.html#from=2.5.1&to=2.16.0") as page:
        broken, dropout, *_ = page.locator("#answer li.worse").all()
        assert broken.inner_text().startswith("import torch_geometric stopped working on the CPU.")
        assert "Also affected: PyG's spmm" in broken.inner_text()
        assert dropout.inner_text().startswith("F.dropout(x, 0.5) became 15× slower on the CPU.")
        assert "torch.rand_like(x) > p" in dropout.locator("pre").inner_text()
        assert page.inner_text("#coverage").startswith("Not measured on a GPU.")
        page.get_by_label("PyG", exact=True).click()
        expect(page.locator("#answer li").first).to_contain_text("F.dropout")
        page.get_by_label("GPU", exact=True).click()
        expect(page.locator("#verdict")).to_contain_text("nothing was measured on a GPU")
        assert not page.locator("#answer li.worse").count()
        page.go_back()
        page.locator("#answer li a", has_text="F.dropout").click()
        expect(page.locator("h1")).to_contain_text("F.dropout(x, 0.5) became 17× slower")


@pytest.mark.parametrize(
    ("address", "selector", "text"),
    [
        ("index.html#backends", ":target h2", "Which backend"),
        ("index.html#faults", "#findings li", "wrong result"),
        ("findings.html#operations", ":target h2", "Every operation that has moved"),
        (
            "findings.html#history-1",
            "[name=history] :checked",
            "torch releases on 2 cores of Intel",
        ),
        ("upgrade.html#from=torch-0.4", ".notice", "There are no results for torch-0.4"),
        ("upgrade.html#axis=dgl&using=all", "h1", "From DGL"),
        ("cases.html#case=gone", ".notice", "There are no results for gone"),
        ("finding.html#gone", "h1", "There is no such finding"),
    ],
)
def test_an_address_leads_to_the_right_place(browser, published, address, selector, text):
    with visit(browser, published.as_uri(), viewport=SCREEN) as page:
        page.goto(f"{published.as_uri()}/{address}")
        found = page.locator(selector).first
        expect(found).to_contain_text(text)
        if selector.startswith(":target"):
            wait_for_data(page)
            expect(found).to_be_in_viewport()


@pytest.mark.parametrize(
    ("address", "lost"),
    [
        ("index.html", "upgrades-releases.js"),
        ("index.html", "wall.js"),
        ("cases.html", "cases.js"),
        ("finding.html#dropout-slower-torch-2.7.1", "findings-*.js"),
        ("finding.html#dropout-slower-torch-2.7.1", "cases-*.js"),
    ],
)
def test_a_file_that_fails_to_load_is_named(browser, published, address, lost):
    with browser.new_page() as page:
        page.route(f"**/data/{lost}", lambda request: request.abort())
        open_anew(page, f"{published.as_uri()}/{address}")
        name = lost.replace("*", r"\d+")
        assert re.match(
            f"The file data/{name} could not be loaded", page.inner_text("[role=alert]")
        )


# The findings.


@pytest.mark.parametrize(
    ("typed", "headline"),
    [
        ("gather wrong", "x.gather(0, int32_index) began to give a wrong result"),
        ("dropout slow", "F.dropout(x, 0.5) became 17× slower"),
        ("torch.nn.functional.dropout", "F.dropout(x, 0.5) became 17× slower"),
    ],
)
def test_a_search_finds_its_finding_first_and_back_keeps_it(show, typed, headline):
    with show("findings.html") as page:
        page.get_by_label("Search").fill(typed)
        first = page.locator("#findings a").first
        first.click()
        expect(page.locator("h1")).to_contain_text(headline)
        page.go_back()
        expect(page.get_by_label("Search")).to_have_value(typed)
        expect(first).to_contain_text(headline)


def has_it_in_2_9(finding):
    def release(name):
        return Version(name.removeprefix("torch-"))

    if finding.axis != RELEASES or release(finding.after) > Version("2.9.1"):
        return False
    return not finding.fixed_in or release(finding.fixed_in) > Version("2.9.1")


def test_each_filter_keeps_exactly_its_findings(show, site):
    wanted = {
        ("kind", "more memory"): lambda one: one.kind == "more memory",
        ("new", "torch-2.8.0"): lambda one: one.before and one.after == "torch-2.8.0",
        ("present", "torch-2.9.1"): has_it_in_2_9,
        ("library", "DGL"): lambda one: "DGL" in one.libraries,
        ("device", "cuda"): lambda one: "cuda" in one.devices,
    }
    with show("findings.html") as page:
        page.get_by_role("button", name="Show all").click()
        for (name, value), passes in wanted.items():
            page.select_option(f"[name={name}]", value)
            shown = page.locator("#findings a").evaluate_all("links => links.map(a => a.hash)")
            assert [] != shown == [f"#{one.id}" for one in site.findings if passes(one)]
            page.select_option(f"[name={name}]", "")


def test_a_finding_has_its_chart_cause_size_today_replacement_and_command(show):
    with show("finding.html#dropout-slower-torch-2.7.1") as page:
        expect(page.locator(".step-name")).to_have_text("17× slower in torch 2.7.1")
        expect(page.locator(".tick.marked")).to_have_text("2.7.1")
        assert "Still present in torch 2.16.0: 14× slower than in 2.6.0" in page.inner_text(".lead")
        assert "torch.rand_like(x) > p" in page.inner_text("#replacement")
        advice = page.inner_text(".card")
        assert "on the GPU, where the replacement is 2.1× slower" in advice
        assert "aten::bernoulli_" in advice
        assert page.inner_text("#command").startswith("kernelwatch check torch-2.6.0 torch-2.7.1")


def test_a_wrong_result_shows_the_releases_that_have_it(show):
    with show("finding.html#gather-wrong-result-torch-2.8.0") as page:
        *_, wrong, right = page.locator(".stretches li").all_text_contents()
        assert (wrong, right) == ("torch 2.8.0 to 2.15.0 wrong result", "torch 2.16.0 works")
        assert page.inner_text("#replacement") == "x.gather(0, int32_index.long())"


# An upgrade in full.


def test_an_upgrade_is_chosen_and_shared_and_back_keeps_its_open_rows(show, published):
    with show("upgrade.html") as page:
        page.select_option("[name=from]", "1.13.1")
        page.locator("pre", has_text="check torch-1.13.1").wait_for()
        page.select_option("[name=to]", "2.13.0")
        page.locator("pre", has_text="check torch-1.13.1 torch-2.13.0").wait_for()
        open_anew(page, page.url)
        summary = re.compile("sparse.mm on CSR also: .*less memory")
        group = page.locator("#better .change", has_text=summary).first
        group.locator("summary").click()
        row = group.locator("tr", has_text="backward memory, 10,000 nodes, 40,000 edges").first
        expect(row).to_contain_text(re.compile(r"1\.61? GB"))
        row.get_by_role("link").click()
        page.locator(".plot .step-name").first.wait_for()
        assert "blas MKL" in page.text_content("table")
        *words, pattern = shlex.split(page.inner_text("#command"))
        assert words[:4] == ["kernelwatch", "check", "torch-1.13.1", "torch-2.13.0"]
        assert re.search(pattern, points.case_name(CSR_MEMORY, CSR_CASE))
        page.go_back()
        expect(row).to_be_in_viewport()


def test_an_upgrade_names_both_stacks_and_its_reasons(show, published, site):
    base = f"{published.as_uri()}/upgrade.html"
    with show("upgrade.html#from=dgl-1.1.3&to=dgl-2.1.0") as page:
        assert "torch 2.2.1" in page.inner_text("#stacks")
        assert page.inner_text("#limit") == "The newest torch that works with DGL 2.1.0 is 2.2.1."
        open_anew(page, f"{base}#from=torch-2.15.0&to=torch-2.16.0")
        page.locator("[data-kind=error] summary").first.click()
        page.locator(".measurements", has_text="jit").wait_for()
        machine = site.histories[1].machine
        open_anew(page, f"{base}#from=2.15.0&to=2.16.0&using=torch-sparse&machine={machine}")
        assert "not measured" in page.inner_text("[data-library=torch-sparse] span")
        open_anew(page, f"{base}#from=torch-1.11.0&to=torch-2.16.0")  # 1.11 has no PyG
        assert "PyG's spmm" in page.text_content("#failing")


def test_the_upgrade_that_makes_int32_indices_wrong_says_so_first(show):
    with show("upgrade.html#from=torch-2.7.1&to=torch-2.8.0") as page:
        assert ": 3 operations begin to give a wrong result" in page.inner_text("h1")
        first = page.locator("[data-kind]").first.inner_text()
        assert first.startswith("Wrong result") and "x.gather(0, int32_index)" in first
        assert not page.locator("[data-kind=repaired]").count()
        added = page.locator("[data-kind='newly supported'] summary").all_inner_texts()
        assert len(added) == 2 and all("its gradient is wrong" in text for text in added)


def test_an_upgrade_of_pyg_leads_from_the_cpu_to_the_gpu(show):
    with show("upgrade.html#from=torch-geometric-2.6.1&to=torch-geometric-2.8.1") as page:
        page.get_by_role("link", name="See what changes on a GPU").click()
        expect(page.locator("#coverage")).to_contain_text("from NVIDIA H100")


def test_a_wrong_result_is_not_newly_working(show, site):
    coo = ("'cpu'", "'float16'", "'torch_coo'")
    error = site.histories[0].cell("torch-2.5.1", "spmm.HalfPrecision.track_relative_error", coo)
    assert error.value
    assert not [step for step in site.steps if (step.series.params, step.kind) == (coo, "repair")]
    with show("upgrade.html#from=torch-geometric-2.4.0&to=torch-geometric-2.8.1") as page:
        working = page.text_content("[data-kind='newly supported']")
        assert "EdgeIndex.matmul" in working and "with torch-sparse in float16" not in working


# The benchmarks, the reports and the downloads.


def test_a_link_opens_its_case_in_short_and_in_full(show, site):
    history = site.histories[1]  # not the longest, which a page falls back on
    in_full = {"case": points.case_name("spmm.Spmm", CSR_CASE), "machine": history.machine}
    in_full |= {"axis": RELEASES, "metric": CSR_MEMORY}
    short = case_link(history, CSR_MEMORY, CSR_CASE)
    for link in (short, f"cases.html#{urllib.parse.urlencode(in_full)}"):
        with show(link) as page:
            assert re.match(
                r"torch.sparse.mm on CSR: \d+× less memory", page.inner_text("#view h1")
            )
            chosen = page.locator("option:checked").all_inner_texts()
            assert chosen == ["forward+backward memory", history.title]


def test_the_search_for_a_benchmark_knows_the_names_that_users_type(show):
    names = ["torch.sparse.mm", "torch-sparse", "SAGEConv", "DGL GAT", "tunedops.accelerate"]
    names += ["torch.gather", "nn.Dropout", "fp16", "bf16", "bernoulli", "power-law"]
    with show("cases.html") as page:
        everything = page.locator(".cases a").all_text_contents()
        for typed in names:
            page.get_by_label("Search").fill(typed)
            assert [] != page.locator(".cases a").all_text_contents() != everything, typed
        page.get_by_label("Search").fill("sparse")
        page.locator("#operations summary").nth(1).click()
        page.locator(".cases a:visible").first.click()
        page.locator("#command").wait_for()
        page.go_back()
        expect(page.get_by_label("Search")).to_have_value("sparse")
        expect(page.locator("#operations details[open]")).to_have_count(1)


def test_the_public_reports_are_answered(site):
    page = reports.build(site)
    assert page.headline == (
        "We reproduced 4 of 4 faults that users reported to PyTorch,"
        " and the newest torch still has 1"
    )
    by_issue = {one.issue: one for one in page.reports}
    assert by_issue[109445].tag == "not fixed" and "does not grow" in by_issue[109445].remark
    assert by_issue[120229].tag == "fixed in 2.4.1"
    assert by_issue[74167].tag == "seen in 1.11.0"
    assert [run.text for run in by_issue[120229].runs] == ["up to 120× slower", "no fault"]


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
