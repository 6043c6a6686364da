"""What GNNs run: the calls of a layer, and whole training steps."""

from kernelwatch import Suite, metric
from kernelwatch.measure import devices
from kernelwatch.workloads.message_passing import calls, case, steps


class _Checked(Suite):
    track_time = metric("time", "seconds")
    track_device_time = metric("device_time", "seconds")
    track_peak_memory = metric("peak_memory", "bytes")
    track_relative_error = metric("relative_error", "relative error")


class Gather(_Checked):
    """The `call` itself, on the inputs in workloads/message_passing/calls.py."""

    version = "1"
    param_names = ("device", "call", "size")
    params = (devices.NAMES, list(calls.GATHERS), list(calls.SIZES))
    make_case = case.CallCase


class Scatter(Gather):
    """The `call` itself, and the zeros that it fills, in workloads/message_passing/calls.py."""

    version = "1"
    params = (devices.NAMES, list(calls.SCATTERS), list(calls.SIZES))


class Preparation(Gather):
    """The `call` itself, on a graph's edges, in workloads/message_passing/calls.py."""

    version = "1"
    params = (devices.NAMES, list(calls.PREPARATIONS), list(calls.SIZES))


class Dense(Gather):
    """The `call` itself, on node features, in workloads/message_passing/calls.py."""

    version = "1"
    params = (devices.NAMES, list(calls.DENSE), list(calls.SIZES))


class Import(Suite):
    """`import torch` in a new process, in workloads/message_passing/case.py."""

    version = "1"
    param_names = ("device",)
    params = (["cpu"],)
    make_case = case.ImportCase

    track_time = metric("time", "seconds")
    track_peak_memory = metric("peak_memory", "bytes")


class TrainingStep(_Checked):
    """`cross_entropy(model(x), y).backward()`, and `Adam.step()`.

    The models are in workloads/message_passing/models.py.
    """

    version = "1"
    param_names = ("device", "library", "model", "graph")
    rivals = ("library",)
    params = (devices.NAMES, list(steps.LIBRARIES), steps.MODELS, list(steps.GRAPHS))
    make_case = steps.StepCase
    libraries = steps.LIBRARIES
    has_optimizer = True
