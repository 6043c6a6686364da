"""What the pages say of histories whose truth is known."""

import csv
import dataclasses
import itertools
import re
import shlex
import subprocess
from pathlib import Path

import asv
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.browser import served, visit
from support.projects import ROOT, Project
from support.results import check_of, gap, number, paired, point

from kernelwatch.analysis import regressions
from kernelwatch.asv_plugin import explorer
from kernelwatch.errors import UserError
from kernelwatch.project import costs, releases
from kernelwatch.results import check_records, points
from kernelwatch.results.points import Cell, Point, Table
from kernelwatch.site import building, exports, findings, histories
from kernelwatch.site.pages import front, launches, winners
from kernelwatch.system import files

ELEVEN = "1.7.1 1.9.0 1.11.0 1.13.1 2.0.1 2.2.1 2.5.1 2.8.0 2.11.0 2.13.0 2.16.0"
ROWS = [row for row in releases.load(ROOT).rows if row.torch in ELEVEN.split()]
TIME, MEMORY = (f"spmm.Spmm.track_forward_backward_{name}" for name in ("time", "memory"))
MARKUP = "<img src=x onerror=\"document.title='ran'\"></script>$(a)`b`"


def define(results, units, names=("device", "graph", "backend"), **more):
    shared = {"version": "1", "param_names": list(names), "type": "track", "code": "", **more}
    found = {name: {"name": name, "unit": unit, **shared} for name, unit in units.items()}
    files.write_json(results / "benchmarks.json", {**found, "version": 2})


def site_of(folder, series, checks=(), machine="box", prices=None):
    """`series` maps (benchmark, graph, backend) to a value, outcome or cell for each release."""
    define(folder, {TIME: "seconds", MEMORY: "bytes"})
    stored = [Point(point({}, row.id, machine=machine).header, {}) for row in ROWS]
    for (benchmark, *case), values in series.items():
        for row, one, value in zip(ROWS, stored, values, strict=False):
            cell = value
            if not isinstance(value, Cell):
                cell = gap(value) if isinstance(value, str) else number(value)
            reading = dataclasses.replace(cell.reading, provenance={"torch": row.torch})
            table = one.tables.setdefault(benchmark, Table("1", [], {}))
            table.cells[tuple(map(repr, ["cpu", *case]))] = dataclasses.replace(
                cell, reading=reading
            )
    for check in checks:
        check_records.write(check, folder)
    stored = [one for one in stored if one.tables]
    return histories.gather(ROOT, folder, stored, "made up", prices or costs.Costs())


def checked(verdict, graph, **changes):
    params = tuple(map(repr, ["cpu", graph, "a"]))
    return check_of([verdict], ROWS[4].id, ROWS[5].id, benchmark=TIME, params=params, **changes)


STEP = [1e-3] * 5 + [2e-3] * 6


@pytest.mark.parametrize(
    ("verdict", "status"),
    [(None, "unconfirmed"), ("inconclusive", "unconfirmed"), ("slower", "confirmed")],
)
def test_cases_that_move_together_are_one_sentence(tmp_path, verdict, status):
    checks = [checked(verdict, "g")] if verdict else []
    site = site_of(tmp_path, {(TIME, graph, "a"): STEP for graph in "gh"}, checks)
    (one,) = front.build(site).stories[0].regressions
    assert one.headline == (
        "The forward+backward time of spmm with a rose 2× between torch 2.0.1 and 2.2.1"
    )
    assert one.status == status and "1 more case" in one.detail
    assert ("1 s → 2 s in a paired check" if verdict == "slower" else "1 ms → 2 ms") in one.detail
    assert re.search(shlex.split(one.command)[-1], points.case_name(TIME, one.lead.params))


@pytest.mark.parametrize(("verdicts", "status"), [([], ""), (["inconclusive"], "unconfirmed")])
def test_a_paired_step_is_trusted_unless_a_check_left_it_open(tmp_path, verdicts, status):
    values = [paired(value / STEP[0], STEP[0]) for value in STEP]
    site = site_of(tmp_path, {(TIME, "g", "a"): values}, [checked(one, "g") for one in verdicts])
    (one,) = front.build(site).stories[0].regressions
    assert one.lead.paired and one.status == status


def test_a_refuted_fix_is_not_told_as_a_fix(tmp_path):
    values = [paired(ratio, 1e-3) for ratio in [1, 1, 2, 2, 2, 1, 1, 1, 1, 1, 1]]
    site = site_of(tmp_path, {(TIME, "g", "a"): values}, [checked("same", "g")])
    (one,) = front.build(site).stories[0].regressions
    assert "It seemed to be fixed in torch 2.2.1, but a paired check refuted that." in one.detail


def test_a_rise_that_only_a_check_has_seen_is_told(tmp_path):
    site = site_of(tmp_path, {(TIME, "g", "a"): [1.0] * 11}, [checked("slower", "g")])
    (one,) = front.build(site).stories[0].regressions
    assert "rose 2×" in one.headline and one.status == "confirmed" and "still" not in one.detail


@pytest.mark.parametrize("verdict", ["same", "inconclusive"])
def test_a_refuted_step_is_no_headline_and_no_upgrades_fault(tmp_path, verdict):
    check = checked(verdict, "g", ratio=1.02, interval=(0.94, 1.11))
    site = site_of(tmp_path, {(TIME, "g", "a"): STEP}, [check])
    (story,) = front.build(site).stories
    (one,) = story.refuted
    assert not story.regressions and "seemed to rise 2× between" in one.headline
    assert one.detail == (
        "At graph g: 1 ms → 2 ms, but a paired check found a ratio of 0.94 to 1.11."
    )
    assert site.figure_of(site.histories[0], one.lead) == 2
    (series,) = site.series
    compared = site.between(series, itertools.combinations(series.samples, 2))
    effects = {(d.before.name, d.after.name): d.effect for d in compared}
    assert effects["torch-2.0.1", "torch-2.2.1"] == "no change found"
    assert effects["torch-2.0.1", "torch-2.5.1"] == "slower"


@pytest.mark.parametrize(
    ("verdict", "ratio", "interval", "found"),
    [
        ("slower", 3, (2, 4), "a rise of 3×"),
        ("faster", 0.25, (0.2, 0.3), "a fall of 4×"),
        ("same", 1, (0.98, 1.02), "no such change"),
        ("inconclusive", 1, (0.9, 1.1), "no such change"),
        ("inconclusive", 1.3, (0.9, 1.9), None),
    ],
)
def test_another_machines_check_is_told_and_decides_nothing(
    tmp_path, verdict, ratio, interval, found
):
    check = checked(verdict, "g", ratio=ratio, interval=interval)
    machine = {"machine": "other", "cpu": "Intel(R) Xeon(R) Processor f6m167", "num_cpu": "2"}
    site = site_of(
        tmp_path, {(TIME, "g", "a"): STEP}, [dataclasses.replace(check, machine=machine)]
    )
    (one,) = front.build(site).stories[0].regressions
    assert "rose 2×" in one.headline and one.status == "unconfirmed"
    told = re.findall(r"another machine, 2 cores of Intel Xeon, found (.*?)\.(?: |$)", one.detail)
    assert told == ([found] if found else [])


def test_fixes_failures_and_the_newest_release(tmp_path):
    series = {
        (MEMORY, "g", "a"): [1e9] * 3 + [1e7] * 8,
        (TIME, "g", "b"): ["wrong result"] + [1.0] * 9 + ["out of memory"],
        (TIME, "g", "c"): ["unsupported"] + [1.0, 1.03] * 5,
    }
    site = site_of(tmp_path, series)
    assert {one.headline for one in findings.of(site, site.histories[0])} == {
        "The forward+backward memory of spmm with a fell 100× between torch 1.11.0 and 1.13.1",
        "spmm with b was repaired between torch 1.7.1 and 1.9.0",
        "spmm with b stopped working between torch 2.13.0 and 2.16.0",
    }
    newest = front.build(site).newest
    assert newest.summary.startswith("Of 3 measurements on box: 1 broken and 2 with no change")


def test_one_error_is_told_once_and_leaves_room_for_other_news(tmp_path):
    crash = [1e7] * 10 + ["crashed"]
    series = {(TIME, "g", "a"): crash, (TIME, "h", "a"): crash, (MEMORY, "g", "b"): crash}
    page = front.build(site_of(tmp_path, {**series, (MEMORY, "g", "c"): [1e7] * 10 + [1e8]}))
    broken, _ = page.stories[0].regressions
    assert broken.headline == "spmm with a stopped working between torch 2.13.0 and 2.16.0"
    assert "The same error stops spmm with b." in broken.detail
    assert page.newest.worse == [
        "Broken: spmm with a and 1 more operation, by one error (3 measurements)",
        "More memory: spmm with c (1 measurement)",
    ]


def test_a_fix_does_not_still_hold_where_the_case_fails(tmp_path):
    site = site_of(tmp_path, {(MEMORY, "g", "a"): [1e9] * 3 + [1e7] * 7 + ["crashed"]})
    (fix,) = front.build(site).stories[0].fixes
    assert "fell 100×" in fix.headline and "still holds" not in fix.detail


def test_a_winner_needs_every_graph_and_a_margin(tmp_path):
    times = {"a": (1, 4), "b": (2, 2.1), "c": (0.1, "out of memory"), "d": (9, 9)}
    series = {
        (TIME, g, k): [v] for k, pair in times.items() for g, v in zip("gh", pair, strict=True)
    }
    (snapshot,) = site_of(tmp_path, series).snapshots("spmm")
    found = winners.winner(snapshot, TIME, [("g",), ("h",)])
    assert (found.text, found.aside) == ("a and b", "too close to call; next is d, at 4.5×")


def test_a_wide_tie_names_those_that_are_not_in_it(tmp_path):
    times = {**dict.fromkeys("abcde", 1), "f": 3, "g": "crashed"}
    site = site_of(tmp_path, {(TIME, "g", backend): [value] for backend, value in times.items()})
    assert winners.winner(site.snapshots("spmm")[0], TIME, [("g",)]).text == "any but f and g"


def test_a_backend_does_not_lose_for_not_having_been_run(tmp_path):
    series = {(TIME, "g", "a"): [1], (TIME, "g", "b"): [2], (TIME, "h", "b"): [2]}
    found = winners.winner(site_of(tmp_path, series).snapshots("spmm")[0], TIME, [("g",), ("h",)])
    assert found.text == "a" and "1 of 2 graphs" in found.aside


@pytest.mark.parametrize(("rival", "doubted"), [(number(2), True), (paired(1, 2), False)])
def test_a_ranking_of_paired_and_unpaired_times_is_doubted(tmp_path, rival, doubted):
    site = site_of(tmp_path, {(TIME, "g", "a"): [paired(1, 1)], (TIME, "g", "b"): [rival]})
    pages = building.files_of(site)
    for name in ("index.html", "spmm.html"):
        assert ("only some of these times are paired" in str(pages[name])) == doubted


def test_a_backend_that_ran_alone_wins_nothing(tmp_path):
    assert not winners.blocks(site_of(tmp_path, {(TIME, "g", "a"): [1]}))


def test_out_of_memory_is_marked_and_prices_give_rates(tmp_path, browser):
    sizes = {"1k": 1e7, "2k": 4e7, "4k": "out of memory"}
    series = {(MEMORY, f"uniform-n{n}-e9k-w8", "a"): [value] for n, value in sizes.items()}
    (tmp_path / "machines.toml").write_text('[[machine]]\nname = "box"\nprice = 2\nwatts = 50')
    site = site_of(
        tmp_path,
        {**series, (TIME, "g", "a"): [0.01], (TIME, "g", "b"): [1]},
        prices=costs.load(tmp_path),
    )
    for name, content in building.files_of(site).items():
        files.write_atomically(tmp_path / name, content)
    with visit(browser, tmp_path.as_uri()) as page:
        page.goto((tmp_path / "spmm.html").as_uri())
        assert "4k, out of memory" in page.locator("a:has(.cross)").text_content()
        page.goto((tmp_path / "machines.html").as_uri())
        assert "50 calls/s per unit of price; 2 calls/s per W" in page.locator("main").inner_text()
        page.goto((tmp_path / "index.html").as_uri())  # one point is all that a new user has
        assert "fastest training" in page.locator("main").inner_text()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[[machine]]\nname = "a"\nprice = 0', "positive"),
        ('[[machine]]\nname = "a"\nwatt = 3', "unknown key 'watt'"),
        ('[[machine]]\nname = "a"\n[[machine]]\nname = "a"', "twice"),
        ("format = 2", "newer"),
    ],
)
def test_bad_costs_are_refused(tmp_path, text, cause):
    (tmp_path / "machines.toml").write_text(text)
    with pytest.raises(UserError, match=cause):
        costs.load(tmp_path)


@given(st.text("=+-@\t\r\n ,\"'a1", min_size=1, max_size=5))
def test_no_cell_of_a_spreadsheet_is_a_formula(name):
    definition = histories.Definition(name, "1", name, ["case"])
    one = Point({}, {name: Table("1", [], {(name,): number(1.0)})})
    history = histories.History("box", "main", {"a": one})
    site = histories.Site("", None, {name: definition}, [history], [], [], costs.Costs())
    _, row = csv.reader(exports.to_csv(site, history).decode("utf-8-sig").splitlines(keepends=True))
    assert row[0] in (name, f"'{name}")
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in row)


def test_the_diamond_is_drawn_in_rows():
    nodes = "".join(f'"n{at}"[label="{at}\n{name}\n"];' for at, name in enumerate("abcd"))
    drawn = launches.drawing(nodes + '"n0" -> "n1"; "n0" -> "n2"; "n1" -> "n3"; "n2" -> "n3"')
    rows = {label: y for _, y, label in drawn.nodes}
    assert rows["a"] < rows["b"] == rows["c"] < rows["d"] and len(drawn.edges) == 4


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
        one = point({param: number(value, sdk=f"{MARKUP}{id}")}, id)
        one.header["params"].update(machine)
        points.write(Point(one.header, {name: one.tables["suite.track_it"]}), results)
    project.run("asv", "publish")

    def harmless():
        assert not page.locator("img[src=x], svg[onload], body i:has-text('own')").count()
        assert "ran" not in page.title()

    with served(project.path / "html") as base, visit(browser, base) as page:
        for path in ("data", "tables", "machines", "upgrade", "cases", "index"):
            page.goto(f"{base}{path}.html")
            harmless()
        page.locator(".findings a").first.click()
        assert "<img src=x" in page.locator("h1").inner_text()
        harmless()
        echo = page.locator("#command").inner_text().partition(" -b ")[2]
        pattern = subprocess.check_output(["bash", "-c", f"printf %s {echo}"], text=True)
        assert re.search(pattern, points.case_name(name, (param,)))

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


def test_a_new_release_leads_on_whichever_machine_measured_it(tmp_path):
    usual = site_of(tmp_path, {(MEMORY, "g", "a"): [1e7] * 5 + [1e9] * 5}).histories[0]
    runner = site_of(tmp_path, {(MEMORY, "g", "b"): [1e7] * 10 + [2e7]}, machine="runner")
    stored = [*usual.points.values(), *list(runner.histories[0].points.values())[-2:]]
    page = front.build(histories.gather(ROOT, tmp_path, stored, "made up", costs.Costs()))
    assert page.newest.title == "torch 2.16.0 against torch 2.13.0"
    first, second = page.stories[0].regressions
    assert "with b rose 2× between torch 2.13.0" in first.headline and "on runner" in first.detail
    assert "with a rose 100×" in second.headline


def on_two_machines(folder, benchmark, values, other_values):
    """The box has measured every other release, and the runner 1.13.1 to 2.5.1."""
    box = site_of(folder, {(benchmark, "g", "a"): values})
    runner = site_of(folder, {(benchmark, "g", "a"): other_values}, machine="runner")
    first, second = (list(site.histories[0].points.values()) for site in (box, runner))
    return histories.gather(ROOT, folder, first[::2] + second[3:7], "made up", costs.Costs())


@pytest.mark.parametrize(
    ("benchmark", "other_values", "narrowed"),
    [
        (MEMORY, [1e7] * 5 + [1e9] * 6, True),
        (MEMORY, [1e9] * 5 + [1e7] * 6, False),  # the other way
        (MEMORY, [1e7] * 4 + [1e9] * 7, False),  # in other releases
        (TIME, [1e7] * 5 + [1e9] * 6, False),  # unpaired and unchecked
    ],
)
def test_another_machine_narrows_a_step_down(tmp_path, benchmark, other_values, narrowed):
    site = on_two_machines(tmp_path, benchmark, [1e7] * 5 + [1e9] * 6, other_values)
    (one,) = findings.of(site, site.histories[0])
    assert one.headline.endswith("between torch 2.0.1 and 2.5.1")
    assert ("another machine" in one.detail) == narrowed
    assert ("it changed between torch 2.0.1 and 2.2.1." in one.detail) == narrowed


def test_the_upgrade_view_finds_the_machine_that_has_a_release(tmp_path, browser):
    site = on_two_machines(tmp_path, MEMORY, [1e7] * 11, [1e7] * 6 + [1e9] * 5)
    for name, content in building.files_of(site).items():
        files.write_atomically(tmp_path / name, content)
    address = (tmp_path / "upgrade.html").as_uri()
    with visit(browser, tmp_path.as_uri()) as page:
        page.goto(f"{address}#from=torch-2.0.1&to=torch-2.5.1")
        page.get_by_text("0 worse").wait_for()
        offered = page.locator("select[name=From] option").all_inner_texts()
        assert offered == "1.7.1 1.11.0 1.13.1 2.0.1 2.2.1 2.5.1 2.11.0 2.16.0".split()  # noqa: SIM905
        page.locator("select[name=From]").select_option("torch-2.2.1")
        page.get_by_text("box has not measured both releases; this is runner.").wait_for()
        page.get_by_text("1 worse").wait_for()
        page.locator("select[name=To]").select_option("torch-2.16.0")
        apart = "No machine has measured both torch-2.2.1 and torch-2.16.0; this is torch-2.5.1."
        page.get_by_text(apart).wait_for()


def test_a_matmul_and_its_ceiling_are_told_once(tmp_path):
    suites = {
        "dtypes.Matmul.track_peak_memory": ("256", "'float16'"),
        "dtypes.Ceiling.track_peak_memory": ("'float16'",),
    }
    names = {"Matmul": ["device", "size", "arithmetic"], "Ceiling": ["device", "limit"]}
    known = {
        n: {"version": "1", "unit": "bytes", "param_names": names[n.split(".")[1]]} for n in suites
    }
    files.write_json(tmp_path / "benchmarks.json", known)
    stored = [
        Point(
            point({}, row.id).header,
            {n: Table("1", [], {("'cpu'", *p): number(value)}) for n, p in suites.items()},
        )
        for row, value in zip(ROWS, (1e7, 1e8), strict=False)
    ]
    site = histories.gather(ROOT, tmp_path, stored, "made up", costs.Costs())
    (one,) = findings.of(site, site.histories[0])
    assert "float16 matmul rose 10×" in one.headline and "1 more case" in one.detail
    assert len(regressions.by_cause(site.changes)) == 1
