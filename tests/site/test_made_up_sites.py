"""What the pages say of histories whose truth is known."""

import csv
import dataclasses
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
from support.results import checked, gap, number, paired, point, run_of

from kernelwatch.analysis.history import points_of
from kernelwatch.asv_plugin.publishing import explorer
from kernelwatch.errors import UserError
from kernelwatch.measure.record import HEAP_KEPT
from kernelwatch.project import costs, releases
from kernelwatch.results import points, runs, store
from kernelwatch.results.points import Point
from kernelwatch.site import building, exports, findings, histories
from kernelwatch.site.pages import front, launches, machines, winners
from kernelwatch.site.wrong_backends import wrong_backends
from kernelwatch.system import files

ELEVEN = "1.7.1 1.9.0 1.11.0 1.13.1 2.0.1 2.2.1 2.5.1 2.8.0 2.11.0 2.13.0 2.16.0"
ROWS = [row for row in releases.load(ROOT).rows if row.torch in ELEVEN.split()]
TIME, MEMORY = (f"spmm.Spmm.track_forward_backward_{name}" for name in ("time", "memory"))
MARKUP = "<img src=x onerror=\"document.title='ran'\"></script>$(a)`b`"


def define(results, units, names=("device", "graph", "backend"), **more):
    shared = {"version": "1", "param_names": list(names), "type": "track", "code": "", **more}
    found = {name: {"name": name, "unit": unit, **shared} for name, unit in units.items()}
    files.write_json(results / "benchmarks.json", {**found, "version": 2})


def runs_of(series, machine="box"):
    """`series` maps (benchmark, graph, backend) to a value, outcome or result for each release."""

    def result(benchmark, value, row):
        made = gap if isinstance(value, str) else paired if benchmark == TIME else number
        return value if callable(value) else made(value, torch=row.torch)

    tables = (
        {
            (benchmark, tuple(map(repr, ["cpu", *case]))): result(benchmark, values[at], row)
            for (benchmark, *case), values in series.items()
            if values[at:]
        }
        for at, row in enumerate(ROWS)
    )
    found = zip(ROWS, tables, strict=True)
    return [run_of(table, row.id, machine=machine) for row, table in found if table]


def gather(folder, stored, prices=None):
    known = store.definitions(folder)
    return histories.gather(
        ROOT, points_of(stored, known), known, "made up", prices or costs.Costs()
    )


def site_of(folder, series, more=(), prices=None):
    define(folder, {TIME: "seconds", MEMORY: "bytes"})
    return gather(folder, [*runs_of(series), *more], prices)


def site_of_rivals(folder, series):
    """The backends on one graph took turns with each other."""

    def with_marks(run):
        graphs = [ring.params[1] for ring in run.rings]
        rings = [
            dataclasses.replace(ring, rival_group=(graphs.index(graph) + 1, graphs.count(graph)))
            for ring, graph in zip(run.rings, graphs, strict=True)
        ]
        return dataclasses.replace(run, rings=tuple(rings))

    return site_of(folder, {}, map(with_marks, runs_of(series)))


def write_pages(site, folder):
    for name, content in building.files_of(site).items():
        files.write_atomically(folder / name, content)


def check(ratio):
    case = (TIME, tuple(map(repr, ["cpu", "g", "a"])))
    return checked({ROWS[4].id: 1, ROWS[5].id: ratio}, case, rounds=64)


STEP = [1e-3] * 5 + [2e-3] * 6


def test_cases_that_move_together_are_one_sentence(tmp_path):
    site = site_of(tmp_path, {(TIME, graph, "a"): STEP for graph in "gh"})
    (one,) = front.build(site).stories[0].regressions
    assert one.headline == (
        "The forward+backward time of spmm with a rose 2× between torch 2.0.1 and 2.2.1"
    )
    still = "Still present in torch 2.16.0: 2× slower than in 2.0.1"
    assert f"1 ms → 2 ms. {still}. 1 more case" in one.detail
    assert re.search(shlex.split(one.command)[-1], one.lead.series.name)


def test_a_step_that_has_shrunk_is_told_and_ranked_by_what_remains(tmp_path):
    series = {(TIME, "g", "a"): [1, 3, 3, 1.4], (TIME, "g", "b"): [1, 2, 2, 2]}
    lasting, shrunk = front.build(site_of(tmp_path, series)).stories[0].regressions
    assert "with b rose 2×" in lasting.headline and "with a rose 3×" in shrunk.headline
    assert "Still present in torch 1.13.1: 1.40× slower than in 1.7.1." in shrunk.detail


def test_a_square_shows_the_largest_step_although_a_smaller_one_has_lasted(tmp_path):
    series = {(TIME, "g", "a"): [1, 1.2, 1.2], (TIME, "h", "a"): [1, 1.6, 1]}
    (row,) = front.build(site_of(tmp_path, series)).overview.leading
    assert (row.squares[0].text, row.squares[0].case) == (
        "▲ 1.6×",
        "forward+backward time, graph h",
    )


def test_the_upgrade_page_has_every_change_of_outcome(tmp_path, browser):
    outcomes = {
        "silenced": ["unsupported", "wrong result"],
        "spoilt": [1, "wrong result"],
        "stopped": [1, "crashed"],
        "mended": ["wrong result", 1],
        "added": ["unsupported", 1],
        "always": ["wrong result", "wrong result"],
        "unknown": ["crashed", "wrong result"],
    }
    write_pages(site_of(tmp_path, {(TIME, "g", k): v for k, v in outcomes.items()}), tmp_path)
    with visit(browser, tmp_path.as_uri()) as page:
        page.goto((tmp_path / "upgrade.html").as_uri())
        page.get_by_text("2 operations begin to give a wrong result. 3 worse, 2 better").wait_for()
        listed = [
            (one.locator("h3").inner_text(), one.locator("summary b").all_inner_texts())
            for one in page.locator("[data-effect]").all()
        ]
        assert listed == [
            ("Wrong result (2)", ["spmm with silenced", "spmm with spoilt"]),
            ("Broken (1)", ["spmm with stopped"]),
            ("Repaired (1)", ["spmm with mended"]),
            ("Newly supported (1)", ["spmm with added"]),
        ]
        assert page.inner_text("#still-wrong").endswith("still wrong in 1.9.0: spmm with always.")
        assert page.inner_text("#also-wrong").endswith(": spmm with unknown.")


def test_the_upgrade_page_gives_a_leak_and_not_its_unchanged_time(tmp_path, browser):
    def holding(count):
        def sides(id):
            baseline, own = paired(1)(id)
            return baseline, dataclasses.replace(own, reading=own.reading.with_details(held=count))

        return sides

    write_pages(site_of(tmp_path, {(TIME, "g", "a"): [holding(0), holding(2e6)]}), tmp_path)
    with visit(browser, tmp_path.as_uri()) as page:
        page.goto((tmp_path / "upgrade.html").as_uri())
        assert "▲ holds 2 MB more with each call" in page.inner_text("[data-effect=slower] summary")


def test_unpaired_times_have_no_step_until_a_check_has_paired_two(tmp_path):
    series = {(TIME, "g", "a"): list(map(number, STEP))}
    page = front.build(site_of(tmp_path, series))
    assert not page.stories[0].regressions
    assert {square.text for square in page.overview.leading[0].squares} == {"?"}
    (one,) = front.build(site_of(tmp_path, series, [check(3)])).stories[0].regressions
    assert "rose 3×" in one.headline and one.lead.is_direct and "Still" not in one.detail


def test_a_step_that_a_check_does_not_find_is_on_no_page(tmp_path):
    page = front.build(site_of(tmp_path, {(TIME, "g", "a"): STEP[:6]}, [check(1)]))
    assert not page.stories[0].regressions and not page.newest.worse
    assert page.overview.leading[0].squares[-1].text == "="


def test_a_square_shows_every_kind_of_step_of_its_operation(tmp_path):
    series = {(TIME, "g", "a"): [1, 3], (TIME, "h", "a"): [1, 0.5], (MEMORY, "g", "a"): [1e7, 2e7]}
    (row,) = front.build(site_of(tmp_path, series)).overview.leading
    (square,) = row.squares
    assert (square.text, sorted(square.asides)) == ("▲ 3×", ["▲ 2× memory", "▼ 2×"])
    assert row.cases == {"forward+backward time, graph g": ""}


def test_a_row_names_the_case_of_each_of_its_squares(tmp_path):
    series = {(TIME, "g", "a"): [1, 3, 3], (MEMORY, "h", "a"): [1e7, 1e7, 2e7]}
    (row,) = front.build(site_of(tmp_path, series)).overview.leading
    assert [(row.cases[square.case], square.case) for square in row.squares] == [
        ("a", "forward+backward time, graph g"),
        ("b", "forward+backward memory, graph h"),
    ]


def test_rivals_that_took_turns_lead_a_machine_with_more_numbers(tmp_path):
    (run,) = runs_of({(TIME, "g", name): [1] for name in "ab"}, machine="ringed")
    rings = tuple(dataclasses.replace(ring, rival_group=(7, 2)) for ring in run.rings)
    fuller = {(TIME, graph, name): [number(1)] for graph in "gh" for name in "ab"}
    site = site_of(tmp_path, fuller, [dataclasses.replace(run, rings=rings)])
    assert [one.history.machine for one in site.snapshots("spmm.")] == ["ringed", "box"]


def test_fixes_failures_and_the_newest_release(tmp_path):
    series = {
        (MEMORY, "g", "a"): [1e9] * 3 + [1e7] * 8,
        (TIME, "g", "b"): ["wrong result"] + [1.0] * 9 + ["out of memory"],
        (TIME, "g", "c"): ["unsupported"] + [1.0, 1.03] * 5,
    }
    site = site_of(tmp_path, series)
    assert {one.headline for one in findings.leading_findings(site, site.histories[0])} == {
        "The forward+backward memory of spmm with a fell 100× between torch 1.11.0 and 1.13.1",
        "spmm with b was repaired between torch 1.7.1 and 1.9.0",
        "spmm with b stopped working between torch 2.13.0 and 2.16.0",
        "spmm with c began to work between torch 1.7.1 and 1.9.0",
    }
    newest = front.build(site).newest
    assert newest.summary.startswith(
        "Of 3 measurements on box: 1 same, 1 broken and 1 inconclusive"
    )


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
    assert "fell 100×" in fix.headline and "The gain is still there in torch 2.13.0" in fix.detail


def test_a_winner_needs_every_graph_and_a_margin(tmp_path):
    times = {"a": (1, 4), "b": (2, 2.1), "c": (0.1, "out of memory"), "d": (9, 9)}
    series = {
        (TIME, g, k): [v] for k, pair in times.items() for g, v in zip("gh", pair, strict=True)
    }
    (snapshot,) = site_of_rivals(tmp_path, series).snapshots("spmm")
    found = winners.winner(snapshot, TIME, [("g",), ("h",)], {})
    assert (found.text, found.aside) == (
        "a and b",
        "too close to call for the noise, at up to 1.02×; next is d, at 4.5×",
    )


def test_a_backend_that_is_wrong_elsewhere_cannot_win_and_hides_no_margin(tmp_path):
    times = {"a": 1, "b": 2, "c": 3, "d": 8}
    series = {(TIME, "g", name): [time] for name, time in times.items()}
    site = site_of_rivals(tmp_path, series | {(TIME, "h", name): ["wrong result"] for name in "ac"})
    (snapshot,) = site.snapshots("spmm")
    found = winners.winner(snapshot, TIME, [("g",)], wrong_backends(site, snapshot))
    assert found.text == "b"
    assert found.aside.startswith(
        "2× better here, but wrong on h: a; next is c (wrong on h), at 1.5×; then d"
    )


def in_rings(times, marks, benchmark=TIME, case=("g",), machine="box"):
    """A run in which the backends with the same mark took turns with each other."""
    table = {(benchmark, tuple(map(repr, ["cpu", *case, b]))): paired(t) for b, t in times.items()}
    run = run_of(table, ROWS[0].id, machine=machine)
    rings = (
        dataclasses.replace(ring, rival_group=(mark, marks.count(mark)))
        for ring, mark in zip(run.rings, marks, strict=True)
    )
    return dataclasses.replace(run, rings=tuple(rings))


@pytest.mark.parametrize(
    ("marks", "text", "aside"),
    [
        ([1, 1, 1], "a", "next is b, at 1.5×; then c"),
        (
            [1, 1, 2],
            "a",
            "next is b, at 1.5×; not timed side by side, so without a verdict: c, at 5×",
        ),
        ([1, 2, 2], "no verdict", "a has the lowest figure, but they were not timed side by side"),
    ],
)
def test_a_winner_has_beaten_only_the_rivals_in_its_own_ring(tmp_path, marks, text, aside):
    site = site_of(tmp_path, {}, [in_rings({"a": 1, "b": 1.5, "c": 5}, marks)])
    found = winners.winner(site.snapshots("spmm")[0], TIME, [("g",)], {})
    assert (found.text, found.aside) == (text, aside)


def test_the_open_section_has_the_training_steps_of_another_machine(tmp_path):
    step = "training.Training.track_time"
    define(tmp_path, {TIME: "seconds", step: "seconds"})
    stored = [
        in_rings({"a": 1, "b": 3, "c": 4, "d": 5, "e": 6}, [1] * 5),
        in_rings({"a": 1, "b": 3}, [2, 2], machine="other"),
        in_rings({"a": 3, "b": 1}, [3, 3], step, ("gcn", "h"), "other"),
    ]
    first, _ = winners.blocks(site := gather(tmp_path, stored))
    ((name, fastest, _),) = next(b for b in first.blocks[1:] if "training" in b.headers[0]).rows
    assert not first.folded
    assert (name.text, name.aside, fastest.text) == ("GCN on h", "on other", "b")
    assert b"<th>GCN on h <small>on other</small></th>" in building.files_of(site)["index.html"]


def test_a_gpu_is_ranked_with_the_cpus_whose_allocator_was_set_alike(tmp_path):
    """Each has another NumPy, which spmm does not time."""

    def measured(machine, device, seconds, torch="2.11.0", method=""):
        def sides(id):
            return tuple(
                dataclasses.replace(side, reading=dataclasses.replace(side.reading, method=method))
                for side in paired(seconds, torch=torch, numpy=f"2.{seconds}")(id)
            )

        case = (TIME, tuple(map(repr, [device, "g", "a"])))
        return run_of({case: sides}, ROWS[0].id, machine=machine)

    stored = [
        measured("a", "cpu", 4, method=HEAP_KEPT),
        measured("b", "cpu", 2, method=HEAP_KEPT),
        measured("c", "cpu", 3),
        measured("d", "cpu", 3, torch="2.10.0", method=HEAP_KEPT),
        measured("e", "cuda", 1),
    ]
    site = site_of(tmp_path, {}, stored)
    ((_, *entries),) = machines._table(site, TIME, machines._columns(site), []).rows
    asides = ["4×", "2×", "other allocator settings", "other software", ""]
    assert [entry.aside for entry in entries] == asides and entries[-1].best


def test_a_wide_tie_names_those_that_are_not_in_it(tmp_path):
    times = {**dict.fromkeys("abcde", 1), "f": 3, "g": "crashed"}
    site = site_of_rivals(
        tmp_path, {(TIME, "g", backend): [value] for backend, value in times.items()}
    )
    assert winners.winner(site.snapshots("spmm")[0], TIME, [("g",)], {}).text == "any but f and g"


def test_a_backend_does_not_lose_for_not_having_been_run(tmp_path):
    series = {(TIME, "g", "a"): [1], (TIME, "g", "b"): [2], (TIME, "h", "b"): [2]}
    found = winners.winner(
        site_of_rivals(tmp_path, series).snapshots("spmm")[0], TIME, [("g",), ("h",)], {}
    )
    assert found.text == "a" and "1 of 2 graphs" in found.aside


@pytest.mark.parametrize(("rival", "doubted"), [(number(2), True), (paired(2), False)])
def test_a_ranking_of_paired_and_unpaired_times_is_doubted(tmp_path, rival, doubted):
    site = site_of(tmp_path, {(TIME, "g", "a"): [paired(1)], (TIME, "g", "b"): [rival]})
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
    write_pages(site, tmp_path)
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


def test_an_entry_for_one_device_keeps_the_rest_of_its_machines(tmp_path, browser):
    general = '[[machine]]\nname = "box"\nprice = 2\nwatts = 400\n'
    own = '[[machine]]\nname = "box"\ndevice = "cpu"\nwatts = 50\n'
    (tmp_path / "machines.toml").write_text(general + own)
    prices = costs.load(tmp_path)
    assert prices.cost_of("box", "cuda") == costs.Cost(2, 400)
    write_pages(site_of(tmp_path, {(TIME, "g", "a"): [0.01]}, prices=prices), tmp_path)
    with visit(browser, tmp_path.as_uri()) as page:
        page.goto((tmp_path / "machines.html").as_uri())
        assert "50 calls/s per unit of price; 2 calls/s per W" in page.inner_text("main")


@given(st.text("=+-@\t\r\n ,\"'a1", min_size=1, max_size=5))
def test_no_cell_of_a_spreadsheet_is_a_formula(name):
    definition = histories.Definition(name, "1", name, ["case"])
    one = Point({}, {name: point({name: number(1.0)}).tables["suite.track_it"]})
    history = histories.MachineHistory("box", "main", {"a": one})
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
        run = run_of({(name, (param,)): number(value, sdk=f"{MARKUP}{id}")}, id)
        run.setup["params"].update(machine)
        files.write_atomically(runs.path_of(run, results), runs.to_bytes(run))
    project.run("asv", "publish")

    def harmless():
        assert not page.locator("img[src=x], svg[onload], body i:has-text('own')").count()
        assert "ran" not in page.title()

    with served(project.path / "html") as base, visit(browser, base) as page:
        for path in ("data", "tables", "upgrade", "cases", "index"):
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
    runner = runs_of({(MEMORY, "g", "b"): [1e7] * 10 + [2e7]}, "runner")[-2:]
    page = front.build(site_of(tmp_path, {(MEMORY, "g", "a"): [1e7] * 5 + [1e9] * 5}, runner))
    assert page.newest.title == "torch 2.16.0 against torch 2.13.0"
    first, second = page.stories[0].regressions
    assert "with b rose 2× between torch 2.13.0" in first.headline and "on runner" in first.detail
    assert "with a rose 100×" in second.headline


def on_two_machines(folder, benchmark, values, other_values):
    """The box has measured every other release, and the runner 1.13.1 to 2.5.1."""
    box = runs_of({(benchmark, "g", "a"): values})
    runner = runs_of({(benchmark, "g", "a"): other_values}, "runner")
    return site_of(folder, {}, box[::2] + runner[3:7])


@pytest.mark.parametrize(
    ("benchmark", "other_values", "narrowed"),
    [
        (MEMORY, [1e7] * 5 + [1e9] * 6, True),
        (MEMORY, [1e9] * 5 + [1e7] * 6, False),  # the other way
        (MEMORY, [1e7] * 4 + [1e9] * 7, False),  # in other releases
    ],
)
def test_another_machine_narrows_a_step_down(tmp_path, benchmark, other_values, narrowed):
    site = on_two_machines(tmp_path, benchmark, [1e7] * 5 + [1e9] * 6, other_values)
    (one,) = findings.leading_findings(site, site.histories[0])
    assert one.headline.endswith("between torch 2.0.1 and 2.5.1")
    assert ("Also seen on" in one.detail) == narrowed
    assert ("runner: 100× between torch 2.0.1 and 2.2.1." in one.detail) == narrowed


def test_the_upgrade_view_finds_the_machine_that_has_a_release(tmp_path, browser):
    site = on_two_machines(tmp_path, MEMORY, [1e7] * 11, [1e7] * 6 + [1e9] * 5)
    write_pages(site, tmp_path)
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
        run_of(
            {(name, ("'cpu'", *params)): number(value) for name, params in suites.items()}, row.id
        )
        for row, value in zip(ROWS, (1e7, 1e8), strict=False)
    ]
    site = gather(tmp_path, stored)
    (one,) = findings.leading_findings(site, site.histories[0])
    assert "float16 matmul rose 10×" in one.headline and "1 more case" in one.detail
    assert len(site.stories) == 1


def test_wrong_results_of_one_suite_do_not_crowd_out_a_slowdown(tmp_path):
    series = {(TIME, "g", name): [1, "wrong result"] for name in "abc"}
    site = site_of(tmp_path, {**series, (TIME, "g", "d"): [1, 9]})
    found = front.build(site).stories[0].regressions
    assert [one.lead.is_wrong for one in found] == [True, False, True, True]


def test_a_wrong_result_that_was_fixed_comes_after_a_slowdown_that_stands(tmp_path):
    site = site_of(
        tmp_path, {(TIME, "g", "a"): [1, "wrong result", 1], (TIME, "g", "d"): [1, 9, 9]}
    )
    found = front.build(site).stories[0].regressions
    assert [one.lead.is_wrong for one in found] == [False, True]
