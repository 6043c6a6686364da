"""The memory that `torch.compile` holds on to."""

from kernelwatch import Suite
from kernelwatch.measure import devices
from kernelwatch.workloads.around_a_step import compiled_memory


class Steps(Suite):
    """Three steps of `torch.compile(layer, backend="aot_eager")`.

    The layer is in workloads/around_a_step/compiled_memory.py.
    """

    version = "1"
    param_names = ("device", "mode", "graph")
    params = (devices.NAMES, compiled_memory.MODES, compiled_memory.GRAPHS)
    make_case = compiled_memory.CompiledStepsCase
    has_optimizer = forks = True  # torch's compiler is loaded, and has compiled nothing
    tracks = compiled_memory.CompiledStepsCase.metrics
    topic = "`torch.compile` with {graph}"
    has_script = True


class DeletedModel(Suite):
    """`model = torch.compile(Model(), backend="eager")`, `model(x)` and `del model`.

    The model is in workloads/around_a_step/compiled_memory.py.
    """

    version = "1"
    param_names = ("device",)
    params = (devices.NAMES,)
    make_case = compiled_memory.DeletedModelCase
    has_optimizer = forks = True
    tracks = compiled_memory.DeletedModelCase.metrics
    topic = "a model that is compiled, run and deleted"
    has_script = True
