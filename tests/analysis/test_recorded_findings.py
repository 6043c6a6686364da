"""What is found in the results of a table's cases: changed answers, and ways round."""

import pytest
from support.findings import History, recorded
from support.results import paired

from kernelwatch.analysis import awkward_values, judge
from kernelwatch.measure.calls.behaviours import (
    INPUTS,
    Behaviours,
    Died,
    Raised,
    ResultPart,
    Returned,
    ValueSummary,
)
from kernelwatch.measure.metrics import AWKWARD_VALUES
from kernelwatch.measure.record import Reading
from kernelwatch.results.points import Cell
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.runs import StoredSide
from kernelwatch.results.verdicts import Verdict
from kernelwatch.workloads.recorded import forms


def result(nans=0, norm=10.0, projection=3.0, dtype="float32", shape=(8, 8)):
    values = None if norm is None else ValueSummary(nans, 0, 0, norm, projection)
    return Returned((ResultPart("result", dtype, shape, values),))


def judged(before, after, later_inputs=(5.0, 1.0)):
    cells = [
        Cell(0, Reading(0, details=Behaviours(inputs, {"nan": answer}).as_details()))
        for inputs, answer in (((5.0, 1.0), before), (later_inputs, after))
    ]
    benchmark = f"calls.AwkwardValues.{AWKWARD_VALUES.method_name}"
    return judge.compare(*cells, benchmark, AWKWARD_VALUES.unit, Thresholds())


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (result(), result(norm=10.01, projection=3.02)),
        (result(dtype="bfloat16"), result(norm=10.5, dtype="bfloat16")),
        (result(nans=1000), result(nans=980, norm=12.0)),
        (result(), result(norm=None)),
        (Raised("RuntimeError", "is empty"), Raised("RuntimeError", "has no elements")),
        (Died("SIGSEGV"), Died("SIGABRT")),
    ],
)
def test_rounding_wording_and_chance_are_no_change(before, after):
    assert judged(before, after).verdict is Verdict.SAME


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (result(nans=64), result(), "the result now has only finite values, where it had 64 NaN"),
        (result(shape=()), result(shape=(), projection=5.0), "the result is now 5, where it was 3"),
        (
            result(),
            result(dtype="float64"),
            "the result is now in float64, where it was in float32",
        ),
        (
            result(),
            result(norm=12.0),
            "the result now has other values: its norm went from 10 to 12",
        ),
        (
            result(),
            Raised("IndexError", "no"),
            "it now raises an IndexError (no), where it used to return a result",
        ),
        (
            Raised("ValueError", "no"),
            Died("SIGFPE"),
            "it now kills the process (SIGFPE), where it used to raise a ValueError (no)",
        ),
    ],
)
def test_a_changed_answer_says_what_it_was_and_is(before, after, words):
    found = judged(before, after)
    assert (found.verdict, found.reason) == (Verdict.SLOWER, f"given NaN in its input, {words}")


def test_every_awkward_input_is_compared():
    assert list(awkward_values.INPUT_WORDS) == list(INPUTS)


@pytest.mark.parametrize(
    ("norms", "today", "ending"),
    [
        ((10, 20, 10, 10), "Undone in torch 2.2.", "went from 10 to 20."),
        ((10, 20, 30, 30), "Still present in torch 2.3.", "again between torch 2.1 and 2.2."),
    ],
)
def test_a_changed_answer_is_told_once_if_it_is_undone_or_carried_further(norms, today, ending):
    def answers(norm):
        details = Behaviours((1.0, 1.0), {"ties": result(norm=norm)}).as_details()
        return lambda id: (StoredSide(id, Reading(details=details), ((0,),)),)

    row = recorded("F.hardswish(f32[8, 8])", "AwkwardValues", "awkward_values")
    (found,) = History(*({row: answers(norm)} for norm in norms), unit="refusals").findings
    assert found.headline.endswith("between torch 2.0 and 2.1")
    assert found.today == today and found.cause.endswith(ending)


def test_an_error_that_goes_is_a_change_for_the_better():
    assert judged(Raised("RuntimeError", "no"), result()).verdict is Verdict.FASTER


def test_answers_to_other_inputs_are_not_compared():
    assert judged(result(), result(nans=1), (5.0, 2.0)).verdict is Verdict.NOT_COMPARABLE


ATTENTION = f"F.scaled_dot_product_attention({', '.join(['bf16[2, 2, 4, 8, 8]'] * 3)})"
PRODUCT = 'torch.sparse.mm(f32[8, 8](layout="{}", entries=9), f32[8, 4]) with backward'


@pytest.mark.parametrize(
    ("row", "other", "code"),
    [
        (
            ATTENTION,
            forms.parse(ATTENTION).rewritten()[0].name,
            "(query.flatten(0, -4), key.flatten(0, -4), value.flatten(0, -4))",
        ),
        (
            PRODUCT.format("coo"),
            PRODUCT.format("csr"),
            "torch.sparse.mm(matrix.to_sparse_csr(), x)",
        ),
    ],
)
def test_an_equivalent_is_advised_only_where_it_was_faster(row, other, code):
    def replacement(seconds_of_the_other):
        before = {recorded(row): paired(1e-3), recorded(other): paired(seconds_of_the_other)}
        (finding,) = History(before, {**before, recorded(row): paired(3e-3)}).worse
        return finding.replacement

    assert code in replacement(1e-3).code
    assert replacement(4e-3) is None
