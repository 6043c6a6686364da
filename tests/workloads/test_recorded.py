"""The cases of a table of calls: that right results pass, that wrong ones do not, and scripts."""

import os
import signal

import pytest
import torch
import torch.nn.functional as F
from support.projects import ROOT

from kernelwatch.errors import UserError
from kernelwatch.measure.calls import notation
from kernelwatch.measure.calls.behaviours import Died, Raised
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.project import user_files
from kernelwatch.reporting import reproducers
from kernelwatch.workloads.checked_calls import Uncheckable
from kernelwatch.workloads.recorded import awkward, forms, programs, table
from kernelwatch.workloads.recorded.case import TableCase

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROWS = table.read(ROOT / table.FILE_NAME)
NAMES = forms.case_names(ROWS)


def error_of(row, device="cpu"):
    return TableCase(device, row).kernel().error_in(None)


def failures(device):
    found = {}
    for name in NAMES:
        try:
            error_of(name, device)
        except NoNumber as failure:
            found[name] = failure
    return found


def test_every_case_of_the_table_runs_and_is_right():
    assert failures("cpu") == {}


@pytest.mark.gpu
def test_every_case_of_the_table_is_right_or_unsupported_on_a_gpu():
    found = failures("cuda")
    assert {failure.outcome for failure in found.values()} <= {Outcome.UNSUPPORTED}
    assert len(found) < 20


def test_each_case_is_code_for_a_gpu_too():
    for name in NAMES:
        code = programs.program(name, "cuda")
        compile(code, name, "exec")
        assert "'cuda'" in code and "'cuda'" not in code.partition("def make_reference")[2]


def test_the_table_is_wide_and_spells_each_row_as_its_name():
    lines = (ROOT / table.FILE_NAME).read_text().splitlines()
    written = [line for line in lines if line and not line.startswith("#")]
    assert written == list(dict.fromkeys(map(notation.row_text, ROWS)))
    assert len({row.bare_name for row in ROWS}) >= 300
    layouts = {getattr(one, "layout", None) for row in ROWS for one in row.tensors()}
    assert layouts == {None, "coo", "csr", "csc", "bsr", "bsc"}


def test_a_bad_table_names_its_line(tmp_path):
    (tmp_path / table.FILE_NAME).write_text("# mine\nf32[4].exp()  # fine\nf32[4].exp(x)\n")
    with pytest.raises(UserError, match=r"calls\.txt: line 3: an argument"):
        user_files.environment(tmp_path)


def in_float32_only(spoil):
    return lambda real, x, *rest, **options: (
        spoil(real(x, *rest, **options)) if x.dtype == torch.float32 else real(x, *rest, **options)
    )


def one_element_off(out):
    out.view(-1)[7] += 1
    return out


@pytest.mark.parametrize(
    ("row", "owner", "name", "fault"),
    [
        ("F.elu(f32[512, 64])", F, "elu", in_float32_only(one_element_off)),
        ("F.elu(f32[64]) with backward", F, "elu", in_float32_only(lambda y: 2 * y - y.detach())),
        ("F.elu(f32[64])", F, "elu", in_float32_only(lambda out: out[1:])),
        ("F.elu(f32[64])", F, "elu", in_float32_only(lambda out: out / 0 * 0)),
        ("F.dropout(f32[4096], p=0.5)", F, "dropout", in_float32_only(lambda out: out / 2)),
        ("torch.argmax(f32[64, 8], 1)", torch, "argmax", in_float32_only(lambda at: at.roll(1))),
        # These are wrong in float64 too.
        ("F.softmax(f32[8, 8], dim=1)", F, "softmax", lambda real, x, dim: real(x, dim=0)),
        (
            "torch.gather(f32[8, 8], 0, i32[8, 8](below=8))",
            *(torch, "gather", lambda real, x, dim, index: real(x, dim, index.long().flip(0))),
        ),
    ],
)
def test_a_planted_fault_is_a_wrong_result(monkeypatch, row, owner, name, fault):
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **options: fault(real, *given, **options))
    with pytest.raises(NoNumber) as failure:
        error_of(row)
    assert failure.value.outcome is Outcome.WRONG


def test_an_optimizer_is_checked_by_its_update(monkeypatch):
    real = torch.optim.SGD.__init__

    def with_another_rate(optimizer, parameters, lr):
        real(optimizer, parameters, lr=1.1 * lr if parameters[0].dtype == torch.float32 else lr)

    monkeypatch.setattr(torch.optim.SGD, "__init__", with_another_rate)
    with pytest.raises(NoNumber, match="10% off"):
        error_of("torch.optim.SGD([f32[64]], lr=0.001).step()")


def test_any_of_equal_elements_may_be_chosen(monkeypatch):
    real = torch.max

    def choosing_the_last(x, dim):
        if x.dtype == torch.float64:
            return real(x, dim)
        values, indices = real(x.flip(dim), dim)
        return values, x.size(dim) - 1 - indices

    monkeypatch.setattr(torch, "max", choosing_the_last)
    assert error_of("torch.max(bf16[64, 512](between=(1, 2)), 1) with backward").relative < 0.01


@pytest.mark.parametrize(
    "row", ["torch.empty_like(f32[8])", "f32[8].scatter(0, i64[64](below=8), f32[64])"]
)
def test_an_undetermined_result_is_not_checked(row):
    with pytest.raises(Uncheckable):
        error_of(row)


@pytest.mark.parametrize(
    "row",
    [
        "F.of_a_later_release(f32[4])",
        "F.relu(f32[4], of_a_later_release=True)",
        'f32[4, 4](layout="csc", entries=4).cumsum(0)',
    ],
)
def test_what_a_release_lacks_is_unsupported(row):
    with pytest.raises(NoNumber) as failure:
        error_of(row)
    assert failure.value.outcome is Outcome.UNSUPPORTED


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_awkward_values_may_be_refused_or_kill_and_chance_is_left_out():
    def make_call(x):
        def call():
            if x.isnan().any():
                os.kill(os.getpid(), signal.SIGKILL)
            if x.isposinf().any():
                return torch.rand(5)
            if x.isneginf().any():
                return torch.empty(5000)
            return x.max()

        return call

    found = awkward.behaviours(lambda: ([torch.linspace(0, 2.4, 200).view(25, 8)], make_call))
    answers = found.by_input
    assert answers["nan"] == Died("SIGKILL")
    assert isinstance(answers["empty"], Raised)
    assert answers["ties"].parts[0].values.projection == 2
    assert [answers[kind].parts[0].values for kind in ("inf", "masked")] == [None, None]
    assert type(found).from_details(found.as_details()) == found


@pytest.mark.parametrize(
    ("benchmark", "row", "printed"),
    [
        ("Call.track_time", "f32[64, 8].index_add_(0, i64[9](below=64), f32[9, 8])", "ms a call"),
        ("Call.track_relative_error", "F.softmax(bf16[8, 8], dim=1) with backward", "against"),
        ("Call.track_relative_error", "F.silu(f32[8]) written as x * torch.sigmoid(x)", "against"),
        ("AwkwardValues.track_awkward_values", "f32[8, 8].max()", "nans=1"),
    ],
)
def test_a_case_is_a_script_without_kernelwatch(tmp_path, capsys, benchmark, row, printed):
    script = reproducers.script(f"calls.{benchmark}", ("'cpu'", repr(row)), [], tmp_path)
    assert "import kernelwatch" not in script and "from kernelwatch" not in script
    threads = torch.get_num_threads()
    try:
        exec(script, {"__name__": "__main__"})
    finally:
        torch.set_num_threads(threads)
    assert printed in capsys.readouterr().out


def test_a_stored_name_cannot_bring_its_own_code():
    name = "F.silu(f32[8]) written as print(1)"
    assert not reproducers.covers("calls.Call.track_time", ("'cpu'", repr(name)))
