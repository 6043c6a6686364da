"""The metrics that the built-in cases yield, each declared once.

Other code asks a `Metric` what it is, and never guesses from its name. A benchmark's unit says how
its numbers are judged: see `results/quantities.py`.

To add a metric, declare it here, and have a meter or a case yield a reading under its `name`. A
suite that lists that name in its `tracks` gets the `track_` method. Code that handles several
metrics alike takes one of the groups at the end of this file, and names none of them. Only
a page or a report that is about one metric names it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

_PREFIX = "track_"  # asv's, before a metric's name


@dataclass(frozen=True)
class Metric:
    name: str  # as a case yields it
    unit: str
    label: str  # its name for people
    needs_gpu: bool = False  # on a CPU, the device has no time apart from the host's
    is_launching: bool = False  # it is only the host's share of a call
    is_first_call: bool = False  # a process gives only one sample of it
    is_minor: bool = False  # reports tell it last: it is noisy, or repeats another metric
    is_leak: bool = False  # it counts what further calls leave behind
    is_preparation: bool = False  # it is paid once, and not by each call
    timed_by: Metric | None = None  # of memory and of a GPU's own time: the same call's time
    # How a sentence names it, with {} for the operation. Without either, it is "the LABEL of {}".
    work: str = ""  # of a time: the work that can "become slower"
    figure: str = ""  # of any other number, which can "rise"

    @property
    def method_name(self) -> str:
        """The last part of its benchmarks' names."""
        return _PREFIX + self.name


_DECLARED: dict[str, Metric] = {}


def _declare(name: str, unit: str, label: str, **nature: Any) -> Metric:
    metric = Metric(name, unit, label, **nature)
    _DECLARED[metric.method_name] = metric
    return metric


TIME = _declare("time", "seconds", "time", work="{}")
FIRST_CALL_TIME = _declare(
    "first_call_time",
    "seconds",
    "first call time",
    is_first_call=True,
    is_minor=True,
    work="the first call of {}",
)
DEVICE_TIME = _declare(
    "device_time",
    "seconds",
    "GPU time",
    needs_gpu=True,
    timed_by=TIME,
    figure="the kernels' time in {}",
)
HOST_TIME = _declare(
    "host_time",
    "seconds",
    "launch time on the CPU",
    is_launching=True,
    figure="the CPU's part in the time of {}",
)
PEAK_MEMORY = _declare("peak_memory", "bytes", "peak memory", timed_by=TIME)
HELD_MEMORY = _declare(
    "held_memory",
    "bytes",
    "held memory",
    is_leak=True,
    timed_by=TIME,
    figure="the memory that {} keeps between calls",
)
RELATIVE_ERROR = _declare("relative_error", "relative error", "relative error")
MEAN_SQUARED_ERROR = _declare(
    "mean_squared_error", "mean squared error", "mean squared error", is_minor=True
)
INPUT_ROUNDING_ERROR = _declare(
    "input_rounding_error", "relative error", "input rounding error", is_minor=True
)

# Of a sparse product.
PREPARE_TIME = _declare(
    "prepare_time",
    "seconds",
    "time to prepare the matrix",
    is_preparation=True,
    work="preparing the matrix for {}",
)
FORWARD_TIME = _declare("forward_time", "seconds", "forward time", work="the forward pass of {}")
FORWARD_BACKWARD_TIME = _declare(
    "forward_backward_time",
    "seconds",
    "forward+backward time",
    work="the forward and backward pass of {}",
)
FORWARD_DEVICE_TIME = _declare(
    "forward_device_time",
    "seconds",
    "forward GPU time",
    needs_gpu=True,
    timed_by=FORWARD_TIME,
    figure="the kernels' time in the forward pass of {}",
)
FORWARD_BACKWARD_DEVICE_TIME = _declare(
    "forward_backward_device_time",
    "seconds",
    "forward+backward GPU time",
    needs_gpu=True,
    timed_by=FORWARD_BACKWARD_TIME,
    figure="the kernels' time in {} with its backward pass",
)
FORWARD_MEMORY = _declare(
    "forward_memory",
    "bytes",
    "forward memory",
    timed_by=FORWARD_TIME,
    figure="the peak memory of the forward pass of {}",
)
FORWARD_BACKWARD_MEMORY = _declare(
    "forward_backward_memory",
    "bytes",
    "forward+backward memory",
    timed_by=FORWARD_BACKWARD_TIME,
    figure="the peak memory of {} with its backward pass",
)
FORWARD_ERROR = _declare(
    "forward_error",
    "relative error",
    "forward error",
    figure="the relative error of the forward pass of {}",
)
FORWARD_BACKWARD_ERROR = _declare(
    "forward_backward_error",
    "relative error",
    "forward+backward error",
    figure="the relative error of {} with its backward pass",
)

# Of a CUDA graph.
DEFINITION_TIME = _declare(
    "definition_time", "seconds", "time to capture the CUDA graph", work="capturing {}"
)
INSTANTIATION_TIME = _declare(
    "instantiation_time", "seconds", "time to instantiate the CUDA graph", work="instantiating {}"
)
GRAPH_MEMORY = _declare("graph_memory", "bytes", "CUDA graph memory", figure="the memory of {}")

# Of a compiled model.
GRAPH_BREAKS = _declare("graph_breaks", "breaks", "graph breaks")

# Of a recorded call. Its reading's details are judged, and not its number.
REFUSALS = "refusals"  # its unit: the inputs that raise an error, or end the process
AWKWARD_VALUES = _declare("awkward_values", REFUSALS, "answer to awkward values")

# What most cases yield.
STANDARD = (
    FIRST_CALL_TIME,
    TIME,
    DEVICE_TIME,
    PEAK_MEMORY,
    HELD_MEMORY,
    RELATIVE_ERROR,
    MEAN_SQUARED_ERROR,
)
# What a case yields whose first call says nothing.
STEADY = (RELATIVE_ERROR, PEAK_MEMORY, HELD_MEMORY, TIME, DEVICE_TIME)
# What a case yields whose call waits for the GPU, and so has no device time.
WAITING = (RELATIVE_ERROR, PEAK_MEMORY, HELD_MEMORY, TIME)
# What a case on the CPU yields whose leak would take too long to count.
WITHOUT_LEAK = (RELATIVE_ERROR, PEAK_MEMORY, TIME)
# What a case yields whose time says nothing, and one whose peak says nothing either.
UNTIMED = (RELATIVE_ERROR, PEAK_MEMORY, HELD_MEMORY)
LEAK_ONLY = (RELATIVE_ERROR, HELD_MEMORY)
# What a compiled model yields. Its first call compiles it.
COMPILED = (*STEADY, FIRST_CALL_TIME, GRAPH_BREAKS)


@dataclass(frozen=True)
class CallMetrics:
    """The metrics of one call. Most cases measure one call, and a sparse product has two."""

    error: Metric
    peak: Metric
    time: Metric
    device_time: Metric

    @property
    def all(self) -> tuple[Metric, ...]:
        return (self.error, self.peak, self.time, self.device_time)


ONLY_CALL = CallMetrics(RELATIVE_ERROR, PEAK_MEMORY, TIME, DEVICE_TIME)
FORWARD = CallMetrics(FORWARD_ERROR, FORWARD_MEMORY, FORWARD_TIME, FORWARD_DEVICE_TIME)
FORWARD_BACKWARD = CallMetrics(
    FORWARD_BACKWARD_ERROR,
    FORWARD_BACKWARD_MEMORY,
    FORWARD_BACKWARD_TIME,
    FORWARD_BACKWARD_DEVICE_TIME,
)
SPARSE_PRODUCT = (PREPARE_TIME, *FORWARD.all, *FORWARD_BACKWARD.all, HELD_MEMORY)
# What `accuracy.Error.readings` yields.
ERRORS = (RELATIVE_ERROR, MEAN_SQUARED_ERROR)

# By the first word of a plain asv benchmark's name, as asv reads it.
_PLAIN_LABELS = {"mem": "size", "peakmem": "peak memory"}


def names(*metrics: Metric) -> tuple[str, ...]:
    """For a case's `metrics` and a suite's `tracks`."""
    return tuple(metric.name for metric in metrics)


def metric_named(name: str) -> Metric:
    """One that a user's suite has made up has nothing special about it."""
    return metric_of(_PREFIX + name)


def metric_of(benchmark: str) -> Metric:
    """What a benchmark such as "spmm.Spmm.track_forward_time" measures."""
    method_name = benchmark.rpartition(".")[2]
    if method_name in _DECLARED:
        return _DECLARED[method_name]
    kind, _, name = method_name.partition("_")
    if kind == "track":
        return Metric(name, "", name.replace("_", " "))
    if kind in _PLAIN_LABELS:
        return Metric(method_name, "", _PLAIN_LABELS[kind])
    return Metric(method_name, "", TIME.label, work=TIME.work)
