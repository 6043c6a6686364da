"""Whole training steps, with loading and Adam: PyG's ways against tunedops'."""

from kernelwatch import Suite
from kernelwatch.measure import devices
from kernelwatch.workloads.whole_steps.case import WholeStepCase
from kernelwatch.workloads.whole_steps.tasks import TASKS
from kernelwatch.workloads.whole_steps.ways import WAYS


class WholeStep(Suite):
    """The next batch, its loss, `backward()` and `Adam.step()`, in workloads/whole_steps/case.py.

    PyG                   the model as it is, on an edge_index
    PyG-CSR               the same, on a sparse matrix
    PyG-compiled          torch.compile(model)
    PyG-workers           PyG's DataLoader with workers
    PyG-compiled-workers  both
    tunedops              tunedops.accelerate(model)
    tunedops-compiled     the same, and torch.compile(model)
    tunedops-captured     accelerate, and tunedops.capture(step), with tunedops.DataLoader
    """

    version = "1"
    param_names = ("device", "model", "way")
    rivals = ("way",)
    params = (devices.NAMES, list(TASKS), list(WAYS))
    make_case = WholeStepCase
    libraries = dict.fromkeys(WAYS, "torch_geometric")
    has_optimizer = True
    tracks = WholeStepCase.metrics
    topic = "a whole training step of {model} with {way}"
    library = "torch_geometric"
    library_by_value = {  # noqa: RUF012
        "tunedops": "tunedops",
        "tunedops-compiled": "tunedops",
        "tunedops-captured": "tunedops",
    }
