"""A row of a table, read and written."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.measure.calls import describing, notation, sources


def made_up(row):
    """The tensors of a row."""
    source, scope = sources.call_source(notation.parse_row(row, "cpu")), {}
    exec("\n".join([*source.imports, *source.statements]), scope)
    return [scope[name] for name in source.tensors]


@pytest.mark.parametrize(
    "row",
    [
        'f32[4, 3][1:, ..., None, ::2] = f32[()](device="cpu")',
        'with autocast(bf16): F.gelu(f32[4, 3](std=0.5), approximate="tanh") with backward',
        "torch.cat([f32[2, 3], bf16[2, 3](order=(1, 0), grad=False)] * 4, dim=-1) with backward",
        "f32[4].masked_fill(bool[4](share=0.1), -inf)",
        "torch.zeros((4,), dtype=torch.int32, device=device)",
        "torch.optim.Adam([f32[4]], betas=(0.9, 0.95)).step()",
    ],
)
def test_a_row_is_written_as_it_was_read(row):
    assert notation.row_text(notation.parse_row(row)) == row


@given(
    st.permutations(range(3)),
    st.lists(st.integers(2, 5), min_size=3, max_size=3),
    st.sampled_from([torch.float32, torch.bfloat16, torch.int32, torch.bool]),
    st.sampled_from([lambda x: x, lambda x: x[::2], lambda x: x[:1].expand(4, -1, -1)]),
)
def test_a_real_tensor_keeps_its_form_through_a_row(order, shape, dtype, view):
    real = view((10 * torch.randn(shape)).to(dtype).permute(order))
    row = notation.row_text(describing.recorded("torch.clone", torch.clone, "", [real], {}))
    (made,) = made_up(row)
    assert (made.shape, made.dtype) == (real.shape, real.dtype)
    assert made.stride() == real.stride() or (made.is_contiguous() and real.is_contiguous())


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_each_layout_holds_the_same_matrix_and_is_described_as_such(layout):
    row = 'f32[16, 16](layout="{}", entries=32, block=2).to_dense()'
    (matrix,), (coo,) = made_up(row.format(layout)), made_up(row.format("coo"))
    assert torch.equal(matrix.to_dense(), coo.to_dense())
    (described,) = describing.recorded("torch.clone", torch.clone, "", [matrix], {}).arguments
    assert (described.layout, described.entries) == (layout, coo._nnz())


def test_recipes_give_what_calls_need():
    (index,) = made_up("i64[50](between=(3, 60), distinct=True).clone()")
    assert len(index.unique()) == 50 and index.min() >= 3 and index.max() <= 60
    (offsets,) = made_up("i64[9](below=101, sorted=True).clone()")
    assert (offsets[0], offsets[-1]) == (0, 100) and (offsets.diff() >= 0).all()
    (matrices,) = made_up("f32[3, 20, 20](positive_definite=True).clone()")
    assert torch.allclose(matrices, matrices.mT) and torch.linalg.eigvalsh(matrices).min() > 0


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ("F.relu(f32[4]", "not Python"),
        ("F.relu(x)", "an argument is a tensor"),
        ("f32[4].exp().log()", "one call"),
        ("i64[4].sum()", "need a range"),
        ("i64[4](below=3).sum() with backward", "can have a gradient"),
        ("f32[4](below=3).sum()", "below does not fit"),
        ("f32[4](deviation=3).sum()", "no option deviation"),
        ("f32[-4].sum()", "whole numbers"),
        ("f32[4, 4](order=(1, 1)).sum()", "each of the 2 dimensions"),
        ('f32[4, 4](layout="csr").sum()', "entries=N"),
        ("torch.zeros(4)", "device=device"),
        ('torch.os.system("ls", f32[1])', "not among torch's"),
        ('torch.save(f32[1], "x")', "not among torch's"),
    ],
)
def test_a_bad_row_is_told_what_is_wrong(row, complaint):
    with pytest.raises(notation.BadRow, match=complaint):
        notation.parse_row(row)
