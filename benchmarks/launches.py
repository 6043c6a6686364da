"""The same work launched on streams and replayed as a CUDA graph."""

from kernelwatch.measure.suite import _Standard, metric
from kernelwatch.workloads.launches.case import WORK, GraphCase, StreamCase


class Stream(_Standard):
    version = "1"
    param_names = ("device", "work")
    params = (["cuda"], list(WORK))
    make_case = StreamCase

    track_host_time = metric("host_time", "seconds")
    track_device_time = metric("device_time", "seconds")


class Graph(Stream):
    version = "1"
    make_case = GraphCase

    track_definition_time = metric("definition_time", "seconds")
    track_instantiation_time = metric("instantiation_time", "seconds")
    track_graph_memory = metric("graph_memory", "bytes")
