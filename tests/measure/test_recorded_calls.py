"""A call is recorded without its data, and its source makes up arguments of the same kind."""

import argparse

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.measure.calls import describing, sources

VIEWS = [lambda x: x, lambda x: x.mT, lambda x: x[:, ::2], lambda x: x.expand(3, *x.shape)]


def source_of(name, function, *arguments, **options):
    return sources.call_source(describing.recorded(name, function, "", arguments, options))


def replayed(source):
    """The result, and the names that the source has made."""
    scope = {}
    exec("\n".join([*source.imports, *source.statements]), scope)
    return eval(source.expression, scope), scope


@given(
    st.lists(st.integers(0, 5), min_size=2, max_size=3),
    st.sampled_from([torch.float32, torch.bfloat16, torch.int32, torch.int64, torch.bool]),
    st.sampled_from(VIEWS),
)
def test_a_made_up_tensor_has_the_shape_strides_dtype_and_range(shape, dtype, view):
    real = view((10 * torch.randn(shape)).to(dtype))
    source = source_of("torch.clone", torch.clone, real)
    made = replayed(source)[1][source.tensors[0]]
    assert (made.shape, made.dtype) == (real.shape, real.dtype)
    assert made.stride() == real.stride() or (made.is_contiguous() and real.is_contiguous())
    if real.numel() and not dtype.is_floating_point and dtype != torch.bool:
        assert real.min() <= made.min() and made.max() <= real.max()


def calls():
    x, index = torch.randn(50, 8, requires_grad=True), torch.randint(50, (200,))
    offsets, matrix = torch.tensor([0, *range(3, 200, 9), 200]), torch.eye(50).to_sparse_csr()
    yield "torch.Tensor.__getitem__", torch.Tensor.__getitem__, (x, (index, slice(2))), {}
    yield "torch.Tensor.index_add_", torch.Tensor.index_add_, (x * 1, 0, index, x[index]), {}
    yield "torch.cat", torch.cat, ([x, x],), {"dim": 1}
    yield "torch.nn.functional.gelu", F.gelu, (x,), {"approximate": "tanh"}
    yield "torch.nn.functional.binary_cross_entropy", F.binary_cross_entropy, (x.sigmoid(),) * 2, {}
    bags = (index, x, offsets)
    yield "torch.nn.functional.embedding_bag", F.embedding_bag, bags, {"include_last_offset": True}
    yield "torch.sparse.mm", torch.sparse.mm, (matrix, x), {}
    yield "torch.einsum", torch.einsum, ("ij,kj->ik", x, x), {}
    yield "numpy.cumsum", np.cumsum, (np.ones((4, 6), np.float32).T,), {"dtype": np.float64}


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_replayed_call_gives_a_result_like_the_real_one():
    for name, function, arguments, options in calls():
        made, _ = replayed(source_of(name, function, *arguments, **options))
        real = function(*arguments, **options)
        assert (made.shape, made.dtype) == (real.shape, real.dtype), name


def test_a_call_of_numpy_needs_no_torch():
    source = source_of("numpy.unique", np.unique, np.arange(100)[::-1].copy())
    assert source.imports == ("import numpy as np",)


def test_no_data_text_or_path_is_kept(tmp_path):
    assert "31337" not in repr(source_of("torch.tensor", torch.tensor, [0.31337, 1.5]))
    with pytest.raises(sources.CannotBeMadeUp, match="str"):
        source_of("numpy.load", np.load, "patients")
    torch.save(argparse.Namespace(secret=1), path := tmp_path / "patients.pt")
    source = source_of("torch.load", torch.load, path)
    assert "patients" not in repr(source) and "secret" not in repr(source)
    with pytest.raises(Exception, match="Weights only load failed"):
        replayed(source)
    torch.save({"weight": torch.ones(2)}, path)
    assert list(replayed(source_of("torch.load", torch.load, path))[0]) == ["x"]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("torch.tensor", list(np.array([72.53, 81.07]))),
        ("torch.tensor", [72.53, 1.834, True]),
        ("torch.tensor", [[72.53, None]]),
        ("numpy.percentile", [72.53, 81.07]),
    ],
)
def test_a_few_numbers_are_data_too(name, data):
    assert "72.5" not in repr(describing.recorded(name, torch.tensor, "", [data], {}))


def test_unsigned_tokens_are_described():
    tokens = torch.from_numpy(np.arange(20, dtype=np.uint16))
    (argument,) = describing.recorded("torch.clone", torch.clone, "", [tokens], {}).arguments
    assert (argument.values.low, argument.values.high) == (0, 19)


def test_an_assignment_gives_the_changed_tensor():
    arguments = torch.zeros(5, 2), slice(1, 3), 7.0
    result, _ = replayed(
        source_of("torch.Tensor.__setitem__", torch.Tensor.__setitem__, *arguments)
    )
    assert result[1:3].eq(7).all()


def test_a_call_that_makes_its_tensor_on_a_gpu_is_the_gpus():
    assert (
        describing.recorded("torch.ones", torch.ones, "", [3], {"device": "cuda:1"}).device
        == "cuda"
    )
