"""What the pages say of histories whose truth is known."""

import ast
import csv
import dataclasses
import gzip
import random
import re
import shutil
import subprocess
from pathlib import Path

import asv
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect
from support.browser import open_anew, opened, served, visit
from support.projects import ROOT, Project
from support.results import checked, number, paired, point, run_of
from support.sites import MEMORY, ROWS, TIME, data_of, define, gather, runs_of, site_of, write_pages

from kernelwatch.analysis.compatibility_table import CompatibilityTable
from kernelwatch.analysis.history import points_of
from kernelwatch.asv_plugin.publishing import explorer
from kernelwatch.measure.calls.behaviours import Behaviours, Raised, ResultPart, Returned
from kernelwatch.measure.record import Reading
from kernelwatch.project import costs, releases
from kernelwatch.results import points, runs, store
from kernelwatch.results.points import Point
from kernelwatch.results.runs import StoredSide
from kernelwatch.results.trials import Pair, PairOutcome, PairTrial
from kernelwatch.site import building, exports, histories
from kernelwatch.site.data import scripts
from kernelwatch.site.pages import front
from kernelwatch.system import files

MARKUP = "<img src=x onerror=\"document.title='ran'\"></script>$(a)`b`"
STEP = [1e-3] * 5 + [2e-3] * 6


@pytest.fixture
def show(browser, tmp_path):
    """It opens a page of a site."""

    def opened_page(site, address):
        write_pages(site, tmp_path)
        return opened(browser, tmp_path, address)

    return opened_page


def check(ratio):
    case = (TIME, tuple(map(repr, ["cpu", "g", "a"])))
    return checked({ROWS[4].id: 1, ROWS[5].id: ratio}, case, rounds=64)


def backends_in(locator):
    return [re.search(r"product of (\w+)", text)[1] for text in locator.all_text_contents()]


# An upgrade.


def test_the_upgrade_page_has_every_change_of_outcome(tmp_path, show):
    outcomes = {
        "silenced": ["unsupported", "wrong result"],
        "spoilt": [1, "wrong result"],
        "stopped": [1, "crashed"],
        "mended": ["wrong result", 1],
        "added": ["unsupported", 1],
        "always": ["wrong result", "wrong result"],
        "unknown": ["crashed", "wrong result"],
    }
    site = site_of(tmp_path, {(TIME, "g", name): pair for name, pair in outcomes.items()})
    with show(site, "upgrade.html") as page:
        assert page.inner_text("h1") == (
            "From torch 1.7.1 to 1.9.0: 2 operations begin to give a wrong result,"
            " 1 more gets worse, 2 get better"
        )
        listed = [
            (one.get_attribute("data-kind"), backends_in(one.locator(".change > summary")))
            for one in page.locator("[data-kind]").all()
        ]
        assert listed == [
            ("wrong result", ["silenced", "spoilt"]),
            ("error", ["stopped"]),
            ("repaired", ["mended"]),
            ("newly supported", ["added"]),
        ]
        assert backends_in(page.locator("#still-wrong li")) == ["always"]
        assert backends_in(page.locator("#also-wrong li")) == ["unknown"]


def test_an_upgrade_gives_a_leak_and_not_its_unchanged_time(tmp_path, show):
    def holding(count):
        def sides(id):
            baseline, own = paired(1)(id)
            return baseline, dataclasses.replace(own, reading=own.reading.with_details(held=count))

        return sides

    site = site_of(tmp_path, {(TIME, "g", "a"): [holding(0), holding(2e6)]})
    with show(site, "index.html") as page:
        assert "now holds 2 MB more with each call" in page.inner_text("#answer li")


def test_small_rises_that_add_up_show_in_a_long_upgrade(tmp_path, show):
    creeping = [1e7 * 1.05**at for at in range(11)]
    site = site_of(tmp_path, {(TIME, "g", "a"): [1] * 11, (MEMORY, "g", "a"): creeping})
    assert not site.steps
    with show(site, "index.html#from=1.7.1&to=2.16.0") as page:
        assert re.match(
            r"The peak memory of .* rose 1\.6× on the CPU\.", page.inner_text("#answer li")
        )


def test_a_library_without_a_change_is_stated(tmp_path, show):
    def noisy(seed):
        return paired(1, rounds=3, scatter=0.2, draw=random.Random(seed))

    series = {
        (TIME, "g", "torch_coo"): [1, 1],
        (TIME, "g", "dgl"): [noisy(1), noisy(2)],
        (TIME, "g", "pyg_edge_index"): ["unsupported", "unsupported"],
        (TIME, "g", "torch_sparse_spmm"): [1],
    }
    with show(site_of(tmp_path, series), "index.html#using=DGL,torch-sparse") as page:
        assert page.inner_text("#verdict").endswith("nothing was seen to get worse")
        assert page.locator(".libraries li").all_text_contents() == [
            "torch nothing worse: 1 operation unchanged",
            "DGL nothing worse: 1 operation too noisy to tell",
            "torch-sparse not measured with both releases",
        ]


def on_two_machines(folder, values, other_values):
    """The box has measured every other release, and the runner 1.13.1 to 2.5.1."""
    box = runs_of({(MEMORY, "g", "a"): values})
    runner = runs_of({(MEMORY, "g", "a"): other_values}, "runner")
    return site_of(folder, {}, box[::2] + runner[3:7])


def test_an_upgrade_draws_on_every_machine_that_has_both_releases(tmp_path, show):
    site = on_two_machines(tmp_path, [1e7] * 11, [1e7] * 6 + [1e9] * 5)
    with show(site, "upgrade.html#from=torch-2.0.1&to=torch-2.5.1") as page:
        verdict = page.locator("h1")
        expect(verdict).to_contain_text("1 operation gets worse")
        page.select_option("[name=machine]", "box")
        expect(verdict).to_contain_text("nothing was seen to get worse")
        page.select_option("[name=from]", "2.2.1")
        page.get_by_text("That machine has not measured both releases").wait_for()
        expect(verdict).to_contain_text("1 operation gets worse")
        page.select_option("[name=to]", "2.16.0")
        page.get_by_text("No machine has measured both of these releases.").wait_for()
        page.select_option("[name=to]", "1.7.1")
        page.get_by_role("link", name="Swap the two.").click()
        expect(verdict).to_contain_text("From torch 1.7.1 to 2.2.1")


# What works with what.


def with_trials(site):
    def trial(torch, version, outcome, reason=""):
        return PairTrial(Pair(torch, "torch-geometric", version), outcome, reason)

    found = [trial(torch, "2.8.1", PairOutcome.WORKS) for torch in ("2.11.0", "2.13.0")]
    found.append(trial("2.16.0", "2.8.1", PairOutcome.NOT_IMPORTABLE, MARKUP))
    found.append(trial("2.16.0", "2.3.1", PairOutcome.WORKS))
    return dataclasses.replace(site, compatibility=CompatibilityTable(found))


def test_a_library_that_cannot_be_imported_is_one_sentence_that_leads_to_its_error(tmp_path, show):
    series = {(TIME, graph, "pyg_edge_index"): [1] * 10 + ["crashed"] for graph in "gh"}
    site = with_trials(site_of(tmp_path, {**series, (TIME, "g", "torch_coo"): [1] * 10 + [3]}))
    with show(site, "index.html#from=2.13&to=2.16") as page:
        assert page.inner_text("#verdict") == (
            "From torch 2.13.0 to 2.16.0: the newest PyG stopped working,"
            " and the forward and backward pass of torch.sparse.mm on COO became 3× slower"
        )
        broken, slower = page.locator("#answer li.worse").all()
        assert "the newest torch that works with this PyG is 2.13.0" in broken.inner_text()
        assert "became 3× slower" in slower.inner_text()
        broken.get_by_role("link", name="PyG 2.8.1 cannot be imported with torch 2.16.0").click()
        expect(page.locator("h1")).to_have_text("The newest PyG does not work with torch 2.16.0")
        assert page.inner_text(".lead").startswith(
            "Stay on torch 2.13.0 for PyG 2.8.1. With torch 2.16.0, go back to PyG 2.3.1."
        )
        assert page.locator(".band .whole").all_text_contents() == [
            "torch 2.11.0 to 2.13.0: works",
            "torch 2.16.0: fails: cannot be imported",
            "torch 2.11.0 to 2.13.0: not tried",
            "torch 2.16.0: works",
        ]
        page.locator(".band.fails").click()
        assert page.inner_text(":target pre") == MARKUP
        assert "torch==2.16.0 torch-geometric==2.3.1" in page.inner_text("details[open] pre")


def test_the_counts_of_an_upgrade_add_up_to_its_headline(tmp_path, show):
    series = {
        (TIME, "g", "pyg_edge_index"): [1] * 10 + ["crashed"],
        (TIME, "g", "torch_coo"): [1] * 10 + [3],
        (MEMORY, "g", "torch_coo"): [1e7] * 10 + [2e7],
        (MEMORY, "g", "torch_csr"): [1e7] * 10 + [2e7],
    }
    with show(with_trials(site_of(tmp_path, series)), "upgrade.html#from=2.13") as page:
        assert page.inner_text("h1").endswith("the newest PyG fails, 2 other operations get worse")
        assert page.locator("#worse h3").all_inner_texts() == ["Slower (1)", "More memory (1)"]
        assert "also: more memory" in page.inner_text("[data-kind=slower] summary")
        assert page.locator(".libraries li").all_text_contents() == [
            "torch 2 operations worse",
            "PyG 1 operation stopped by a library that fails",
        ]
        assert page.inner_text("nav > [aria-current]") == "Upgrading"


def test_a_library_that_failed_before_is_not_blamed_on_the_upgrade(tmp_path, show):
    pairs = [Pair(torch, "dgl", "2.1.0") for torch in ("2.13.0", "2.16.0")]
    table = CompatibilityTable(PairTrial(pair, PairOutcome.NOT_IMPORTABLE) for pair in pairs)
    site = site_of(tmp_path, {(TIME, "g", "dgl"): [1] * 11})
    with show(dataclasses.replace(site, compatibility=table), "index.html#from=2.13") as page:
        assert page.inner_text("#verdict").endswith("2.16.0: nothing was seen to get worse")
        assert "with torch 2.16.0, and fails with 2.13.0 too" in page.inner_text("#answer li")


@pytest.mark.parametrize(
    "code", ["f(x)", "a if b else c", "(a if é else b) if (c) else d", "x = 1"]
)
def test_code_means_the_same_when_it_is_laid_out_in_lines(code):
    laid_out = scripts.code_in_lines(code)
    assert ast.dump(ast.parse(laid_out)) == ast.dump(ast.parse(code))
    assert ("\n" in laid_out) == (" if " in code)


# The wall, the news and the findings.


def tiles_of(site, folder):
    write_pages(site, folder)
    return {
        group["name"]: [tile["series"]["steps"][0]["figure"] for tile in group["tiles"]]
        for group in data_of(folder, "wall")
    }


def test_the_wall_has_each_operation_once_with_the_step_that_matters(tmp_path):
    series = {
        (TIME, "g", "a"): [9, 1, 3, 3],  # a regression that stands outweighs a larger gain
        (TIME, "h", "a"): [1, 1, 2, 2],
        (TIME, "g", "b"): [1, 5, 1, 1],
        (MEMORY, "g", "c"): [1e9, 1e9, 1e7, 1e7],
        (TIME, "g", "steady"): [1, 1, 1, 1],
    }
    tiles = tiles_of(site_of(tmp_path, series), tmp_path)
    assert tiles.pop("Got worse") == ["3× slower"]
    assert tiles == {"Got better": ["100× less memory"], "Got worse, and was fixed": ["5× slower"]}


def test_a_small_chart_opens_its_finding_and_back_returns_to_it(tmp_path, show):
    series = {(MEMORY, "g", f"b{at}"): [1e9, 1e7] for at in range(30)}
    site = site_of(tmp_path, {**series, (MEMORY, "g", "a"): [1e7, 1e9]})
    with show(site, "index.html") as page:
        page.get_by_label("Got better").click()
        page.get_by_role("button", name="more").click()
        tile = page.locator(".tile").nth(25)
        address = tile.get_attribute("href")
        expect(tile.locator(".step-name")).to_have_text("100× less memory in torch 1.9.0")
        tile.click()
        page.locator("#command").wait_for()
        assert page.url.endswith(address)
        page.go_back()
        expect(tile).to_have_attribute("href", address)
        expect(tile).to_be_in_viewport()


def test_one_error_has_one_small_chart(tmp_path):
    series = {(TIME, "g", name): [1, 1, "crashed"] for name in "abc"}
    assert tiles_of(site_of(tmp_path, series), tmp_path) == {"Got worse": ["error"]}


def test_a_step_that_a_check_does_not_find_is_on_no_page(tmp_path, show):
    site = site_of(tmp_path, {(TIME, "g", "a"): STEP[:6]}, [check(1)])
    with show(site, "index.html#from=2.0.1&to=2.2.1") as page:
        assert page.inner_text("#verdict").endswith("nothing was seen to get worse")
        assert not page.locator(".tile, #news li").count()


def test_unpaired_times_have_no_verdict_until_a_check_has_paired_two(tmp_path, show):
    series = {(TIME, "g", "a"): list(map(number, STEP))}
    with show(site_of(tmp_path, series), "cases.html#case=spmm.Spmm+cpu+g+a") as page:
        assert page.inner_text(".lead:visible").endswith("so they cannot be compared.")
    with show(site_of(tmp_path, series, [check(3)]), "index.html#from=2.0.1&to=2.2.1") as page:
        assert "became 3× slower" in page.inner_text("#answer li")


def test_a_new_release_is_the_news_on_whichever_machine_measured_it(tmp_path):
    runner = runs_of({(MEMORY, "g", "b"): [1e7] * 10 + [2e7]}, "runner")[-2:]
    site = site_of(tmp_path, {(MEMORY, "g", "a"): [1e7] * 5 + [1e9] * 5}, runner)
    news = front.build(site).news
    assert news.title == "New in torch 2.16.0"
    assert [(one.figure, one.machines) for one in news.worse] == [("2× more memory", ("runner",))]


def test_a_changed_answer_to_an_awkward_input_is_shown_without_numbers(tmp_path, show):
    def answers(behaviour):
        details = Behaviours((1.0, 1.0), {"empty": behaviour}).as_details()
        return lambda id: (StoredSide(id, Reading(details=details), ((0,),)),)

    benchmark = "calls.AwkwardValues.track_awkward_values"
    returns = answers(Returned((ResultPart("result", "float32", (0, 8), None),)))
    raises = answers(Raised("IndexError", "it is empty"))
    define(tmp_path, {benchmark: "refusals"}, ["device", "call"])
    series = {(benchmark, "F.softmax(f32[8, 8], dim=1)"): [returns, returns, raises]}
    site = gather(tmp_path, runs_of(series))
    with show(site, f"finding.html#{site.findings[0].id}") as page:
        before, after = page.locator(".stretches li").all_text_contents()
        assert before.startswith("torch 1.7.1 to 1.9.0") and not page.locator(".plot").count()
        assert after.startswith("torch 1.11.0 given an empty tensor, it now raises an IndexError")


# A project's own history.


def own_history(folder, times):
    """Of as many commits as there are times."""
    project = Project(folder / "project")
    project.path.mkdir()
    for name in ("releases.toml", "asv.conf.json"):
        shutil.copy(ROOT / name, project.path)
    project.git("init", "-q", "-b", "main")
    define(folder, {"model.Train.track_time": "seconds"}, [])
    stored = []
    for at, time in enumerate(times):
        project.git("commit", "-q", "--allow-empty", "-m", f"Change <b>{at}</b>")
        commit = project.git("rev-parse", "HEAD")
        stored.append(run_of({("model.Train.track_time", ()): paired(time)}, commit))
    known = store.definitions(folder)
    return histories.gather(project.path, points_of(stored, known), known, "net", costs.Costs())


@pytest.mark.parametrize(
    ("times", "headline"),
    [
        ([1, 1, 2, 2], r"model\.Train became 2× slower between commit"),
        ([1, 1, 1], "No change has been found in 3 commits"),
        ([1], "One commit has been measured"),
    ],
)
def test_a_projects_history_leads_with_a_chart_over_its_commits(tmp_path, show, times, headline):
    with show(own_history(tmp_path, times), "index.html") as page:
        assert re.match(headline, page.inner_text("h1"))
        expect(page.locator("[data-series] .dot")).to_have_count(len(times))
        assert ("“Change <b>2</b>”" in page.inner_text(".lead")) == (len(times) == 4)
        assert "upgrad" not in page.text_content("body").lower()
        for address in set(page.locator("a").evaluate_all("links => links.map(a => a.href)")):
            open_anew(page, address)
            assert not re.match("There (is|are) no|No machine", page.inner_text("h1:visible"))


def test_plain_benchmarks_of_one_class_keep_their_own_names(tmp_path, show):
    load, save = "files.Model.time_load", "files.Model.time_save"
    define(tmp_path, {load: "seconds", save: "seconds"}, [])
    stored = [
        run_of({(load, ()): paired(1), (save, ()): paired(time)}, row.id)
        for row, time in zip(ROWS, (1, 3), strict=False)
    ]
    with show(gather(tmp_path, stored), "index.html") as page:
        assert page.inner_text("figcaption:visible code") == save
        open_anew(page, f"{tmp_path.as_uri()}/cases.html#q=time_save")
        page.locator(".cases a").click()
        expect(page.locator("#view h1")).to_have_text(
            f"{save}: 3× slower in torch 1.9.0 than in 1.7.1"
        )


def test_a_history_without_results_says_so(tmp_path, show):
    with show(site_of(tmp_path, {}), "index.html") as page:
        assert page.inner_text("h1") == "There are no results yet"
        for name in ("findings", "cases", "upgrade", "data"):
            open_anew(page, f"{tmp_path.as_uri()}/{name}.html")
            assert page.inner_text("h1")


def test_the_same_results_give_the_same_files(tmp_path):
    stored = runs_of({(TIME, "g", "a"): STEP, (MEMORY, "g", "b"): [1e7, "crashed", 2e7]})
    first, second = (building.files_of(site_of(tmp_path, {}, stored)) for _ in range(2))
    assert first == second
    assert gzip.decompress(first["data/results.json.gz"]) == first["data/results.json"]


# Users' text, and asv's explorer.


@given(st.text("=+-@\t\r\n ,\"'a1", min_size=1, max_size=5))
def test_no_cell_of_a_spreadsheet_is_a_formula(name):
    definition = histories.Definition(name, "1", name, ["case"])
    one = Point({}, {name: point({name: number(1.0)}).tables["suite.track_it"]})
    history = histories.MachineHistory("box", "main", {"a": one})
    site = histories.Site("", None, {name: definition}, [history], [], [], costs.Costs())
    _, row = csv.reader(exports.to_csv(site, history).decode("utf-8-sig").splitlines(keepends=True))
    assert row[0] in (name, f"'{name}")
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in row)


def test_every_edit_of_the_explorer_still_applies():
    for name, edits in explorer.EDITS.items():
        text = (Path(asv.__file__).with_name("www") / name).read_text()
        assert not [old for old, _ in edits if old not in text]


def test_names_stay_text_on_every_page_and_in_the_explorer(tmp_path, browser):
    project = Project.create(tmp_path, ["1.0", "2.0"])
    del project.env["KERNELWATCH_CACHE"]  # it has the explorer's libraries
    project.git("tag", "<svg/onload=document.title=/ran/>")
    results, name, param = project.path / "results", "<i>own.Op.track_it", repr(MARKUP)
    define(results, {name: "bytes"}, [MARKUP], params=[[param]], pretty_name=MARKUP, code=MARKUP)
    machine = {"machine": "<b>box", "cpu": MARKUP}
    files.write_json(results / "<b>box/machine.json", {**machine, "version": 1})
    rows = releases.load(project.path).rows
    ids = [rows[0].id, rows[1].id, project.git("rev-parse", "HEAD")]
    for id, value in zip(ids, (1e7, 1e8, 1e7), strict=True):
        run = run_of({(name, (param,)): number(value, sdk=f"{MARKUP}{id}")}, id)
        run.setup["params"].update(machine)
        files.write_atomically(runs.path_of(run, results), runs.to_bytes(run))
    project.run("asv", "publish")

    def harmless():
        assert not page.locator("img[src=x], svg[onload], body i:has-text('own')").count()
        assert page.title() not in ("ran", "/ran/")

    with served(project.path / "html") as base, visit(browser, base) as page:
        for path in ("data", "tables", "upgrade", "cases", "index", "findings"):
            open_anew(page, f"{base}{path}.html")
            harmless()
        page.locator(".findings a").first.click()
        for link in ("Every measurement of it", "Benchmarks"):  # a finding, and then its case
            page.locator("main").get_by_role("link", name=link).wait_for()
            assert "<img src=x" in page.inner_text("main")
            harmless()
            echo = page.locator("#command").inner_text().partition(" -b ")[2]
            pattern = subprocess.check_output(["bash", "-c", f"printf %s {echo}"], text=True)
            assert re.search(pattern, points.case_name(name, (param,)))
            page.locator("main").get_by_role("link", name=link).click()

        page.goto(f"{base}asv.html")
        page.locator(".benchmark-plot").hover()
        assert page.locator(".tooltip").inner_text() == MARKUP
        assert page.locator(".benchmark-text").inner_text() == MARKUP
        page.locator(".benchmark-container").click()
        page.locator("#main-graph canvas").first.wait_for()
        page.locator("#graphdisplay-state-params a").first.hover()
        assert MARKUP in page.locator(".tooltip").last.inner_text()
        harmless()
        for tab in ("Benchmark list", "Regressions"):
            page.get_by_role("link", name=tab).click()
            page.wait_for_load_state("networkidle")
            harmless()
