"""What real models have: randomness, optimizers, sparse tensors and PyG's containers."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from kernelwatch import NoNumber, Operator
from kernelwatch.workloads.checked_calls import Uncheckable
from kernelwatch.workloads.operator_steps import OperatorStepCase


def kernel_of(build, device="cpu", mode="training", **members):
    members = {"version": "1", "build": lambda self, size: build(), **members}
    return OperatorStepCase(
        device, (1,), "float32", mode, type("Mine", (Operator,), members)
    ).kernel()


def verdict(kernel):
    try:
        error = kernel.error_of(kernel.call())
    except Uncheckable:
        return "unchecked"
    return "right" if error.worst < 1e-4 else "wrong"


def test_dropout_is_timed_as_it_trains(device):
    kernel = kernel_of(lambda: (nn.Dropout(), torch.ones(1000)), device)
    assert verdict(kernel) == "right"
    assert 400 < int((kernel.call()[0] == 0).sum()) < 600


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: functional.dropout(x, 0.3), "right"),
        (lambda x: x * np.random.rand(), "right"),
        (lambda x: x[torch.randperm(len(x))[:9]], "right"),
        (lambda x: x * torch.randn_like(x), "unchecked"),
        (lambda x: x[torch.rand_like(x) < 0.5], "unchecked"),
        (lambda x: functional.dropout(x) + (x.dtype == torch.float32), "wrong"),
    ],
)
def test_randomness_is_fixed_where_it_can_be_and_hides_no_fault(device, function, expected):
    assert verdict(kernel_of(lambda: (function, torch.randn(300)), device)) == expected


@pytest.mark.parametrize("noise", [0.05, 10.0])
def test_noise_from_an_operators_own_generator_is_never_stored_as_its_error(noise):
    generator = np.random.default_rng(0)
    kernel = kernel_of(lambda: (lambda x: x * (1 + noise * generator.random()), torch.ones(3)))
    assert {verdict(kernel) for _ in range(100)} == {"unchecked"}


def test_a_sampler_with_its_own_generator_is_unchecked_whatever_it_keeps():
    generator = np.random.default_rng(0)
    kernel = kernel_of(
        lambda: (lambda x: x[torch.tensor(generator.random(300) < 0.5)], torch.randn(300))
    )
    assert {verdict(kernel) for _ in range(30)} == {"unchecked"}


def test_two_random_results_that_agree_by_chance_are_not_called_checked(device):
    draws = itertools.count(1.0, 0.001)
    kernel = kernel_of(lambda: (lambda x: x * next(draws), torch.ones(3)), device)
    assert verdict(kernel) == "unchecked"


def test_a_steady_error_within_the_limit_is_kept(device):
    kernel = kernel_of(
        lambda: (lambda x: x * 1.01, torch.ones(3)), device, reference=lambda self, _, x: x * 1
    )
    assert kernel.error_of(kernel.call()).worst == pytest.approx(0.01, rel=1e-3)


def test_two_random_results_that_agree_by_chance_are_not_called_wrong():
    draws = iter([1.0, 1.0, 1.0, 1.0, 3.0])  # the timed call, two checks, and then the repeats
    kernel = kernel_of(
        lambda: (lambda x: x * next(draws), torch.ones(3)), reference=lambda self, _, x: x * 2
    )
    assert verdict(kernel) == "unchecked"


def test_a_reference_without_dropout_is_held_against_a_run_without():
    kernel = kernel_of(
        lambda: (nn.Dropout2d(), torch.randn(2, 9, 3, 3)), reference=lambda self, _, x: x * 1
    )
    assert verdict(kernel) == "right"


def test_with_an_optimizer_training_lowers_the_loss(device):
    class Regression(nn.Linear):
        def forward(self, x, y):
            return functional.mse_loss(super().forward(x), y)

    def build():
        return Regression(4, 1), torch.randn(50, 4), torch.ones(50, 1)

    optimizer = {"optimizer": lambda self, parameters: torch.optim.SGD(parameters, lr=0.2)}
    kernel = kernel_of(build, device, **optimizer)
    assert verdict(kernel) == "right"
    assert [kernel.call()[0].item() for _ in range(40)][-1] < 1e-3
    with pytest.raises(TypeError, match="first output must be its loss"):
        kernel_of(lambda: (nn.Linear(4, 2), torch.ones(4)), **optimizer).call()


@pytest.mark.parametrize("nodes", [30, 100_000])
@pytest.mark.parametrize("mode", ["inference", "training"])
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_result_is_checked_without_making_it_dense(device, layout, mode, nodes):
    def build(shift=0):
        def adjacency(index, weights):
            moved = index + shift * (weights.dtype == torch.float32)
            coo = torch.sparse_coo_tensor(moved, weights.exp(), (nodes, nodes)).coalesce()
            return coo if layout == torch.sparse_coo else coo.to_sparse_csr()

        return adjacency, torch.randint(nodes - 1, (2, 200)), torch.randn(200)

    assert verdict(kernel_of(build, device, mode)) == "right"
    assert verdict(kernel_of(lambda: build(shift=1), device, mode)) == "wrong"


@pytest.mark.parametrize("is_typed", [False, True])
def test_pygs_data_is_converted_and_left_as_it_was(device, is_typed):
    from torch_geometric.data import Data
    from torch_geometric.nn import GCNConv

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = GCNConv(4, 4)

        def forward(self, data):
            data = data.to_homogeneous() if is_typed else data
            assert data.x.dtype == self.conv.bias.dtype
            return self.conv(data.x, data.edge_index)

    data = Data(torch.randn(9, 4), torch.randint(9, (2, 30)))
    given = data.to_heterogeneous() if is_typed else data
    assert verdict(kernel_of(lambda: (Model(), given), device)) == "right"
    assert all(
        store.x.dtype == torch.float32 and not store.x.requires_grad for store in given.node_stores
    )


def test_nan_is_wrong_even_where_the_result_is_random():
    with pytest.raises(NoNumber, match="NaN"):
        verdict(kernel_of(lambda: (lambda x: (x * torch.randn_like(x)).log(), torch.ones(50))))
