"""Sparse times dense, on every backend."""

from kernelwatch import Suite, metric
from kernelwatch.measure import devices
from kernelwatch.workloads.spmm import ablation, backends, half_precision
from kernelwatch.workloads.spmm.case import SpmmCase
from kernelwatch.workloads.spmm.problems import PROBLEMS


class Spmm(Suite):
    """`out = A @ Y`, and then `out.backward(grad_output)`, in workloads/spmm/case.py.

    torch_coo, torch_csr  torch.sparse.mm(A, Y)
    torch_csr_reduce      torch.sparse.mm(A, Y, reduce="sum")
    torch_composed        A @ Y, and torch.sparse.sampled_addmm (SDDMM) in the backward pass
    torch_sparse_spmm     torch_sparse.spmm(index, values, m, n, Y)
    torch_sparse_tensor   torch_sparse.SparseTensor.matmul(Y)
    dgl                   dgl.ops.gspmm(graph, "mul", "sum", Y, values)
    pyg                   torch_geometric.utils.spmm(A, Y, "sum")
    pyg_edge_index        torch_geometric.EdgeIndex.matmul(Y, values)
    pyg_torch_sparse      the same, with torch-sparse installed
    scipy                 scipy.sparse.csr_matrix @ Y
    tunedops              tunedops.spmm(plan, values, Y)
    """

    version = "1"
    param_names = ("device", "graph", "backend")
    rivals = ("backend",)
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


class HalfPrecision(Suite):
    """`A @ Y` where a row of A has 6,500 ones, in workloads/spmm/half_precision.py."""

    version = "1"
    param_names = ("device", "dtype", "backend")
    rivals = ("dtype", "backend")
    params = (devices.NAMES, list(half_precision.LIMITS), backends.NAMES)
    make_case = half_precision.HubCase
    libraries = backends.LIBRARIES

    track_time = metric("time", "seconds")
    track_device_time = metric("device_time", "seconds")
    track_peak_memory = metric("peak_memory", "bytes")
    track_relative_error = metric("relative_error", "relative error")


class Ablation(Suite):
    """`tunedops.spmm(plan.with_options(...), values, Y)`, in workloads/spmm/ablation.py."""

    version = "1"
    param_names = ("device", "graph", "variant")
    rivals = ("variant",)
    params = (devices.NAMES, list(ablation.GRAPHS), list(ablation.VARIANTS))
    make_case = ablation.AblationCase

    track_forward_time = metric("forward_time", "seconds")
    track_forward_backward_time = metric("forward_backward_time", "seconds")
