"""What the topic pages say of histories whose truth is known."""

import dataclasses
import random

import pytest
from support.browser import visit
from support.results import gap, number, paired, run_of
from support.sites import MEMORY, ROWS, TIME, define, gather, runs_of, site_of
from support.topics import PAGES, blocks_in, section, write_topics

from kernelwatch.errors import UserError
from kernelwatch.measure.record import HEAP_KEPT
from kernelwatch.project import costs
from kernelwatch.results import store
from kernelwatch.results.verdicts import Verdict
from kernelwatch.site.blocks import BarChart, CurveChart, Fold, HistoryChart, TableBlock
from kernelwatch.site.contests import Speed
from kernelwatch.site.pages import dtypes, launches, machines, spmm, winners
from kernelwatch.site.wrong_backends import wrong_backends
from kernelwatch.system import files

MARKUP = "<img src=x onerror=document.title=/ran/></script>"
UNDECIDED = (
    "On the CPU, a has the lowest time, but the timings are too close or too few to tell it from b"
)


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


def test_the_diamond_is_drawn_in_rows():
    nodes = "".join(f'"n{at}"[label="{at}\n{name}\n"];' for at, name in enumerate("abcd"))
    drawn = launches.drawing(nodes + '"n0" -> "n1"; "n0" -> "n2"; "n1" -> "n3"; "n2" -> "n3"')
    rows = {label: y for _, y, label in drawn.nodes}
    assert rows["a"] < rows["b"] == rows["c"] < rows["d"] and len(drawn.edges) == 4


def site_with(folder, parameters, stored):
    """`parameters` has the names after the device, by benchmark. Each is a time."""
    known = {
        name: {"version": "1", "unit": "seconds", "param_names": ["device", *found]}
        for name, found in parameters.items()
    }
    files.write_json(folder / "benchmarks.json", {**known, "version": 2})
    assert store.definitions(folder).keys() == parameters.keys()
    return gather(folder, stored)


def quoted(*values):
    return tuple(map(repr, values))


@pytest.mark.parametrize(
    ("times", "wrong", "told"),
    [
        ({"a": 1, "b": 2}, "", "On the CPU, a is the fastest, 2× faster than b"),
        ({"a": 1, "b": 1.02}, "", UNDECIDED),
        ({"a": 1, "b": 1.02, "c": 2}, "b", UNDECIDED),
        (
            {"a": 1, "b": 2, "c": 6},
            "a",
            "On the CPU, of the backends that are never wrong, b is the fastest, 3× faster than c",
        ),
        ({"a": 1, "b": "crashed"}, "", "On the CPU, only a has been timed"),
        ({"a": 1}, "a", "On the CPU, no backend that always gives the right result has been timed"),
    ],
)
def test_the_finding_on_speed_is_the_judges(tmp_path, times, wrong, told):
    series = {(TIME, "g", name): [time] for name, time in times.items()}
    series |= {(TIME, "h", name): ["wrong result"] for name in wrong}
    assert spmm.build(site_of_rivals(tmp_path, series)).finding == told


def test_the_finding_on_speed_is_from_the_graph_that_is_timed_most_precisely(tmp_path):
    series = {(TIME, "g", "a"): [1], (TIME, "g", "b"): [1.02], (TIME, "h", "a"): [1]}
    for name in "cd":
        series[TIME, "h", name] = [paired(9, scatter=1, draw=random.Random(1))]
    assert spmm.build(site_of_rivals(tmp_path, series)).finding == UNDECIDED


def test_a_quick_run_crowns_nothing_and_every_page_says_what_to_run(tmp_path, browser):
    quick = {
        (TIME, MARKUP, name): [number(t, one_sample=True)] for name, t in ((MARKUP, 1), ("b", 2))
    }
    site = site_of(tmp_path, quick)
    assert spmm.build(site).finding.endswith("but the backends were not timed side by side")
    assert not [
        bar for one in blocks_in(spmm.build(site), BarChart) for bar in one.bars if bar.best
    ]
    with visit(browser, pages := write_topics(site, tmp_path)) as page:
        for name in PAGES:
            page.goto(f"{pages}/{name}.html")
            assert page.locator("pre:visible").first.inner_text().startswith("asv run HEAD")
            assert not page.locator("img, a[href^='cases.html#']").count()
        page.goto(f"{pages}/spmm.html")
        assert MARKUP in page.inner_text("h1") and "fastest training" in page.inner_text("#best")


def test_a_history_without_results_has_pages_that_say_so(tmp_path):
    site = site_of(tmp_path, {})
    assert {module.build(site).sections[0].anchor for module in PAGES.values()} == {"measure"}


LAWS = {  # bytes, from nodes, edges and features
    "dense": lambda n, e, w: 4 * n * n + 8 * n * w,
    "gathering": lambda n, e, w: 16 * e * w + 8 * n * w,
    "indexing": lambda n, e, w: 50 * e + 12 * n * w,
    "lean": lambda n, e, w: 4 * e + 8 * n * w,
}


def test_how_memory_grows_is_read_off_the_measurements(tmp_path):
    sizes = [(2500, 40_000), (5000, 40_000), (10_000, 40_000), (5000, 160_000), (5000, 640_000)]
    series = {
        (MEMORY, f"uniform-n{nodes}-e{edges}-w64", name): [law(nodes, edges, 64)]
        for nodes, edges in sizes
        for name, law in LAWS.items()
    }
    opening = spmm.build(site_of(tmp_path, series)).sections[0]
    assert (
        opening.finding
        == "With dense, training memory grows with the square of the number of nodes"
    )
    assert opening.lead == (
        "At 10,000 nodes, it takes 405 MB on the CPU. Use indexing instead, which takes 9.68 MB."
    )
    others = opening.blocks[-1].text
    assert "With gathering, memory grows with edges × features" in others
    assert "With lean, only the output and the gradients take memory" in others
    assert "indexing" not in others
    by_nodes, by_edges = blocks_in(opening, CurveChart)
    assert [dot.x for dot in by_nodes.lines[0].dots] == [2500, 5000, 10_000]
    assert [line.name for line in by_edges.lines] == list(LAWS)


def test_the_backends_share_one_history_which_names_those_that_it_leaves_out(tmp_path):
    series = {(TIME, "g", name): [1, 1, 1] for name in "abc"}
    series[TIME, "g", "torch_csr"] = ["unsupported", 4, 1, "crashed"]
    history = section(spmm.build(site_of(tmp_path, series)), "history")
    chart, note = history.blocks
    assert [line.name for line in chart.lines] == ["torch.sparse.mm on CSR", "a", "b"]
    assert [(dot.x, dot.note) for dot in chart.lines[0].dots] == [
        (1, ""),
        (2, "4× faster"),
        (3, "crashed"),
    ]
    assert note.text.startswith("Not drawn: c.")


def test_out_of_memory_is_marked_and_named(tmp_path, browser):
    sizes = {"1k": 1e7, "2k": 4e7, "4k": "out of memory"}
    series = {(MEMORY, f"uniform-n{n}-e9k-w8", "a"): [value] for n, value in sizes.items()}
    with visit(browser, pages := write_topics(site_of(tmp_path, series), tmp_path)) as page:
        page.goto(f"{pages}/spmm.html")
        assert page.text_content(".gap-name") == "out of memory"
        page.focus(".plot svg")
        assert page.inner_text(".tip").split() == ["nodes:", "4,000", "a", "out", "of", "memory"]


def test_the_open_table_has_the_training_steps_of_another_machine(tmp_path):
    step = "training.Training.track_time"
    define(tmp_path, {TIME: "seconds", step: "seconds"})
    stored = [
        in_rings({"a": 1, "b": 3, "c": 4, "d": 5, "e": 6}, [1] * 5),
        in_rings({"a": 1, "b": 3}, [2, 2], machine="other"),
        in_rings({"a": 3, "b": 1}, [3, 3], step, ("gcn", "h"), "other"),
    ]
    _, training, folded = winners.blocks(site := gather(tmp_path, stored))
    ((name, fastest, _),) = training.rows
    assert (name.text, name.aside, fastest.text) == ("GCN on h", "on other", "b")
    assert isinstance(folded, Fold)
    write_topics(site, tmp_path)
    assert "<th>GCN on h <small>on other</small></th>" in (tmp_path / "spmm.html").read_text()


@pytest.mark.parametrize(("rival", "doubted"), [(number(2), True), (paired(2), False)])
def test_a_ranking_of_times_with_and_without_turns_is_doubted(tmp_path, rival, doubted):
    page = spmm.build(site_of(tmp_path, {(TIME, "g", "a"): [paired(1)], (TIME, "g", "b"): [rival]}))
    for anchor in ("speed", "best"):
        assert ("only some of these times were measured" in str(section(page, anchor))) == doubted


def test_a_backend_that_ran_alone_wins_nothing(tmp_path):
    site = site_of(tmp_path, {(TIME, "g", "a"): [1]})
    assert not winners.blocks(site) and not winners.advice(site)


@pytest.mark.parametrize(
    ("gain", "verdict", "words"),
    [
        (3, Verdict.FASTER, "3× faster"),
        (0.5, Verdict.SLOWER, "2× slower"),
        (1.01, Verdict.SAME, "no faster"),
        (3, Verdict.INCONCLUSIVE, "not clearly faster"),
        (1.5, Verdict.NOT_COMPARABLE, "not clearly faster"),
        (0.1, Verdict.NOT_COMPARABLE, "about 10× slower"),
    ],
)
def test_a_speed_claims_no_more_than_its_verdict(gain, verdict, words):
    assert Speed(gain, verdict).words == words


def test_a_cuda_graph_and_its_stream_share_a_chart_across_releases(tmp_path):
    stream, graph = (f"launches.{suite}.track_time" for suite in ("Stream", "Graph"))
    work = quoted("cuda", "chain-k100-n8")
    stored = [
        run_of({(stream, work): paired(9e-4), (graph, work): paired(seconds)}, row.id)
        for row, seconds in zip(ROWS, (1e-4, 1e-4, 3e-4), strict=False)
    ]
    page = launches.build(site_with(tmp_path, {stream: ["work"], graph: ["work"]}, stored))
    history = section(page, "history")
    (chart,) = blocks_in(history, HistoryChart)
    assert {line.name: len(line.dots) for line in chart.lines} == {"stream": 3, "CUDA graph": 3}
    assert [(mark.x, mark.note) for mark in chart.marks] == [(2, "CUDA graph: 3× slower")]
    assert "The CUDA graph became 3× slower between torch 1.9.0 and 1.11.0." in history.lead


def test_the_chart_of_launches_marks_the_gain_that_the_headline_gives(tmp_path):
    seconds_a_kernel = {"launches.Stream.track_time": 8e-6, "launches.Graph.track_time": 1e-6}
    results = {
        (benchmark, quoted("cuda", f"chain-k{kernels}-n8")): paired(kernels * seconds)
        for benchmark, seconds in seconds_a_kernel.items()
        for kernels in (5, 100)
    }
    parameters = {benchmark: ["work"] for benchmark in seconds_a_kernel}
    page = launches.build(site_with(tmp_path, parameters, [run_of(results, ROWS[0].id)]))
    (mark,) = blocks_in(page.sections[0], CurveChart)[0].marks
    assert mark.x == 100 and mark.note.endswith("8× faster") and mark.note in page.finding


def test_a_result_that_is_wrong_on_the_cpu_keeps_its_row_against_the_gpu(tmp_path):
    distance = "dtypes.Distance.track_time"
    wrong = gap(
        "wrong result", "the result is off by 0.073 overall and 0.073 at worst; the limit is 0.05"
    )
    results = {
        (distance, quoted(device, "1e8", 2, dtype, "vector_norm")): result
        for device, dtype, result in [
            ("cpu", "float64", paired(0.1)),
            ("cuda", "float64", paired(0.001)),
            ("cpu", "float16", wrong),
            ("cuda", "float16", paired(0.0003)),
        ]
    }
    names = {distance: ["size", "p", "dtype", "method"]}
    site = site_with(tmp_path, names, [run_of(results, ROWS[0].id)])
    compared = section(dtypes.build(site), "gpu-against-cpu")
    (_, (_, dtype, on_cpu, on_gpu, gain, _)) = compared.blocks[0].rows
    assert (dtype, on_cpu.text, on_gpu.text, gain) == ("float16", "wrong result", "300 µs", "")
    assert on_cpu.aside.endswith("7.3% off, where 5% is allowed")
    assert "100× as fast" in compared.finding and "1 of these 2 have no ratio" in compared.lead


def measured(machine, device, seconds, torch="2.11.0", method=""):
    """Each has another NumPy, which spmm does not time."""

    def sides(id):
        return tuple(
            dataclasses.replace(side, reading=dataclasses.replace(side.reading, method=method))
            for side in paired(seconds, torch=torch, numpy=f"2.{len(machine)}{ord(machine[0])}")(id)
        )

    return run_of({(TIME, quoted(device, "g", "a")): sides}, ROWS[0].id, machine=machine)


def test_a_gpu_is_ranked_with_the_cpus_whose_allocator_was_set_alike(tmp_path):
    stored = [
        measured("a", "cpu", 4, method=HEAP_KEPT),
        measured("b", "cpu", 2, method=HEAP_KEPT),
        measured("c", "cpu", 3),
        measured("d", "cpu", 3, torch="2.10.0", method=HEAP_KEPT),
        measured("e", "cuda", 1),
    ]
    page = machines.build(site_of(tmp_path, {}, stored))
    ((_, *entries),) = blocks_in(section(page, "all"), TableBlock)[0].rows
    asides = ["4×", "2×", "with other malloc settings", "with other software", "the fastest"]
    assert [entry.aside for entry in entries] == asides and entries[-1].best
    assert page.finding == "e is the fastest, 2× faster than b"


@pytest.mark.parametrize(
    ("slow", "told"),
    [
        ((1, 900), "fast is the fastest and the best for the watt; slow is the best for the money"),
        ((1, 10), "fast is the fastest; slow is the best for the money and for the watt"),
        ((57, None), "fast is the fastest; slow and fast tie for the best for the money"),
        ((None, None), "fast is the fastest, 2× faster than slow"),
    ],
)
def test_the_best_for_the_money_and_for_the_watt_are_named(tmp_path, slow, told):
    prices = costs.Costs(
        "USD/h", {("fast", None): costs.Cost(114, 700), ("slow", None): costs.Cost(*slow)}
    )
    stored = [measured("fast", "cuda", 1), measured("slow", "cpu", 2)]
    assert machines.build(site_of(tmp_path, {}, stored, prices)).finding == told


def test_an_entry_for_one_device_keeps_the_rest_of_its_machines(tmp_path, browser):
    general = '[[machine]]\nname = "box"\nprice = 2\nwatts = 400\n'
    own = '[[machine]]\nname = "box"\ndevice = "cpu"\nwatts = 50\n'
    (tmp_path / "machines.toml").write_text(general + own + '[[machine]]\nname = "gone"\nprice = 1')
    prices = costs.load(tmp_path)
    assert prices.cost_of("box", "cuda") == costs.Cost(2, 400)
    site = site_of(tmp_path, {(TIME, "g", "a"): [0.01]}, prices=prices)
    with visit(browser, pages := write_topics(site, tmp_path)) as page:
        page.goto(f"{pages}/machines.html")
        page.click("#all summary")
        assert "50 calls/s per unit of price; 2 calls/s per W" in page.inner_text("#all")
        assert "machines.toml names gone, which has no results." in page.inner_text("#hardware")
