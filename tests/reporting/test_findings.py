"""Ways round a regression, faults that are no step, and what a user's check is told of them."""

import dataclasses
import json

import pytest
from support.results import gap, paired, points_of, run_of

from kernelwatch.analysis import judge, series, steps
from kernelwatch.cli.main import main
from kernelwatch.measure.record import Reading
from kernelwatch.reporting import published, standing_faults, step_groups, summaries
from kernelwatch.results import axes
from kernelwatch.results.operators import OperatorChange, Usage
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.runs import StoredSide
from kernelwatch.results.verdicts import Comparison, Verdict

TIME = "message_passing.{}.track_time"
DROPOUT, MASK = "F.dropout(x, 0.5)", "x * (torch.rand_like(x) > 0.5) / 0.5"
NAMES = ["device", "call", "size"]


def case(call, suite="Dense", benchmark=TIME, device="cpu"):
    return benchmark.format(suite), (repr(device), repr(call), "'small'")


def profiled(seconds):
    def sides(id):
        baseline, own = paired(seconds)(id)
        profile = {"operators": {"aten::bernoulli_": [1, 1, 0]}, "others": 0, "outside": 0}
        return baseline, dataclasses.replace(own, reading=Reading(details={"profile": profile}))

    return sides


def history(*results, unit="seconds", together=True):
    """Of torch 2.0, 2.1, and so on."""
    runs = [run_of(one, f"torch-2.{at}", unit=unit, date=at) for at, one in enumerate(results)]
    for at, run in enumerate(runs if together else ()):
        rings = tuple(dataclasses.replace(ring, rival_group=(7, 2)) for ring in run.rings)
        runs[at] = dataclasses.replace(run, rings=rings)
    points = list(points_of(*runs).values())
    known = {name: {"param_names": NAMES} for point in points for name in point.tables}
    found = series.collect(
        points, lambda point: axes.Place(axes.RELEASES, point.header["date"], point.id), known
    )
    return points, found, step_groups.group_by_cause(steps.find(found, Thresholds()), found)


def dropout(slow=0.012, mask=0.005, **options):
    before = {case(DROPOUT): profiled(0.001), case(MASK): paired(mask)}
    after = {**before, case(DROPOUT): profiled(slow)}
    return history(before, after, after, before, **options)


def test_a_regression_names_the_equivalent_call_that_is_faster():
    points, _, told = dropout()
    (story,) = (one for one in told if one.steps[0].judged.verdict.is_worse)
    way = (
        "replace `F.dropout(x, p, training)` with `x * (torch.rand_like(x) > p) / (1 - p) if"
        ' training and p < 1 and x.device.type == "cpu" else F.dropout(x, p, training)`: that is'
        " 2.4× faster"
    )
    said = step_groups.sentences(story.steps[0], story, story.steps)
    assert f"On the CPU with torch 2.1, {way}." in said
    rows = list(judge.compare_points(*points[:2], Thresholds()))
    assert f"    On the CPU, {way}" in summaries.comparison_summary(rows, {}, "")


def advice_for(told, call):
    (story,) = (one for one in told if one.steps[0].series.params == case(call)[1])
    return step_groups.way_round(story.steps[0], story)


def test_advice_says_on_which_device_it_loses_and_when_it_has_stopped_helping():
    old, new = "vector[index]", "vector.index_select(0, index)"

    def release(old_time, new_time, new_on_gpu):
        on_cpu = {case(old, "Gather"): paired(old_time), case(new, "Gather"): paired(new_time)}
        on_gpu = {old: paired(1), new: paired(new_on_gpu)}
        return on_cpu | {case(k, "Gather", device="cuda"): v for k, v in on_gpu.items()}

    *_, told = history(release(1, 1, 3), release(2, 1, 2.9), release(2, 2, 2.9))
    assert advice_for(told, old).endswith(
        "that is 2× faster. Keep the original on the GPU, where the replacement is 3× slower with"
        " torch 2.0. With torch 2.2, the replacement shows no gain"
    )


def test_a_replacement_for_the_cpu_is_not_advised_on_a_gpu():
    slow, mask = (case(call, device="cuda") for call in (DROPOUT, MASK))
    *_, (story,) = history(*({slow: paired(time), mask: paired(1)} for time in (1, 9)))
    assert story.steps[0].way_round is None


@pytest.mark.parametrize("options", [{"together": False}, {"mask": 0.011}, {"mask": 0.02}])
def test_a_call_that_took_no_turns_with_it_or_is_hardly_faster_is_no_way_round(options):
    *_, told = dropout(**options)
    assert told and not any(step.way_round for story in told for step in story.steps)


def test_an_error_that_became_a_wrong_result_outranks_every_slowdown():
    narrow, wide = case("x.gather(0, int32_index)", "Int32"), case("x.gather(0, index)", "Gather")
    *_, (first, _) = history(
        {narrow: gap("unsupported"), wide: paired(1), case(DROPOUT): paired(0.001)},
        {narrow: gap("wrong result"), wide: paired(1), case(DROPOUT): paired(1)},
    )
    assert "began to give a wrong result between torch 2.0 and" in step_groups.headline(
        first.steps[0]
    )
    assert step_groups.way_round(first.steps[0], first) == (
        "On the CPU with torch 2.1, replace `x.gather(0, int32_index)` with"
        " `x.gather(0, int32_index.long())`: that gives the right result"
    )


def test_a_wrong_result_is_told_once_whether_or_not_a_step_led_to_it():
    once, after_a_crash, stepped, mended = map(case, "abcd")
    wrong = gap("wrong result", "it is off")
    _, found, told = history(
        {after_a_crash: gap("crashed"), stepped: paired(1), mended: wrong},
        {once: wrong, after_a_crash: wrong, stepped: wrong, mended: paired(1)},
    )
    assert list(
        standing_faults.faults_by_sentence(found, [s for story in told for s in story.steps])
    ) == [f"Wrong result of {call} at size small, in torch 2.1: it is off." for call in "ab"]


def test_a_repair_puts_the_old_error_before_the_arrow():
    outcomes = (gap("crashed", "no kernel"), paired(1), paired(1))
    *_, (story,) = history(*({case(DROPOUT): one} for one in outcomes))
    assert step_groups.sentences(story.steps[0], story, story.steps) == [
        "At size small: crashed in 2.0 (no kernel) → works in 2.1 (1 s).",
        "Still works in torch 2.2.",
    ]


def test_a_leak_that_every_release_has_is_a_finding():
    def held(count):
        reading = Reading(floor=5e4, calls=3, method="counted allocations")
        return lambda id: (StoredSide(id, reading, ((count,),)),)

    leaks, tidy = (case(call, benchmark="message_passing.{}.track_held_memory") for call in "ab")
    _, found, told = history(*[{leaks: held(3e6), tidy: held(900)}] * 3, unit="bytes")
    assert not told and list(standing_faults.faults_by_sentence(found, [])) == [
        "Memory leak in a at size small, from torch 2.0 to 2.2: it holds 1 MB more with each call."
    ]


@pytest.mark.parametrize(
    ("operator", "before", "after", "is_known"),
    [
        ("aten::bernoulli_", "1.13.1+cu117", "2.2+cpu", True),
        ("aten::bernoulli_", "2.0", "2.1", True),
        ("aten::bernoulli_", "2.1", "2.2", False),
        ("aten::bernoulli_", "2.0", "2.3", False),
        ("aten::bernoulli_", "2.0", "2.0", False),
        ("aten::bernoulli_", "", "2.1", False),
        ("aten::mm", "2.0", "2.1", False),
    ],
)
def test_a_check_is_told_what_the_history_knows_of_its_operator(
    tmp_path, monkeypatch, operator, before, after, is_known
):
    (path := tmp_path / "file").write_text(published.to_json(dropout()[2]))
    assert [entry["fixed_in"] for entry in json.loads(path.read_text())] == ["2.3"]
    monkeypatch.setattr(published.new_history, "shipped", lambda name: path)
    change = OperatorChange(operator, Usage(1, 1, 0), Usage(1, 2, 0))
    slower = Comparison("step", (), "1", "seconds", Verdict.SLOWER, 4, operators=(change,))
    text = published.matching(slower, before, after)
    assert ("Fixed in torch 2.3" in text and "2.4× faster" in text) == is_known
    assert ("2.0 and 2.1, on the CPU." in text) == is_known
    assert not published.matching(dataclasses.replace(slower, params=("'cuda'",)), before, after)


def test_a_wrong_result_is_not_said_to_be_present_where_the_case_no_longer_runs():
    outcomes = (paired(1), gap("wrong result"), gap("wrong result"), gap("crashed"))
    *_, (story,) = history(*({case(DROPOUT): one} for one in outcomes))
    state = step_groups.state(story.steps[0])
    assert state == "Still present in torch 2.2; it does not run in later releases"


def test_outside_a_history_regressions_lists_the_published_findings(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").write_text(published.to_json(dropout()[2]))
    monkeypatch.setattr(published.new_history, "shipped", lambda name: tmp_path / "file")
    monkeypatch.chdir(tmp_path)
    assert main(["regressions", "--from", "2.0", "--to", "2.2", "-b", "bernoulli"]) == 0
    assert "1. The time of F.dropout(x, 0.5) rose 12×" in capsys.readouterr().out


def test_a_summary_names_what_broke_and_how_much_noise_could_hide():
    crash, wrong = gap("crashed", "no jit"), gap("wrong result", "it is off")
    library = "message_passing.LibraryImport.track_time", ("'cpu'", "'dgl'")
    before = dict.fromkeys([case("a"), case("b"), library, case("c"), case("d")], paired(1))
    after = {**before, case("a"): crash, case("b"): crash, library: crash, case("c"): wrong}
    points, *_ = history(before | {case("e"): gap("unsupported")}, after | {case("e"): crash})
    rows = list(judge.compare_points(*points, Thresholds()))
    names = {TIME.format("Dense"): NAMES, library[0]: ["device", "library"]}
    assert summaries.comparison_summary(rows, names, "old → new")[:5] == [
        "old → new: 4 broken, 0 worse, 0 better, 1 same.",
        "No longer working:",
        "  wrong result: c (it is off)",
        "  crashed: import dgl, and 2 more operations (no jit)",
        "1 could not be compared: crashed on one side and unsupported on the other (1).",
    ]
    unchanged = [
        judge.Judgement(Verdict.SAME, None, None, 1, (1 / reach, reach))
        for reach in (1.01, 1.02, 1.6)
    ]
    assert summaries.noise_sentence(unchanged) == (
        "Where no change in time was found, noise could hide one of about 2%, and of 60% or more in"
        " the noisiest tenth of the cases."
    )
