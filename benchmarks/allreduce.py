"""A sum over the ranks of one machine. Each figure is the worst rank's."""

from kernelwatch.measure import devices
from kernelwatch.workloads.allreduce import case, rank

from ._common import _Standard


class AllReduce(_Standard):
    version = "1"
    param_names = ("device", "ranks", "shape", "dtype")
    params = (devices.NAMES, case.RANKS, list(rank.SHAPES), rank.DTYPES)
    make_case = case.AllReduceCase
