"""Sparse times dense, on every backend."""

from kernelwatch import Suite, metric
from kernelwatch.measure import devices
from kernelwatch.workloads.spmm import ablation, backends
from kernelwatch.workloads.spmm.case import SpmmCase
from kernelwatch.workloads.spmm.problems import PROBLEMS


class Spmm(Suite):
    """`out = A @ Y`, and then `out.backward(grad_output)`, in workloads/spmm/case.py.

    torch_coo, torch_csr  torch.sparse.mm(A, Y)
    torch_composed        A @ Y, and torch.sparse.sampled_addmm (SDDMM) in the backward pass
    torch_sparse_spmm     torch_sparse.spmm(index, values, m, n, Y)
    torch_sparse_tensor   torch_sparse.SparseTensor.matmul(Y)
    dgl                   dgl.ops.gspmm(graph, "mul", "sum", Y, values)
    pyg                   torch_geometric.utils.spmm(A, Y, "sum")
    tunedops              tunedops.spmm(plan, values, Y)
    """

    version = "1"
    param_names = ("device", "graph", "backend")
    params = (devices.NAMES, list(PROBLEMS), backends.NAMES)
    make_case = SpmmCase
    libraries = backends.LIBRARIES

    track_forward_time = metric("forward_time", "seconds")
    track_forward_backward_time = metric("forward_backward_time", "seconds")
    track_forward_device_time = metric("forward_device_time", "seconds")
    track_forward_backward_device_time = metric("forward_backward_device_time", "seconds")
    track_prepare_time = metric("prepare_time", "seconds")
    track_forward_memory = metric("forward_memory", "bytes")
    track_forward_backward_memory = metric("forward_backward_memory", "bytes")
    track_held_memory = metric("held_memory", "bytes")
    track_forward_error = metric("forward_error", "relative error")
    track_forward_backward_error = metric("forward_backward_error", "relative error")


class Ablation(Suite):
    """`tunedops.spmm(plan.with_options(...), values, Y)`, in workloads/spmm/ablation.py."""

    version = "1"
    param_names = ("device", "graph", "variant")
    params = (devices.NAMES, list(ablation.GRAPHS), list(ablation.VARIANTS))
    make_case = ablation.AblationCase

    track_forward_time = metric("forward_time", "seconds")
    track_forward_backward_time = metric("forward_backward_time", "seconds")
