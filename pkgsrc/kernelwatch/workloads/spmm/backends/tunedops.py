"""`tunedops.spmm`, as built from the commit being measured, on coalesced edges like its peers."""

from kernelwatch.measure import compat
from kernelwatch.workloads.backend_records import Backend
from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.spmm.prepared import Prepared

USAGE = """
import tunedops
plan = tunedops.plan(rows, cols, shape)  # once; quickest sorted by row and then column
out = tunedops.spmm(plan, values, dense)
"""
BACKEND = Backend(
    label="tunedops.spmm",
    call="tunedops.spmm(plan, values, Y)",
    is_tunedops=True,
    usage=USAGE,
)


def prepare(matrix: Matrix) -> Prepared:
    return prepare_with(matrix.coalesced())


def prepare_with(matrix: Matrix, **options: object) -> Prepared:
    """On the edges as they are, with some of the decider's choices overridden."""
    tunedops = compat.require_tunedops(matrix.values.device, "Config" if options else "spmm")
    plan = tunedops.plan(matrix.rows, matrix.cols, matrix.shape)
    if options:
        plan = plan.with_options(**options)
    leaf = matrix.values.detach().requires_grad_()
    return Prepared(lambda dense: tunedops.spmm(plan, leaf, dense), leaf)
