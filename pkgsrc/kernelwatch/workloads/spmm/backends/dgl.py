"""`dgl.ops.gspmm` on an int32 graph, with every format cached."""

from torch import Tensor

from kernelwatch.measure.libraries import require_library
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.workloads.backend_records import Backend
from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.spmm.prepared import Prepared

dgl = require_library("dgl")

USAGE = """
import dgl
edges, nodes = {("col", "to", "row"): (cols.int(), rows.int())}, {"col": shape[1], "row": shape[0]}
graph = dgl.heterograph(edges, nodes)  # once
out = dgl.ops.gspmm(graph, "mul", "sum", dense, values.unsqueeze(1))
"""
BACKEND = Backend(
    label="DGL's gspmm",
    call='dgl.ops.gspmm(graph, "mul", "sum", Y, values)',
    libraries=("dgl",),
    usage=USAGE,
)


def prepare(matrix: Matrix) -> Prepared:
    ordered = matrix.coalesced()
    height, width = matrix.shape
    edges = ordered.cols.int(), ordered.rows.int()  # messages flow from columns to rows
    try:
        if height == width:
            graph = dgl.graph(edges, num_nodes=height)
        else:
            graph = dgl.heterograph({("col", "to", "row"): edges}, {"col": width, "row": height})
        graph.create_formats_()
    except dgl.DGLError as error:
        if matrix.values.is_cuda and "is not enabled" in str(error):
            raise NoNumber(Outcome.NOT_INSTALLED, "this build of DGL has no CUDA kernels") from None
        raise
    leaf = ordered.values.detach().requires_grad_()

    def multiply(dense: Tensor) -> Tensor:
        out: Tensor = dgl.ops.gspmm(graph, "mul", "sum", dense, leaf.unsqueeze(1))
        return out

    return Prepared(multiply, leaf)
