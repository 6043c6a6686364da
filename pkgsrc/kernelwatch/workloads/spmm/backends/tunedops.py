"""`tunedops.spmm`, as built from the commit being measured."""

from kernelwatch.measure import compat
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.workloads.spmm.backends import Prepared
from kernelwatch.workloads.spmm.matrix import Matrix

tunedops = compat.require_module("tunedops")


def prepare(matrix: Matrix) -> Prepared:
    if reason := tunedops.fallback_reason(matrix.values.device):
        raise NoNumber(Outcome.NOT_INSTALLED, f"tunedops has only its fallback: {reason}")
    plan = tunedops.plan(matrix.rows, matrix.cols, matrix.shape)
    leaf = matrix.values.detach().requires_grad_()
    return Prepared(lambda dense: tunedops.spmm(plan, leaf, dense), leaf, in_edge_order=True)
