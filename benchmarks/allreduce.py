"""A sum over the ranks of one machine. Each figure is the worst rank's."""

from kernelwatch import StandardSuite
from kernelwatch.measure import devices
from kernelwatch.workloads.allreduce import case, rank


class AllReduce(StandardSuite):
    """`torch.distributed.all_reduce(tensor)`, in workloads/allreduce/rank.py."""

    version = "1"
    rivals = ("dtype",)
    forks = True
    param_names = ("device", "ranks", "shape", "dtype")
    params = (devices.NAMES, case.RANKS, list(rank.SHAPES), rank.DTYPES)
    make_case = case.AllReduceCase
    topic = "`torch.distributed.all_reduce`"
    has_script = True
