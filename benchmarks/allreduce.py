"""A sum over the ranks of one machine. Each figure is the worst rank's."""

from kernelwatch.measure import devices
from kernelwatch.measure.suite import _Standard
from kernelwatch.workloads.allreduce import case, rank


class AllReduce(_Standard):
    version = "1"
    param_names = ("device", "ranks", "shape", "dtype")
    params = (devices.NAMES, case.RANKS, list(rank.SHAPES), rank.DTYPES)
    make_case = case.AllReduceCase
