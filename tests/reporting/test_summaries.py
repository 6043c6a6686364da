"""The summary of `asv compare`."""

import dataclasses

import pytest
from support.findings import History, case, dropout
from support.results import gap, paired

from kernelwatch.analysis import judge
from kernelwatch.analysis.compatibility_table import CompatibilityTable
from kernelwatch.reporting.grouping import upgrades
from kernelwatch.reporting.printouts import summaries
from kernelwatch.results.trials import Pair, PairOutcome, PairTrial
from kernelwatch.results.verdicts import Verdict


def summary(rows):
    return summaries.comparison_summary(rows, {}, "old → new", CompatibilityTable([]))


def spmm(backend):
    return "spmm.Spmm.track_forward_time", ("'cpu'", "'uniform-n5k-e40k-w64'", repr(backend))


def test_it_words_a_change_as_the_history_does():
    history = dropout()
    _, heading, change, advice, *_ = summary(history.rows())
    statement = history.worse[0].headline.partition(" between")[0]
    assert (heading, change) == ("Slower:", f"  {statement} (1 ms → 12 ms).")
    assert advice.startswith("    On the CPU, replace `F.dropout(x, p, training)` with")


def test_it_names_what_broke_once_for_each_error():
    a, b, c, d, e = (case(f"{name}(x)") for name in "abcde")
    crash, wrong = gap("crashed", "no jit"), gap("wrong result", "it is off")
    before = dict.fromkeys([a, b, c, d], paired(1))
    history = History(
        before | {e: gap("unsupported")}, before | {a: crash, b: crash, c: wrong, e: crash}
    )
    assert summary(history.rows())[:8] == [
        "old → new: 2 changes for the worse.",
        "Wrong results and failures:",
        "  `c(x)` began to give a wrong result on the CPU.",
        "    It is off.",
        "  `a(x)` stopped working on the CPU.",
        "    The error is `no jit`.",
        "Measurements: 3 broken, 0 worse, 0 better, 1 same.",
        "1 could not be compared: crashed on one side and unsupported on the other (1).",
    ]


@pytest.mark.parametrize(
    ("outcomes", "sentence"),
    [
        ({}, "PyG cannot be imported with torch 2.9; torch 2.0 works"),
        (
            {"2.9": PairOutcome.NOT_IMPORTABLE, "2.8": PairOutcome.WORKS},
            "PyG 2.6 cannot be imported with torch 2.9; the newest torch that works is 2.8",
        ),
    ],
)
def test_the_newest_torch_that_works_is_named_only_if_it_was_tried(outcomes, sentence):
    history = History(
        {spmm("pyg"): paired(1, torch="2.0", torch_geometric="2.3")},
        {spmm("pyg"): gap("crashed", torch="2.9")},
    )
    trials = [
        PairTrial(Pair(torch, "torch-geometric", "2.6"), outcomes[torch]) for torch in outcomes
    ]
    answer = upgrades.answer(history.rows(), {}, CompatibilityTable(trials))
    assert [one.sentence for one in answer.worse] == [sentence] and not answer.quiet_libraries


def test_a_library_without_a_regression_is_stated_with_what_is_known_of_it():
    steady = {spmm("scipy"): paired(1), spmm("pyg"): gap("unsupported")}
    history = History(
        steady | {spmm("dgl"): paired(1, rounds=1), spmm("torch_csr"): paired(1)},
        steady | {spmm("dgl"): paired(1.1, rounds=1), spmm("torch_csr"): paired(2)},
    )
    assert (
        "Nothing was found to be worse on the CPU in DGL and SciPy. Too little is known of the time"
        " of DGL to tell. PyG could not be compared on the CPU."
    ) in summary(history.rows())


def test_a_noisy_library_is_stated_with_the_slowdown_that_it_could_hide():
    (row,) = History(*[{spmm("dgl"): paired(1)}] * 2).rows()
    judged = row.judged._replace(verdict=Verdict.INCONCLUSIVE, interval=(0.9, 1.2))
    lines = summary([dataclasses.replace(row, judged=judged)])
    assert lines[1].endswith("in DGL. A slowdown of about 20% in DGL could have been missed.")


def test_screened_times_are_not_counted_as_noisy():
    (row,) = History(*[{case("a(x)"): paired(1)}] * 2).rows()
    after = dataclasses.replace(row.judged.after, is_screened=True)
    judged = row.judged._replace(verdict=Verdict.INCONCLUSIVE, after=after, interval=(0.7, 1.4))
    text = " ".join(summary([dataclasses.replace(row, judged=judged)]))
    assert "1 timing could show only changes of 1.3× or more" in text
    assert "nois" not in text and "inconclusive" not in text


def test_hundreds_of_changes_fit_one_screen():
    calls = [case(f"f{number}(x)") for number in range(120)]
    after = {call: paired(2 + at if at % 2 else 0.5) for at, call in enumerate(calls)}
    lines = summary(History(dict.fromkeys(calls, paired(1)), after).rows())
    assert len(lines) <= 20 and lines[2].startswith("  `f119(x)` became 120× slower")
    assert any("the other 50 with + or !" in line for line in lines)


def test_it_says_how_much_noise_could_hide():
    unchanged = [
        judge.Judgement(Verdict.SAME, None, None, 1, (1 / reach, reach))
        for reach in (1.01, 1.02, 1.6)
    ]
    assert summaries.noise_sentence(unchanged) == (
        "Where no change in time was found, noise could hide one of about 2%, and of 60% or more in"
        " the noisiest tenth of the timings."
    )


def test_changes_that_need_two_lines_each_fit_one_screen_too():
    calls = [case(f"f{number}(x)") for number in range(30)]
    after = {call: gap("crashed", f"error {at}") for at, call in enumerate(calls)}
    lines = summary(History(dict.fromkeys(calls, paired(1)), after).rows())
    assert len(lines) == 20 and "the other 22 with + or !" in lines[-2]
