"""Sparse times dense, on every backend."""

from kernelwatch.measure import devices
from kernelwatch.measure.suite import Suite, unit
from kernelwatch.workloads.spmm import backends
from kernelwatch.workloads.spmm.case import SpmmCase
from kernelwatch.workloads.spmm.problems import PROBLEMS


class Spmm(Suite):
    version = "1"
    param_names = ("device", "graph", "backend")
    params = (devices.NAMES, list(PROBLEMS), backends.NAMES)
    make_case = SpmmCase

    @unit("seconds")
    def track_forward_time(self, *_: object) -> object:
        return self.read("forward_time")

    @unit("seconds")
    def track_forward_backward_time(self, *_: object) -> object:
        return self.read("forward_backward_time")

    @unit("seconds")
    def track_prepare_time(self, *_: object) -> object:
        return self.read("prepare_time")

    @unit("bytes")
    def track_forward_memory(self, *_: object) -> object:
        return self.read("forward_memory")

    @unit("bytes")
    def track_forward_backward_memory(self, *_: object) -> object:
        return self.read("forward_backward_memory")

    @unit("bytes")
    def track_held_memory(self, *_: object) -> object:
        return self.read("held_memory")

    @unit("relative error")
    def track_forward_error(self, *_: object) -> object:
        return self.read("forward_error")

    @unit("relative error")
    def track_forward_backward_error(self, *_: object) -> object:
        return self.read("forward_backward_error")
