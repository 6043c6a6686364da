import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.projects import ROOT
from support.results import BENCHMARK, checked, gap, number, paired, run_of

from kernelwatch.analysis import change_points
from kernelwatch.cli.main import main
from kernelwatch.results import store as storing

NUMPY = ROOT.parent / "shared/data/numpy-asv/results"


def rises(values):
    levels = change_points.levels(values, 1.05)
    return [new.first for old, new in itertools.pairwise(levels) if new.value > old.value]


def test_a_step_at_the_newest_point_is_found_and_noise_is_not():
    noise = np.random.default_rng(0).normal(1, 0.03, (600, 11))
    assert np.mean([rises(row * ([1] * 10 + [1.2])) == [10] for row in noise]) >= 0.95
    assert np.mean([bool(rises(row)) for row in noise]) <= 0.01
    for index, row in enumerate(noise):
        row[1 + index % 9] *= (0.8, 1.2, 1.5, 30)[index % 4]
    assert np.mean([bool(rises(row)) for row in noise]) <= 0.01


@given(
    st.lists(st.tuples(st.integers(3, 30), st.booleans()), min_size=1, max_size=5),
    st.floats(1e-9, 1e9),
)
def test_clear_steps_are_placed_exactly_at_any_scale(runs, scale):
    heights = np.cumprod([2 if up else 0.5 for _, up in runs])
    values = scale * np.repeat(heights, [length for length, _ in runs])
    values *= np.random.default_rng(len(values)).normal(1, 0.005, len(values))
    found = change_points.levels(values, 1.05)
    assert [level.value / scale for level in found] == pytest.approx(heights, rel=0.03)
    starts = np.cumsum([0] + [length for length, _ in runs[:-1]])
    assert [level.first for level in found[1:]] == list(starts[1:])


def commit(index):
    return f"{(index * 7919) % 251:02x}" * 20  # hashes that do not sort by date


def store(results, values, unit="seconds", machine="box", param="'cpu'", start=0, **provenance):
    results.mkdir(exist_ok=True)
    definition = {"unit": unit, "version": "1", "param_names": ["device"]}
    (results / "benchmarks.json").write_text(
        json.dumps({"suite.track_it": definition, "version": 2})
    )
    for index, value in enumerate(values, start):
        made = gap if isinstance(value, str) else paired if unit == "seconds" else number
        found = {param: made(value, **provenance)}
        storing.add(run_of(found, commit(index), machine=machine, date=index), results)


@pytest.fixture
def listed(tmp_path, capsys):
    def run(*arguments):
        assert main(["regressions", "--results", str(tmp_path), "--json", *arguments]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_steps_are_ranked_with_their_size_start_and_fix(tmp_path, listed):
    store(tmp_path, [1] * 5 + [3] * 5 + [1] * 5 + [1.5] * 5 + [1.5 * 1.3])
    found = [
        (r["kind"], round(r["ratio"], 2), r["before"], r["after"], r["fixed_in"]) for r in listed()
    ]
    assert found == [
        ("step", 1.5, commit(14), commit(15), None),
        ("newest", 1.3, commit(19), commit(20), None),
        ("step", 3, commit(4), commit(5), commit(10)),
    ]
    assert [row["after"] for row in listed("--threshold", "60")] == [commit(5)]


@pytest.mark.parametrize(
    ("values", "unit", "expected"),
    [
        ([1, 1, "out of memory"], "seconds", [("failure", 2)]),
        ([1, "crashed", "crashed", 1], "seconds", [("failure", 1)]),
        ([1, 1, "not installed"], "seconds", []),
        (["crashed", 1, 1], "seconds", []),
        ([1, 1.3], "seconds", [("newest", 1)]),
        ([1, 1.03, 1.01], "seconds", []),
        ([1e8, 1.3e8], "bytes", [("newest", 1)]),
        ([1e8, 9e8, 1e8], "bytes", [("step", 1)]),
        ([0, 0, 4096], "bytes", []),
        ([0, 0, 1e-16], "relative error", []),
        ([0, 0, 1e-3], "relative error", [("newest", 2)]),
        ([0] * 5 + [2] * 5, "count", [("step", 5)]),
    ],
)
def test_failures_floors_and_short_series(tmp_path, listed, values, unit, expected):
    store(tmp_path, values, unit)
    assert [(r["kind"], r["after"]) for r in listed()] == [(k, commit(i)) for k, i in expected]


def test_versions_are_never_joined_and_a_damaged_file_is_named(tmp_path, capsys):
    store(tmp_path, [9] * 6, start=6)
    for index in range(6):
        storing.add(run_of({"'cpu'": paired(1)}, commit(index), version="0"), tmp_path)
    (tmp_path / "box/bad.json").write_text('{"version": 2, "results": {}}')
    assert main(["regressions", "--results", str(tmp_path), "--json"]) == 0
    output = capsys.readouterr()
    assert json.loads(output.out) == [] and "bad.json cannot be read" in output.err


def test_the_best_on_this_device_and_on_any(tmp_path, listed):
    store(tmp_path, [4, 3.9, 4, 4, 4, 8], sdk="old", torch="2.0")
    store(tmp_path, [2, 2.01], machine="other", param="'cuda'", sdk="new", torch="2.1")
    (found,) = listed("-m", "box")
    marks = [found[key] for key in ("current", "best_here", "best_anywhere")]
    assert [
        (round(m["value"], 3), m["point"], m["torch"], m["device"], m["sdk"]) for m in marks
    ] == [
        (8, commit(5), "2.0", "box cpu", "old"),
        (3.9, commit(1), "2.0", "box cpu", "old"),
        (2, commit(0), "2.1", "other cuda", "new"),
    ]
    assert len(listed("--best")) == 2


def check(results, times):
    ids = {commit(at): time for at, time in times.items()}
    storing.add(checked(ids, (BENCHMARK, ("'cpu'",)), rounds=48), results)


def test_a_check_confirms_a_step_or_takes_it_back(tmp_path, listed):
    store(tmp_path, [1, 1, 2, 2, 4])
    assert [one["check"] for one in listed()] == ["unchecked"] * 2
    check(tmp_path, {1: 1, 2: 2})
    check(tmp_path, {3: 1, 4: 1})
    assert [(one["after"], one["check"]) for one in listed()] == [(commit(2), "confirmed")]


@pytest.mark.parametrize(
    ("values", "states"),
    [
        ([1, 2, 2], ["present"]),
        ([1, 2, 1.5], ["present"]),
        ([1, 2, 1.5, 1], ["fixed"]),
        ([1, 300, 1.2], ["present", "fixed"]),
        ([10, 6, 10], ["present"]),
        ([10, 6, 10, 6, 10], ["flips", "fixed"]),
        ([6, 10, 6, 10, 6, 10], ["present", "fixed", "fixed"]),
    ],
)
def test_whether_a_step_lasts_is_judged_against_the_last_good_point(
    tmp_path, listed, values, states
):
    store(tmp_path, values)
    assert sorted(one["state"] for one in listed()) == sorted(states)


def test_a_point_that_is_too_noisy_to_tell_does_not_hide_a_step(tmp_path, listed):
    store(tmp_path, [1])
    storing.add(run_of({"'cpu'": paired(1.4, rounds=1)}, commit(1), date=1), tmp_path)
    store(tmp_path, [2], start=2)
    assert [(one["before"], one["after"]) for one in listed()] == [(commit(0), commit(2))]


def test_from_and_to_give_the_regressions_between_two_points_as_they_stood(tmp_path, listed):
    store(tmp_path, [1, 2, 2, 6, 6, 1])
    found = listed("--from", commit(1)[:8], "--to", commit(4))
    assert [(one["after"], one["state"]) for one in found] == [(commit(3), "present")]
    for wrong in (["--from", "nowhere"], ["--from", commit(4), "--to", commit(1)]):
        assert main(["regressions", "--results", str(tmp_path), *wrong]) == 2


def test_one_cause_is_told_once_with_the_machines_that_saw_it(tmp_path, capsys):
    store(tmp_path, [1, 1, 2, 2])
    for at, value in ((0, 1), (3, 3)):
        store(tmp_path, [value], machine="other", start=at)
    assert main(["regressions", "--results", str(tmp_path)]) == 0
    text = capsys.readouterr().out
    assert "1 regression," in text and "rose 2× on the CPU between" in text
    assert "on box." in text and "Also seen on other: 3× between" in text


@pytest.mark.parametrize("arguments", [[], ["-m", "nowhere"], ["-b", "nothing"]])
def test_having_nothing_to_read_is_an_error(tmp_path, arguments):
    if arguments:
        store(tmp_path, [1, 1])
    assert main(["regressions", "--results", str(tmp_path), *arguments]) == 2


@pytest.mark.skipif(not NUMPY.exists(), reason="NumPy's published history is not beside the clone")
def test_numpys_history(capsys):
    assert main(["regressions", "--results", str(NUMPY), "--json"]) == 0
    output = capsys.readouterr()
    worst = next(row for row in json.loads(output.out) if row["ratio"])
    assert worst["benchmark"].endswith("time_mock_concatenate_many") and 13 < worst["ratio"] < 15
    assert worst["after"].startswith("09e04dcb") and "broken build" in output.err


def test_a_rise_that_was_nearly_undone_is_told_apart_from_what_remains(tmp_path, capsys):
    store(tmp_path, [1, 300, 1.2])
    assert main(["regressions", "--results", str(tmp_path)]) == 0
    assert "2 regressions, 1 not fixed" in capsys.readouterr().out
