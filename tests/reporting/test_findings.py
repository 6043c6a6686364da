"""How a history's changes are grouped, ranked and told."""

import random
import re

import pytest
from support.findings import DROPOUT, MASK, History, case, dropout, profiled, recorded
from support.results import gap, paired

from kernelwatch.measure.calls.behaviours import Behaviours, Raised, ResultPart, Returned
from kernelwatch.measure.record import Reading
from kernelwatch.reporting.grouping import findings, upgrades
from kernelwatch.reporting.grouping.step_ranks import Tier
from kernelwatch.reporting.printouts import regression_list
from kernelwatch.reporting.sentences.changes import Kind
from kernelwatch.results.runs import StoredSide
from kernelwatch.results.trials import Pair, PairOutcome, PairTrial


def changed(factors, seconds=1e-3):
    """Of two releases, with the factor by which each of these rows is slower in the second."""
    before = {recorded(row): paired(seconds) for row in factors}
    return History(before, {recorded(row): paired(seconds * by) for row, by in factors.items()})


def operations(finding):
    return [one.operation for one in finding.affected]


def test_a_regression_is_told_with_its_size_cause_fate_and_way_round():
    (found,) = dropout().worse
    assert found.id == "dropout-slower-torch-2.1"
    assert found.headline == (
        "`F.dropout(x, 0.5)` became 12× slower on the CPU between torch 2.0 and 2.1"
    )
    assert found.sentences == [
        "Fixed in torch 2.3.",
        "On the CPU with torch 2.1, replace `F.dropout(x, p, training)` with `x *"
        ' (torch.rand_like(x) > p) / (1 - p) if training and p < 1 and x.device.type == "cpu" else'
        " F.dropout(x, p, training)`: that is 2.4× faster.",
        "Of the 11 ms added, all of it is in aten::bernoulli_, called as often as before.",
        "It went from 1 ms to 12 ms with size small, on box.",
    ]
    assert found.advice_without_code == "That is 2.4× faster on the CPU with torch 2.1."
    assert (found.kind, found.libraries, found.devices) == (Kind.SLOWER, ("torch",), ("cpu",))
    assert (found.before, found.after, found.fixed_in) == ("torch-2.0", "torch-2.1", "torch-2.3")


@pytest.mark.parametrize(
    ("query", "is_found"),
    [
        ("dropout slow", True),
        ("torch.nn.functional.dropout", True),
        ("nn.Dropout CPU 2.1", True),
        ("bernoulli", True),
        ("dropout wrong", False),
        ("dropout gpu", False),
    ],
)
def test_a_search_takes_a_readers_words(query, is_found):
    (found,) = dropout().worse
    assert found.matches(query) == is_found


def test_a_fate_that_is_in_doubt_has_the_newest_figure_if_that_says_anything():
    def today(last):
        times = (paired(1), paired(1.2), last)
        (found,) = History(*({case(DROPOUT): one} for one in times)).findings
        return found.today

    noisy = paired(1.1, scatter=0.2, draw=random.Random(0))
    assert re.fullmatch(
        r"In torch 2.2 it measured 1.\d\d× slower than in 2.0, which may be noise.", today(noisy)
    )
    assert today(paired(1.1, rounds=1)).startswith("Its time varies too much")


@pytest.mark.parametrize(
    ("slower", "other", "subject"),
    [
        ("f32[8, 8].pow(0.3)", "f32[8, 8].pow(2)", "`Tensor.pow` with an exponent of 0.3"),
        (
            f"F.scaled_dot_product_attention({', '.join(['f32[2, 2, 2, 8, 8]'] * 3)})",
            f"F.scaled_dot_product_attention({', '.join(['f32[2, 2, 8, 8]'] * 3)})",
            "`F.scaled_dot_product_attention` with 5-dimensional tensors",
        ),
        (
            'F.pad(f32[1, 8, 8], (2, 2), mode="reflect") with backward',
            "F.pad(f32[1, 8, 8], (2, 2)) with backward",
            "`F.pad` with `mode='reflect'` and its backward pass",
        ),
        (
            "f32[8, 8].sum(0)",
            "f32[8, 8].sum(1)",
            "`Tensor.sum` (for a float32 tensor of shape [8, 8], and the argument 0)",
        ),
    ],
)
def test_a_headline_says_what_sets_the_slow_form_apart(slower, other, subject):
    history = changed({slower: 3, other: 1})
    (in_a_comparison,) = upgrades.answer(history.rows(), {}).worse
    assert in_a_comparison.sentence == f"{subject} became 3× slower on the CPU"
    assert history.findings[0].headline.startswith(in_a_comparison.sentence)


# Ways round.


def test_advice_says_on_which_device_it_loses_and_when_it_has_stopped_helping():
    old, new = "vector[index]", "vector.index_select(0, index)"

    def release(old_time, new_time, new_on_gpu):
        on_cpu = {case(old, "Gather"): paired(old_time), case(new, "Gather"): paired(new_time)}
        on_gpu = {old: paired(1), new: paired(new_on_gpu)}
        return on_cpu | {case(k, "Gather", device="cuda"): v for k, v in on_gpu.items()}

    history = History(release(1, 1, 3), release(2, 1, 2.9), release(2, 2, 2.9))
    (found,) = (one for one in history.worse if one.title == f"`{old}`")
    assert found.advice.endswith(
        "that is 2× faster. Keep the original on the GPU, where the replacement is 3× slower with"
        " torch 2.0. With torch 2.2, the replacement shows no gain."
    )


def test_a_replacement_for_the_cpu_is_not_advised_on_a_gpu():
    slow, mask = (case(call, device="cuda") for call in (DROPOUT, MASK))
    (found,) = History(*({slow: paired(time), mask: paired(1)} for time in (1, 9))).findings
    assert "slower on the GPU" in found.headline and not found.advice


@pytest.mark.parametrize("options", [{"together": False}, {"mask": 0.011}, {"mask": 0.02}])
def test_a_call_that_took_no_turns_with_it_or_is_hardly_faster_is_no_way_round(options):
    (found,) = dropout(**options).worse
    assert found.replacement is None


# Failures.


def test_an_error_that_became_a_wrong_result_outranks_every_slowdown():
    short, long = case("x.gather(0, int32_index)", "Int32"), case("x.gather(0, index)", "Gather")
    built_on_it = case("SimpleConv()(narrow, int32_edge_index).backward(grad)", "Int32")
    refused, wrong = gap("unsupported"), gap("wrong result")
    first, _ = History(
        {built_on_it: refused, short: refused, long: paired(1), case(DROPOUT): paired(0.001)},
        {built_on_it: wrong, short: wrong, long: paired(1), case(DROPOUT): paired(1)},
    ).findings
    assert first.headline == (
        "`x.gather(0, int32_index)` began to give a wrong result on the CPU between torch 2.0 and"
        " 2.1, along with other calls with int32 indices"
    )
    assert first.advice == (
        "On the CPU with torch 2.1, replace `x.gather(0, int32_index)` with"
        " `x.gather(0, int32_index.long())`: that gives the right result."
    )
    assert first.matches("gather wrong")


def test_a_wrong_result_is_told_once_whether_or_not_a_step_led_to_it():
    once, after_a_crash, stepped, mended = (case(f"{name}(x)") for name in "abcd")
    wrong = gap("wrong result", "it is off")
    history = History(
        {after_a_crash: gap("crashed"), stepped: paired(1), mended: wrong},
        {once: wrong, after_a_crash: wrong, stepped: wrong, mended: paired(1)},
    )
    assert [one.headline for one in history.worse] == [
        "`c(x)` began to give a wrong result on the CPU between torch 2.0 and 2.1",
        "`a(x)` gives a wrong result on the CPU, in torch 2.1",
        "`b(x)` gives a wrong result on the CPU, in torch 2.1",
    ]


def test_a_repair_names_the_old_error():
    outcomes = (gap("crashed", "no `kernel`"), paired(1), paired(1))
    (found,) = History(*({case(DROPOUT): one} for one in outcomes)).findings
    assert found.sentences[:2] == [
        "Still works in torch 2.2.",
        "Before, the error was `` no `kernel` ``.",
    ]


def test_a_wrong_result_is_not_said_to_be_present_where_the_case_no_longer_runs():
    outcomes = (paired(1), gap("wrong result"), gap("wrong result"), gap("crashed"))
    (found,) = History(*({case(DROPOUT): one} for one in outcomes)).findings
    assert found.today == "Still present in torch 2.2; it does not run in later releases."


def test_a_leak_that_every_release_has_is_a_finding():
    def held(count):
        reading = Reading(floor=5e4, calls=3, method="counted allocations")
        return lambda id: (StoredSide(id, reading, ((count,),)),)

    leaks, tidy = (case(call, metric="held_memory") for call in ("a(x)", "b(x)"))
    (found,) = History(*[{leaks: held(3e6), tidy: held(900)}] * 3, unit="bytes").findings
    assert found.headline == "`a(x)` leaks memory on the CPU, from torch 2.0 to 2.2"
    assert found.cause == "It holds 1 MB more with each call."


def spmm(backend, metric="forward_time"):
    return f"spmm.Spmm.track_{metric}", ("'cpu'", "'uniform-n5k-e40k-w64'", repr(backend))


def broken_imports(**after):
    """PyG and torch-sparse work with torch 2.0. `after` is what the crashed processes imported."""
    before = {
        spmm("pyg"): paired(1, torch="2.0+cpu", torch_geometric="2.8.1"),
        spmm("torch_sparse_spmm"): paired(1, torch="2.0+cpu", torch_sparse="0.6.18", scipy="1.0"),
        case("global_max_pool(x, batch)"): paired(1, torch="2.0+cpu", torch_geometric="2.8.1"),
    }
    return before, dict.fromkeys(before, gap("crashed", "no jit", torch="2.1+cpu", **after))


def test_a_failed_import_is_told_once_by_its_cause():
    tried = PairTrial(Pair("2.1", "torch-geometric", "2.8.1"), PairOutcome.NOT_IMPORTABLE)
    (found,) = History(*broken_imports(), trials=[tried]).findings
    assert found.headline == (
        "PyG 2.8.1 and torch-sparse cannot be imported with torch 2.1; the newest torch that works"
        " is 2.0"
    )
    assert (found.cause, found.also) == ("The error is `no jit`.", "")
    assert found.libraries == ("PyG", "torch-sparse") and len(found.affected) == 3


def test_a_crash_after_the_import_is_no_failed_import():
    (found,) = History(*broken_imports(torch_geometric="2.8.1", torch_sparse="0.6.18")).findings
    assert found.kind is Kind.ERROR and "stopped working" in found.headline


def test_an_error_that_many_meet_comes_with_its_cure():
    load = "checkpoints.Checkpoint.track_time", ("'cpu'", repr('torch.load("whole_model.pt")'))
    refused = gap("crashed", "UnpicklingError: Weights only load failed.")
    (found,) = History({load: paired(1)}, {load: refused}).findings
    assert "weights_only=False" in found.advice


def test_a_functions_own_error_is_not_lost_in_that_of_an_import():
    data, model = (
        ("checkpoints.Checkpoint.track_time", ("'cpu'", repr(f'torch.load("{name}.pt")')))
        for name in ("pyg_data", "whole_model")
    )
    after = {data: gap("crashed", "no jit"), model: gap("crashed", "it is refused")}
    causes = {one.cause for one in History(dict.fromkeys(after, paired(1)), after).findings}
    assert causes == {"The error is `no jit`.", "The error is `it is refused`."}


def test_a_changed_answer_to_an_awkward_input_is_told_without_numbers():
    def answers(to_an_empty_tensor):
        details = Behaviours((1.0, 1.0), {"empty": to_an_empty_tensor}).as_details()
        return lambda id: (StoredSide(id, Reading(details=details), ((0,),)),)

    rows = ["F.softmax(f32[8, 8], dim=1)", "F.log_softmax(f32[8, 8], dim=1)"]
    cases = [recorded(row, "AwkwardValues", "awkward_values") for row in rows]
    returns = answers(Returned((ResultPart("result", "float32", (0, 8), None),)))
    raises = answers(Raised("IndexError", "it is empty"))
    releases = (dict.fromkeys(cases, one) for one in (returns, raises, returns))
    worse, better = History(*releases, unit="refusals").findings
    assert worse.headline == (
        "`F.log_softmax` changed how it handles an empty tensor on the CPU between torch 2.0 and"
        " 2.1, along with other softmax functions"
    )
    assert worse.sentences == [
        "Undone in torch 2.2.",
        "Given an empty tensor, it now raises an IndexError (it is empty), where it used to return"
        " a result.",
        "Seen with a float32 tensor of shape [8, 8], and dim=1, on box.",
        "Also affected: `F.softmax`.",
    ]
    assert (worse.kind, better.kind) == (Kind.CHANGED, Kind.ACCEPTED)
    assert "began to accept an empty tensor" in better.headline


# Grouping.


def test_a_functions_forms_and_a_family_are_each_told_once():
    products, gather, adam, in_float32 = changed(
        {
            "torch.mm(bf16[64, 64], bf16[64, 64])": 9,
            "torch.bmm(bf16[2, 64, 64], bf16[2, 64, 64])": 8,
            "F.linear(bf16[64, 64], bf16[64, 64]) with backward": 7,
            "f32[64, 8].gather(0, i64[64, 8](below=64))": 6,
            "torch.gather(f32[64, 8], 0, i64[64, 8](below=64)) with backward": 5,
            "torch.optim.Adam([f32[8, 8]]).step()": 4,
            "torch.mv(f32[64, 64], f32[64])": 3,
        }
    ).findings
    assert products.headline == (
        "`torch.mm` in bfloat16 became 9× slower on the CPU between torch 2.0 and 2.1, along with"
        " other matrix products in bfloat16"
    )
    assert products.matches("torch.nn.functional.linear bf16") and len(products.affected) == 3
    assert operations(gather) == ["`Tensor.gather`", "`torch.gather` with its backward pass"]
    assert (adam.id, operations(in_float32)) == ("adam-slower-torch-2.1", ["`torch.mv`"])


def test_profiles_join_what_is_built_on_a_function_and_part_what_only_shares_its_name():
    operators = {
        case("x.index_add_(0, index, src)"): "aten::index_add_",
        case("global_add_pool(x, batch)"): "aten::index_add_",
        case("x[index]"): "aten::index",
        case("x[1:]"): "aten::slice",
    }
    history = History(
        *({key: profiled(time, operators[key]) for key in operators} for time in (1, 2))
    )
    assert sorted(len(one.affected) for one in history.findings) == [1, 1, 2]


@pytest.mark.parametrize(
    ("suite", "call", "cause"),
    [
        ("NumPy", "features[rows]", ""),
        ("Torch", "tensor[array]", "Of the 1 ms added, all of it is outside torch's operators."),
    ],
)
def test_only_a_case_of_torch_is_said_to_change_outside_its_operators(suite, call, cause):
    key = (f"graph_preparation.{suite}.track_time", ("'cpu'", repr(call)))
    history = History(*({key: profiled(time, operator=None)} for time in (1e-3, 2e-3)))
    assert [one.cause for one in history.findings] == [cause]


def test_preparing_a_matrix_is_not_told_as_its_product():
    cases = (spmm("torch_csr"), spmm("torch_csr", "prepare_time"))
    product, preparation = History(
        *(dict.fromkeys(cases, paired(time)) for time in (1, 2))
    ).findings
    assert product.headline.startswith("The forward pass of torch.sparse.mm on CSR became 2× ")
    assert preparation.headline.startswith("Preparing the matrix for torch.sparse.mm on CSR became")
    assert product.id != preparation.id


@pytest.mark.parametrize(("alone", "causes"), [(3, 1), (1.2, 2)])
def test_a_librarys_change_is_not_told_again_for_the_torch_that_came_with_it(alone, causes):
    def release(seconds, torch, pyg):
        return {spmm("pyg"): paired(seconds, torch=torch, torch_geometric=pyg)}

    history = History(
        release(1, "2.0", "2.3"),
        release(3, "2.1", "2.5"),
        release(1, "2.9", "2.3"),
        release(alone, "2.9", "2.4"),
        names=["torch-2.0", "torch-2.1", "torch-geometric-2.3", "torch-geometric-2.4"],
    )
    assert len(history.findings) == causes
    assert history.findings[-1].headline.endswith("between PyG 2.3 and 2.4")


# Ranking.


def test_everyday_calls_come_before_rare_forms_and_microseconds():
    tiny = [recorded(row) for row in ("f32[8].unsqueeze(0)", "f32[8].detach()", "f32[8].view(8)")]
    everyday, rare = recorded("F.gelu(f32[64, 64])"), recorded("f64[64, 64].cumsum(0)")
    before = {**dict.fromkeys(tiny, paired(1e-6)), everyday: paired(1e-3), rare: paired(1e-3)}
    after = {**dict.fromkeys(tiny, paired(2.8e-6)), everyday: paired(1.8e-3), rare: paired(2.2e-3)}
    first, second, overhead = History(before, after).findings
    assert (first.title, second.title) == ("`F.gelu`", "`Tensor.cumsum` in float64")
    assert first.tier <= Tier.LARGE < overhead.tier
    assert overhead.headline.endswith("along with other small calls") and len(overhead.steps) == 3


def test_what_most_trainings_call_comes_before_a_larger_change_of_an_uncommon_function():
    factors = {"f32[8, 8].sinh()": 18, "F.gelu(f32[8, 8])": 3, "F.linear(f32[8, 8], f32[8, 8])": 2}
    titles = [one.title for one in changed(factors).findings]
    assert titles == ["`F.linear`", "`F.gelu`", "`Tensor.sinh`"]


def test_wrong_results_in_one_dtype_take_one_place_on_the_screen():
    wrong = [recorded(f"f16[8, 8].{name}()") for name in ("sinh", "cumsum", "t", "erf", "neg")]
    slower = [case(f"f{number}(x)") for number in range(10)]
    before = dict.fromkeys([*wrong, *slower, case("load(x)")], paired(1))
    after = dict.fromkeys(wrong, gap("wrong result")) | dict.fromkeys(slower, paired(2))
    history = History(before, after | {case("load(x)"): gap("crashed")})
    lines = regression_list.overview(history.worse)
    assert lines[1].startswith("- `load(x)` stopped working")
    assert len([line for line in lines if "in float16" in line]) == 1


def test_each_step_is_told_once_and_under_the_same_id_in_any_order():
    draw = random.Random(0)
    rows = [
        f"{dtype}[8, 8].{name}(){ending}"
        for name in ("sin", "cos", "sum", "exp", "t")
        for dtype in ("f32", "bf16")
        for ending in ("", " with backward")
    ]
    history = History(
        *({recorded(row): paired(draw.choice([1, 2, 5])) for row in rows} for _ in range(4))
    )
    told = [step for one in history.findings for step in one.steps]
    assert len(told) == len(history.steps) and set(told) == set(history.steps)
    ids = {one.id: one.headline for one in history.findings}
    assert len(ids) == len(history.findings)
    shuffled = draw.sample(history.steps, len(history.steps))
    again = findings.find_all(history.series, shuffled, compatibility=history.table)
    assert {one.id: one.headline for one in again} == ids


def test_many_wrong_results_leave_room_for_the_worst_slowdown_on_one_screen():
    wrong = [case(f"f{number}(x)") for number in range(40)]
    before = dict.fromkeys([*wrong, case(DROPOUT)], paired(1))
    after = {**dict.fromkeys(wrong, gap("wrong result")), case(DROPOUT): paired(9)}
    lines = regression_list.overview(History(before, after).worse)
    assert len(lines) < 30 and "`F.dropout(x, 0.5)` became 9× slower" in "".join(lines)
