"""The same work launched on streams and replayed as a CUDA graph."""

from kernelwatch import StandardSuite
from kernelwatch.workloads.launches.case import WORK, GraphCase, StreamCase


class Stream(StandardSuite):
    """`work.launch()` and then `torch.cuda.synchronize()`, in workloads/launches/case.py."""

    version = "1"
    param_names = ("device", "work")
    family = "launches"
    params = (["cuda"], list(WORK))
    make_case = StreamCase
    libraries = {"diamond": "cuda.bindings"}  # noqa: RUF012
    tracks = StreamCase.metrics
    topic = "launching {work} on a stream"
    has_script = True


class Graph(Stream):
    """`torch.cuda.CUDAGraph.replay()` of the captured work, in workloads/launches/case.py."""

    version = "1"
    make_case = GraphCase
    tracks = GraphCase.metrics
    topic = "a CUDA graph of {work}"
