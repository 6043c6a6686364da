"""The same work launched on streams and replayed as a CUDA graph."""

from kernelwatch import StandardSuite, metric
from kernelwatch.workloads.launches.case import WORK, GraphCase, StreamCase


class Stream(StandardSuite):
    """`work.launch()` and then `torch.cuda.synchronize()`, in workloads/launches/case.py."""

    version = "1"
    param_names = ("device", "work")
    family = "launches"
    params = (["cuda"], list(WORK))
    make_case = StreamCase
    libraries = {"diamond": "cuda.bindings"}  # noqa: RUF012

    track_host_time = metric("host_time", "seconds")


class Graph(Stream):
    """`torch.cuda.CUDAGraph.replay()` of the captured work, in workloads/launches/case.py."""

    version = "1"
    make_case = GraphCase

    track_definition_time = metric("definition_time", "seconds")
    track_instantiation_time = metric("instantiation_time", "seconds")
    track_graph_memory = metric("graph_memory", "bytes")
