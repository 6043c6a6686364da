"""Products with an adjacency matrix in each sparse layout, and conversions between those."""

import torch
from torch import Tensor

from models.training import Example, Then

NODES, ENTRIES, WIDTH, BLOCK = 1024, 8192, 64, (4, 4)


def _product(x: Tensor, matrix: Tensor) -> Tensor:
    return matrix @ x


def _mean_of_neighbours(x: Tensor, matrix: Tensor) -> Tensor:
    mean: Tensor = torch.sparse.mm(matrix, x, "mean")
    return mean


def _attention(x: Tensor, matrix: Tensor) -> Tensor:
    scores = torch.sparse.sampled_addmm(matrix, x.detach(), x.detach().T)
    mixed: Tensor = torch.sparse.mm(torch.sparse.softmax(scores.to_sparse_coo(), 1), x)
    return mixed


def examples() -> list[Example]:
    x, places = torch.randn(NODES, WIDTH), torch.randint(NODES, (2, ENTRIES))
    coo = torch.sparse_coo_tensor(places, torch.rand(ENTRIES), (NODES, NODES)).coalesce()
    csr, csc = coo.to_sparse_csr(), coo.to_sparse_csc()
    bsr, bsc = csr.to_sparse_bsr(BLOCK), csc.to_sparse_bsc(BLOCK)
    smoothed = bsr @ x + (x.T @ bsc).T  # these two layouts have no backward pass on a CPU
    layers = [(_product, coo), (_product, csr), (_product, csc)]
    layers += [(_mean_of_neighbours, csr), (_attention, csr)]
    return [
        Example(Then(WIDTH, layer), (smoothed, matrix), takes_autocast=False)
        for layer, matrix in layers
    ]
