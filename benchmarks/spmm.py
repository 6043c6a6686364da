"""Sparse times dense, on every backend."""

from kernelwatch import Suite
from kernelwatch.measure import devices, metrics
from kernelwatch.workloads.spmm import ablation, backends, half_precision
from kernelwatch.workloads.spmm.case import SpmmCase
from kernelwatch.workloads.spmm.problems import PROBLEMS


class Spmm(Suite):
    """`out = A @ Y`, and then `out.backward(grad_output)`, in workloads/spmm/case.py."""

    version = "1"
    param_names = ("device", "graph", "backend")
    rivals = ("backend",)
    params = (devices.NAMES, list(PROBLEMS), backends.NAMES)
    make_case = SpmmCase
    libraries = backends.LIBRARIES
    legend = backends.LEGEND
    tracks = SpmmCase.metrics
    topic = "{backend}"
    has_script = True


class HalfPrecision(Suite):
    """`A @ Y` where a row of A has 6,500 ones, in workloads/spmm/half_precision.py."""

    version = "1"
    param_names = ("device", "dtype", "backend")
    rivals = ("dtype", "backend")
    params = (devices.NAMES, list(half_precision.LIMITS), backends.NAMES)
    make_case = half_precision.HubCase
    libraries = backends.LIBRARIES
    legend = backends.LEGEND
    tracks = half_precision.HubCase.metrics
    topic = "{backend} in {dtype} for a node with 6,500 edges"
    has_script = True


class Ablation(Suite):
    """`tunedops.spmm(plan.with_options(...), values, Y)`, in workloads/spmm/ablation.py."""

    version = "1"
    param_names = ("device", "graph", "variant")
    rivals = ("variant",)
    params = (devices.NAMES, list(ablation.GRAPHS), list(ablation.VARIANTS))
    make_case = ablation.AblationCase
    tracks = metrics.names(metrics.FORWARD_TIME, metrics.FORWARD_BACKWARD_TIME)
    topic = "`tunedops.spmm` {variant}"
    library = "tunedops"
    has_script = True
