"""Models in evaluation mode."""

from kernelwatch import Suite
from kernelwatch.measure import devices
from kernelwatch.workloads.around_a_step import inference


class Inference(Suite):
    """`with mode: model(x)`, after `model.eval()`, in workloads/around_a_step/inference.py."""

    version = "1"
    param_names = ("device", "model", "mode")
    params = (devices.NAMES, list(inference.MODELS), list(inference.MODES))
    make_case = inference.InferenceCase
    libraries = {"GCN": "torch_geometric"}  # noqa: RUF012
    tracks = inference.InferenceCase.metrics
    topic = "inference of {model}"
    topic_by_value = {"GCN": "inference of PyG's GCN"}  # noqa: RUF012
    library_by_value = {"GCN": "torch_geometric"}  # noqa: RUF012
    has_script = True
    screened = True
