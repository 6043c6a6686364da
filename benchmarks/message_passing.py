"""What GNNs run: getting the data, the calls of a layer, and whole training steps."""

from typing import Any, ClassVar, Sequence

from kernelwatch import Suite
from kernelwatch.measure import devices
from kernelwatch.workloads.message_passing import call, calls, case, loading, steps

_LIBRARIES = {name: one.libraries for name, one in calls.CALLS.items() if one.libraries}
_IMPORTED = {"torch_geometric": "torch_geometric", "dgl": "dgl"}


class Gather(Suite):
    """The `call` itself, on the inputs in workloads/message_passing/calls.py."""

    version = "1"
    param_names = ("device", "call", "size")
    params: ClassVar[Sequence[Any]] = (devices.NAMES, list(calls.GATHERS), list(call.SIZES))
    make_case = case.CallCase
    family = "calls"
    equivalents = calls.EQUIVALENTS
    libraries = _LIBRARIES
    tracks = case.CallCase.metrics
    topic = "{call}"
    has_script = True


class Scatter(Gather):
    """The `call` itself, and the zeros that it fills, in workloads/message_passing/calls.py."""

    version = "1"
    params = (devices.NAMES, list(calls.SCATTERS), list(call.SIZES))


class Preparation(Gather):
    """The `call` itself, on a graph's edges, in workloads/message_passing/calls.py."""

    version = "1"
    params = (devices.NAMES, list(calls.PREPARATIONS), list(call.SIZES))


class Dense(Gather):
    """The `call` itself, on node features, in workloads/message_passing/calls.py."""

    version = "1"
    params = (devices.NAMES, list(calls.DENSE), list(call.SIZES))


class Sparse(Gather):
    """The `call` itself, on a graph's adjacency matrix, in workloads/message_passing/calls.py."""

    version = "1"
    params = (devices.NAMES, list(calls.SPARSE), list(call.SIZES))


class Layers(Gather):
    """A pooling, or a step with its optimizer, in workloads/message_passing/calls.py."""

    version = "1"
    params = (devices.NAMES, list(calls.LAYERS), list(call.SIZES))
    has_optimizer = True


class Int32(Gather):
    """The `call` itself, with 32-bit indices, in workloads/message_passing/calls.py."""

    version = "1"
    params = (devices.NAMES, list(calls.INT32), list(call.SIZES))


class Loading(Gather):
    """A DataLoader's epoch, or one batch, in workloads/message_passing/loading.py."""

    version = "1"
    params = (["cpu"], list(loading.LOADING), list(call.SIZES))


class Import(Suite):
    """`import torch` in a new process, in workloads/message_passing/case.py."""

    version = "1"
    param_names = ("device",)
    params = (["cpu"],)
    make_case = case.ImportCase
    tracks = case.ImportCase.metrics
    topic = "`import torch`"
    has_script = True


class LibraryImport(Suite):
    """The import of PyG or DGL, after torch, in workloads/message_passing/case.py."""

    version = "1"
    param_names = ("device", "library")
    params = (["cpu"], list(_IMPORTED))
    libraries = _IMPORTED
    make_case = case.ImportCase
    tracks = case.ImportCase.metrics
    topic = "`import {library}`"
    library_by_value = _IMPORTED
    has_script = True


class TrainingStep(Suite):
    """`cross_entropy(model(x), y).backward()`, and `Adam.step()`.

    The models are in workloads/message_passing/models.py.
    """

    version = "1"
    param_names = ("device", "library", "model", "graph")
    rivals = ("library",)
    params: ClassVar[Sequence[Any]] = (
        devices.NAMES,
        list(steps.LIBRARIES),
        steps.MODELS,
        list(steps.GRAPHS),
    )
    make_case = steps.StepCase
    libraries = steps.LIBRARIES
    has_optimizer = True
    tracks = steps.StepCase.metrics
    topic = "a training step of {library}'s {model}"
    topic_by_value = {  # noqa: RUF012
        "PyG-tunedops": "a training step of PyG's {model} after `tunedops.accelerate`"
    }
    library_by_value = {**steps.LIBRARIES, "PyG-tunedops": "tunedops"}  # noqa: RUF012
    has_script = True


class CompiledStep(TrainingStep):
    """A step of PyG's model after `torch.compile`, in workloads/message_passing/steps.py."""

    version = "1"
    params = (devices.NAMES, ["PyG"], ("GCN", "GAT"), ["full-graph"])
    make_case = steps.CompiledStepCase
    forks = compiles = True
    tracks = steps.CompiledStepCase.metrics
    topic = "a training step of {library}'s {model} after `torch.compile`"
