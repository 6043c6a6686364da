import dataclasses
import re

import pytest
from support import results

from kernelwatch.analysis import history
from kernelwatch.errors import UserError
from scripts import speed_page

STEPS = speed_page.TOPICS["steps"]
EMPTY = "Before.\n<!-- steps on cpu -->\n<!-- end -->\nAfter.\n"


def run_of(times, id="a" * 40, marks=None, rounds=6, date=0):
    """Ways of one model, which took turns with each other unless `marks` part them."""
    found = {}
    for way, seconds in times.items():
        params = ("'cpu'", "'RGCN'", repr(way))
        found[STEPS.time, params] = results.paired(
            seconds, baseline=seconds, rounds=rounds, torch="2.13.0", tunedops="7ree"
        )
        found[STEPS.memory, params] = results.number(seconds * 1e10)
    run = results.run_of(found, id, date=date)
    rings = []
    for ring in run.rings:
        if ring.benchmark == STEPS.time:
            mark = (marks or {}).get(ring.params[-1].strip("'"), 1)
            rings.append(dataclasses.replace(ring, unit="seconds", rival_group=(mark, len(times))))
        else:
            rings.append(dataclasses.replace(ring, unit="bytes"))
    return dataclasses.replace(run, rings=tuple(rings))


def page_of(*runs, page=EMPTY, show="a"):
    return speed_page.rewritten(page, history.points_of(runs, {}), show)


def test_the_page_agrees_with_the_stored_runs():
    page = speed_page.PAGE.read_text()
    points = history.all_points(speed_page.ROOT / "results")
    assert "×**" in page
    assert speed_page.rewritten(page, points) == page, "Run scripts/speed_page.py."


def test_a_row_sets_tunedops_against_the_fastest_rival():
    page = page_of(run_of({"PyG": 0.09, "PyG-compiled": 0.06, "tunedops": 0.02}))
    (row,) = re.findall(r"\| RGCN \| (.*) \|", page)
    ours, rival, ratio, peaks, others = row.split(" | ")
    assert (ours, rival) == ("20 ms, `accelerate`", "PyG compiled")
    assert (peaks, others) == ("200 / 600", "PyG eager")
    low, high = map(float, re.fullmatch(r"\*\*3×\*\* \((.*) to (.*)\)", ratio).groups())
    assert 2.8 < low < 3 < high < 3.2
    assert page.startswith("Before.\n") and page.endswith("\nAfter.\n") and "torch 2.13.0" in page


def test_a_table_says_what_it_shows():
    ways = {"tunedops": 0.02, "tunedops-compiled": 0.06, "tunedops-captured": 0.09}
    page = page_of(run_of({"PyG": 0.09, "PyG-compiled": 0.06, **ways}))
    assert (
        "tunedops is 3× faster in 1 row. tunedops is 1.5× slower in 1 row."
        " It is too close to call in 1 row.\n"
    ) in page


def test_a_run_of_two_rounds_against_eager_pyg_alone_says_so():
    page = page_of(run_of({"PyG": 0.08, "tunedops": 0.02}, rounds=2))
    assert "only PyG eager was measured" in page and "only one or two rounds" in page
    assert "fastest" not in page and "other rivals" not in page
    assert re.search(
        r"\| RGCN \| 20 ms, `accelerate` \| PyG eager \| \*\*4×.* \| 200 / 800 \|\n", page
    )


def test_the_caption_dates_tunedops_by_its_first_commit():
    day, times = 86_400_000, {"PyG": 0.08, "tunedops": 0.02}
    page = page_of(run_of(times, "b" * 40, date=day), run_of(times, date=3 * day))
    assert "tunedops as of 1970-01-02" in page


@pytest.mark.parametrize("slower", [{}, {"PyG-CSR": 0.2}])
def test_there_is_no_row_if_the_fastest_rival_shared_no_turns(slower):
    page = page_of(run_of({"PyG": 0.09, "tunedops": 0.02, **slower}, marks={"PyG": 2}))
    assert "so they have no row:\n\n- RGCN\n" in page and "×" not in page


def test_a_slower_rival_need_not_have_shared_turns():
    run = run_of({"PyG": 0.09, "PyG-CSR": 0.04, "tunedops": 0.02}, marks={"PyG": 2})
    assert "| PyG on CSR | **2×**" in page_of(run)


def test_a_table_keeps_its_commit_until_it_is_moved():
    older = run_of({"PyG": 0.08, "tunedops": 0.02})
    newer = run_of({"PyG": 0.08, "tunedops": 0.01}, "b" * 40, {"PyG": 2, "tunedops": 2})
    page = page_of(older)
    assert page_of(older, newer, page=page, show=None) == page
    assert "**8×**" in page_of(older, newer, page=page, show="b")
    assert page_of(older, page=page.replace("**4×**", "**5×**"), show=None) == page


def test_a_commit_that_was_not_measured_is_refused():
    run = run_of({"PyG": 0.08, "tunedops": 0.02})
    with pytest.raises(UserError, match="No stored run has measured c"):
        page_of(run, show="c")
    with pytest.raises(UserError, match="which no stored run has measured"):
        page_of(page=page_of(run), show=None)
