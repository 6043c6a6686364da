import json
import math

import pytest
from asv.results import Results
from hypothesis import given
from hypothesis import strategies as st
from support.projects import ROOT
from support.results import cells_of, gap, number, point

from kernelwatch.errors import UserError
from kernelwatch.measure.record import Outcome, Reading
from kernelwatch.results import merging, points, provenance_diff

values = st.just(0.0) | st.floats(1e-99, 1e9)
cells = st.one_of(
    st.builds(number, values, one_sample=st.booleans(), torch=st.sampled_from("ab")),
    st.builds(gap, st.sampled_from([o for o in Outcome if o is not Outcome.OK]), st.text()),
    st.just(points.Cell(8e6, Reading(12.0), {"stats_repeat": 3})),
)
tables = st.dictionaries(st.sampled_from("abcde"), cells, min_size=1)


@given(tables)
def test_a_point_survives_its_file(table):
    text = json.dumps(points.encode(point(table)))
    assert cells_of(points.decode(json.loads(text))) == table


def test_asv_reads_our_files_and_we_know_its_columns(tmp_path):
    ours = point({"a": number(2.0), "b": gap("not installed"), "c": gap("out of memory")})
    points.write(ours, tmp_path)
    loaded = Results.load(str(ours.path(tmp_path)))
    value, skipped, failed = loaded.get_result_value("suite.track_it", [["a", "b", "c"]])
    assert (value, math.isnan(skipped), failed) == (2.0, True, None)
    save = getattr(Results.save, "__wrapped__", Results.save)
    save(loaded, str(tmp_path / "again"))
    rewritten = json.loads(ours.path(tmp_path / "again").read_text())
    assert (rewritten["result_columns"], rewritten["version"]) == (
        points.COLUMNS,
        points.ASV_FORMAT,
    )


@given(tables, tables)
def test_a_merge_loses_no_case_and_repeating_it_changes_nothing(stored, offered):
    first = merging.merge(point(stored), point(offered))
    merged = cells_of(points.decode(points.encode(first.point)))
    assert merged.keys() == stored.keys() | offered.keys()
    assert all(merged[name] == stored[name] for name in stored.keys() - offered.keys())
    assert merging.merge(first.point, point(offered)).changed == 0


@pytest.mark.parametrize(
    ("old", "new", "replaced"),
    [
        (number(1.0), number(2.0), True),
        (number(1.0), number(2.0, one_sample=True), False),
        (number(1.0, one_sample=True), number(2.0), True),
        (number(1.0), gap("not installed"), False),
        (number(1.0), gap("out of memory"), False),
        (number(1.0), gap("wrong result"), True),
        (gap("wrong result"), gap("unsupported"), False),
        (gap("not installed"), number(1.0, one_sample=True), True),
    ],
)
def test_what_may_replace_a_result(old, new, replaced):
    merged = merging.merge(point({"a": old}), point({"a": new})).point
    assert cells_of(merged) == {"a": new if replaced else old}


def test_versions_are_never_joined_and_the_old_one_is_kept():
    old = point({"a": number(1.0), "b": number(2.0)})
    merged = merging.merge(old, point({"a": number(3.0)}, version="2")).point
    merged = points.decode(points.encode(merged))
    assert cells_of(merged) == {"a": number(3.0)}
    assert merged.superseded[0][1].cells == old.tables["suite.track_it"].cells


@pytest.mark.parametrize("text", ["", "[]", '{"version": 2}', '{"version": 3}'])
def test_a_damaged_file_is_named_and_not_overwritten(text, tmp_path):
    offer = point({"a": number(1.0)})
    offer.path(tmp_path).parent.mkdir()
    offer.path(tmp_path).write_text(text)
    with pytest.raises(UserError, match=r"aaaaaaaa-kernelwatch-py3\.json cannot be read"):
        merging.merge_with_stored(offer, tmp_path)


def test_only_what_should_have_stayed_is_a_confounder():
    before = point({"a": number(1.0, torch="1", threads="2", tunedops="x")})
    after = point({"a": number(1.0, torch="2", threads="4", tunedops="y")})
    assert provenance_diff.confounders(before, after, "releases") == [
        "threads 2 → 4",
        "tunedops x → y",
    ]
    assert provenance_diff.confounders(before, after, "main") == ["threads 2 → 4", "torch 1 → 2"]


def test_every_committed_result_opens_whole_and_says_where_it_came_from():
    stored = list(points.read_all(ROOT / "results"))
    assert stored and not [error for error in stored if isinstance(error, UserError)]
    for found in stored:
        raw = json.loads(found.path(ROOT / "results").read_text())
        assert json.dumps(points.encode(found), sort_keys=True) == json.dumps(raw, sort_keys=True)
        for _, _, cell in found.cells():
            assert {"torch", "threads", "blas"} <= cell.reading.provenance.keys()
            assert cell.value is not None or cell.reading.reason
