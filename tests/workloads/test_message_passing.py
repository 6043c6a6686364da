import dataclasses

import pytest
import torch
from torch.nn import functional as F

from kernelwatch.analysis.workarounds import replacements
from kernelwatch.measure.record import NoNumber
from kernelwatch.workloads.message_passing import calls, steps
from kernelwatch.workloads.message_passing.call import TINY
from kernelwatch.workloads.message_passing.case import CallCase, ImportCase
from kernelwatch.workloads.spmm import backends

# The pinned torch is wrong with some 32-bit indices.
SOUND = [name for name in calls.CALLS if "int32" not in name or ".long()" in name]


def relative_error(case):
    kernel = case.kernel()
    if kernel.error_of:
        return kernel.error_of(kernel.call()).relative
    expected = kernel.expected()
    return float((kernel.joined(kernel.call()) - expected).norm() / expected.norm())


@pytest.mark.parametrize("name", SOUND)
def test_a_call_agrees_with_numpy_and_leaves_its_inputs_alone(device, name):
    if device == "cuda" and name in calls.SUITES["Loading"]:
        pytest.skip("it runs on the CPU")
    kernel = CallCase(device, name, TINY).kernel()
    assert max(kernel.error_of(kernel.call()).worst for _ in range(2)) < 1e-5


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("x[index]", "out = x[index.roll(1)]"),
        ("F.dropout(x, 0.5)", "out = 2 * x"),
        ("index.sort()", "out = index.sort()[0], index.argsort().flip(0)"),
        ("coo.coalesce()", "out = 1.01 * coo.coalesce()"),
    ],
)
def test_a_wrong_result_is_seen(monkeypatch, name, code):
    monkeypatch.setitem(calls.CALLS, name, dataclasses.replace(calls.CALLS[name], code=code))
    try:
        error = relative_error(CallCase("cpu", name, TINY))
    except NoNumber as gap:
        error = 1 if gap.outcome == "wrong result" else 0
    assert error > 1e-3


@pytest.mark.parametrize("graph", steps.GRAPHS)
@pytest.mark.parametrize("model", steps.MODELS)
@pytest.mark.parametrize("library", steps.LIBRARIES)
def test_a_steps_gradients_are_those_of_its_equations(device, library, model, graph):
    if (device, library) == ("cuda", "DGL"):
        pytest.skip("PyPI's DGL has no CUDA kernels")
    if library == "DGL" and model not in ("GCN", "GraphSAGE", "GAT"):
        pytest.skip("this model is measured with PyG alone")
    assert relative_error(steps.StepCase(device, library, model, graph)) < 1e-4


def test_a_sampled_batch_lists_its_seeds_first_and_gives_each_its_fanout():
    torch.manual_seed(0)
    (edges, nodes, inner), (near, _, seeds) = steps.GRAPHS["sampled-batch"]()
    assert edges[1].bincount().tolist() == [10] * seeds + [5] * (inner - seeds)
    assert (int(edges.max()), int(near.max())) == (nodes - 1, inner - 1)


@pytest.mark.parametrize("group", calls.EQUIVALENTS, ids=lambda group: group[0])
def test_equivalent_calls_have_one_reference_and_the_same_inputs(group):
    members = [calls.CALLS[name] for name in group]
    assert len({(call.reference, call.checked) for call in members}) == 1
    if "dropout" not in group[0]:  # whose masks differ
        sound = [name for name in group if name in SOUND]
        first, *others = (CallCase("cpu", name, TINY).kernel().call() for name in sound)
        for other in others:
            torch.testing.assert_close(other, first)


def pasted(code, **more):
    """What the code gives among a user's variables, and its gradient."""
    torch.manual_seed(0)
    leaf = torch.randn(30, 8, requires_grad=True)
    index = torch.randint(30, (30,))
    coo = torch.sparse_coo_tensor(torch.stack([index, index.roll(1)]), torch.ones(30), (30, 30))
    scope = dict.fromkeys(("x", "src", "scores", "narrow"), leaf) | {
        **{"torch": torch, "F": F, "vector": leaf[:, 0], "out": torch.ones(30, 8)},
        **{"index": index, "shape": (30, 8), "coo": coo, "csr": coo.coalesce().to_sparse_csr()},
        "degree": index.bincount(minlength=30).clamp(min=1)[:, None],
    }
    out = eval(code, scope | more)
    return out.detach(), *torch.autograd.grad(out.square().sum(), leaf)


@pytest.mark.parametrize(
    "one",
    [one for name, one in replacements.ALL if "0.5" not in name],
    ids=lambda one: f"{one.original} by {one.code}",
)
def test_advised_code_can_be_pasted_in_place_of_the_original(one):
    """The pinned torch is wrong with 32-bit indices, so the original gets 64-bit ones."""
    indices = {"int32_edge_index": torch.randint(30, (2, 90))}
    indices["int32_index"] = torch.randint(30, (30, 8 if "gather" in one.code else 1))
    more = {}
    if "SimpleConv" in one.code:
        more["SimpleConv"] = pytest.importorskip("torch_geometric.nn").SimpleConv
    narrow = {name: index.int() for name, index in indices.items()}
    expected = pasted(one.original, **indices, **more)
    torch.testing.assert_close(pasted(one.code, **narrow, **more), expected)
    assert one.measured_as in {*calls.CALLS, *backends.NAMES}


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("p", [0.0, 0.2, 0.9, 1.0])
def test_the_advised_mask_follows_p_and_training(p, training):
    (mask,) = replacements.replacements_for("F.dropout(x, 0.5)")
    torch.manual_seed(0)
    scope = {"torch": torch, "F": F, "x": torch.ones(100_000), "p": p, "training": training}
    advised, original = (eval(code, scope) for code in (mask.code, mask.original))
    torch.testing.assert_close(advised.unique(), original.unique())
    assert (advised == 0).float().mean() == pytest.approx(p if training else 0, abs=0.01)


def test_a_librarys_import_leaves_out_that_of_torch():
    torchs, its = (dict(ImportCase("cpu", name).measure()) for name in ("torch", "dgl"))
    assert torchs["time"].value > 0.05 and torchs["peak_memory"].value > 50e6
    assert 1e6 < its["peak_memory"].value < torchs["peak_memory"].value
