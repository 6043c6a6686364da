import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.results import cells_of, number, paired, point

from kernelwatch.results import merging, points, references
from kernelwatch.results.pairings import Bridge

SIZES = st.floats(0.1, 10)


def settled(*cells):
    stored = [point({"it": cell}, id=f"{at:040}") for at, cell in enumerate(cells)]
    references.settle(stored)
    return [cells_of(one)["it"] for one in stored]


@given(
    st.lists(st.tuples(SIZES, SIZES, st.sampled_from("ab")), min_size=1, max_size=6), st.randoms()
)
def test_settling_keeps_each_ratio_and_ends_the_same_in_any_order(visits, random):
    bridge = {"a": (), "b": (Bridge("a@0", "a", 2.0),)}
    cells = [paired(ratio, own, name, bridges=bridge[name]) for ratio, own, name in visits]
    found = settled(*cells)
    assert [cell.pairing.ratio for cell in found] == [ratio for ratio, _, _ in visits]
    assert len({cell.basis for cell in found}) == 1
    in_a = [c.pairing.reference / (2 if c.pairing.fingerprint == "b" else 1) for c in found]
    assert in_a == pytest.approx([in_a[0]] * len(in_a))
    assert settled(*found) == found
    order = random.sample(range(len(cells)), len(cells))
    assert settled(*(cells[at] for at in order)) == [found[at] for at in order]


def test_a_reference_stays_until_three_visits_show_it_to_be_far_off():
    slow_day = [paired(1, 3.0), paired(1, 3.0, visit=1.0)]
    assert {cell.value for cell in settled(*slow_day)} == {3.0}
    assert {cell.value for cell in settled(*slow_day, paired(1, 3.0, visit=1.1))} == {1.1}
    assert {cell.value for cell in settled(*slow_day, paired(1, 3.0, visit=2.5))} == {3.0}


def test_a_busy_visit_sets_no_reference():
    cells = settled(paired(1, 0.08, busy=True), paired(1, 0.08, busy=True), paired(2, 5e-6))
    assert [cell.value for cell in cells] == [5e-6, 5e-6, 1e-5]


def test_a_nodes_times_take_the_stored_reference():
    stored, offered = [point({"it": paired(1, 2.0)})], [point({"it": paired(3, 1.0)}, id="b" * 40)]
    references.align(offered, stored)
    cell = cells_of(offered[0])["it"]
    assert (cell.value, cell.statistics["stats_ci_99_b"]) == (6, pytest.approx(6 * 1.03))


def test_a_paired_time_comes_back_from_its_file_and_damage_to_it_is_noticed():
    stored = point({"it": paired(1.5, 2.0, bridges=(Bridge("b@0", "b", 2.0),))})
    data = json.loads(json.dumps(points.encode(stored)))
    assert cells_of(points.decode(copy.deepcopy(data))) == cells_of(stored)
    del data["kernelwatch"]["notes"]["suite.track_it"][0]["details"]["paired"]["ratio"]
    with pytest.raises(points.UserError, match="not a result file"):
        points.decode(data)


def test_a_careless_time_replaces_no_careful_one_and_an_unpaired_one_is_kept():
    old, clean = number(7.0), paired(1, 2.0)
    merged = merging.merge(point({"it": old}), point({"it": clean})).point
    assert cells_of(merged) == {"it": clean}
    assert [list(table.cells.values()) for _, table in merged.superseded] == [[old]]
    for careless in (paired(9, 2.0, busy=True), number(9.0, one_sample=True)):
        assert cells_of(merging.merge(merged, point({"it": careless})).point) == {"it": clean}
