"""`kernelwatch regressions --results` on folders as plain asv writes them."""

import json
import random

import pytest

from kernelwatch.cli.main import main


@pytest.fixture
def regressions(tmp_path, capsys):
    def run(series, *options, first_format=False):
        """`series` maps (environment, benchmark) to its values, with None where it was not run."""
        noise, results = random.Random(1), {}
        for (environment, name), values in series.items():
            for at, value in enumerate(values):
                if value is not None:
                    results.setdefault((environment, at), {})[name] = value * noise.uniform(
                        0.99, 1.01
                    )
        (tmp_path / "box").mkdir(exist_ok=True)
        for (environment, at), found in results.items():
            data = {
                "commit_hash": f"{at:02}".ljust(40, "a"),
                "env_name": environment,
                "date": 1e12 + at * 1e8,
            }
            data |= {"params": {"machine": "box"}, "python": "3", "requirements": {}}
            if first_format:
                tables = {
                    n: {"result": [v], "params": [["1"]]} if n.endswith("b") else v
                    for n, v in found.items()
                }
                data |= {"version": 1, "results": tables}
            else:
                rows = {name: [[value], []] for name, value in found.items()}
                data |= {"version": 2, "result_columns": ["result", "params"], "results": rows}
            (tmp_path / f"box/{at:02}-{environment}.json").write_text(json.dumps(data))
        before = {path: path.read_bytes() for path in tmp_path.rglob("*.json")}
        assert main(["regressions", "--results", str(tmp_path), *options]) == 0
        assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.json")}
        output = capsys.readouterr().out
        return json.loads(output) if options else output

    return run


def steps(found):
    return [
        (one["after"][:2], round(one["ratio"], 1), (one["fixed_in"] or "")[:2]) for one in found
    ]


def test_asvs_first_format(regressions):
    series = {("env", f"s.time_{name}"): [1] * 6 + [2] * 6 for name in "ab"}
    assert steps(regressions(series, "--json", first_format=True)) == [("06", 2.0, "")] * 2


def test_a_step_that_is_nearly_undone_is_fixed_and_its_rest_stands_alone(regressions):
    rest, large = steps(
        regressions({("env", "s.time_a"): [1] * 6 + [300] * 6 + [1.2] * 6}, "--json")
    )
    assert (rest, large[::2]) == (("12", 1.2, ""), ("06", "12"))


def test_a_step_that_is_half_undone_stands(regressions):
    (found,) = regressions({("env", "s.time_a"): [1] * 6 + [4] * 6 + [2] * 6}, "--json")
    assert found["fixed_in"] is None


@pytest.mark.parametrize("overshoot", [[5], [9, 4]])
def test_a_step_that_overshoots_begins_at_its_first_bad_point(regressions, overshoot):
    found = regressions({("env", "s.time_a"): [1] * 6 + overshoot + [2] * 7}, "--json")
    assert (found[0]["before"][:2], found[0]["after"][:2]) == ("05", "06")


def test_what_stands_comes_before_what_was_retired(regressions):
    series = {
        ("old", "s.time_gone"): [1, 1, 1, 50, 50, 50],
        ("new", "s.time_a"): [1] * 12 + [3] * 8,
    }
    found = regressions(series, "--json")
    assert [(one["benchmark"], one["retired"]) for one in found] == [
        ("s.time_a", False),
        ("s.time_gone", True),
    ]


def test_one_commit_is_told_once(regressions):
    series = {("env", f"s.time_{n}"): [1] * 6 + [2 + n] * 6 for n in range(10)}
    text = regressions(series | {("env", "s.time_other"): [1] * 3 + [1.5] * 9})
    assert (
        text.startswith("1. `s.time_9` became 11× slower")
        and "and 6 other operations" in text
        and "2 regressions, 2 not fixed" in text
    )


def test_a_series_that_flips_and_ends_where_it_began_has_no_regression(regressions):
    values = [level for level in (10, 6, 10, 6, 10) for _ in range(5)]
    assert regressions({("env", "s.time_a"): values}, "--json") == []


def states(regressions, stepped, others, *options):
    """Of the regressions of `stepped`, beside nine benchmarks with the times `others`."""
    series = {("env", f"s.time_{n}"): others for n in range(9)} | {("env", "s.time_a"): stepped}
    found = regressions(series, "--json", "-b", "time_a", *options)
    return sorted((one["after"][:2], one["state"]) for one in found)


FLAT, STEP = [1] * 12, [1] * 6 + [1.5] * 6


@pytest.mark.parametrize(
    ("stepped", "others", "state"),
    [
        ([*STEP, 0.9], [*FLAT, 0.6], "unclear"),
        ([*STEP, 1.0], [*FLAT, 0.9], "unclear"),
        ([*STEP, 1.2], [*FLAT, 0.8], "present"),
        ([*STEP, 0.75], [*STEP, 0.75], "unclear"),  # further than they had all risen
        ([*STEP, 1.0], [*STEP, 1.0], "fixed"),  # a revert of what had slowed them all
        ([*STEP, 1.0], [*FLAT, 1.0], "fixed"),
        ([*STEP, 0.9, 0.9], [*FLAT, 0.6, 0.6], "fixed"),  # a second point agrees
        ([*STEP, 0.9, 1.5], [*FLAT, 0.6, 1.0], "present"),
    ],
)
def test_a_newest_point_at_which_everything_fell_fixes_nothing(regressions, stepped, others, state):
    assert states(regressions, stepped, others) == [("06", state)]


def test_nor_does_it_leave_a_rest_or_make_a_series_flip(regressions):
    assert states(regressions, [1] * 6 + [4] * 6 + [1.2], [*FLAT, 0.3]) == [("06", "present")]
    twice = [level for level in (1, 2, 1, 2) for _ in range(5)]
    found = states(regressions, [*twice, 1], [1] * 20 + [0.5])
    assert found == [("05", "fixed"), ("15", "unclear")]


def test_the_newest_point_is_the_last_that_was_asked_for(regressions):
    found = states(regressions, [*STEP, 0.9, 1.5], [*FLAT, 0.6, 1], "--to", "12")
    assert found == [("06", "unclear")]
