"""Saving and loading models, optimizers, tensors and graphs."""

from kernelwatch import Suite
from kernelwatch.measure import devices
from kernelwatch.workloads.around_a_step import checkpoints


class Checkpoint(Suite):
    """The `call` itself, on a file in memory, in workloads/around_a_step/checkpoints.py."""

    version = "1"
    param_names = ("device", "call")
    params = (devices.NAMES, list(checkpoints.CALLS))
    make_case = checkpoints.CheckpointCase
    libraries = {name: "torch_geometric" for name in checkpoints.CALLS if "pyg_data" in name}  # noqa: RUF012
    has_optimizer = True
    tracks = checkpoints.CheckpointCase.metrics
    topic = "{call}"
    has_script = True
    screened = True
