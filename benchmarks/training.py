"""A training step of GCN (2 layers, hidden 16) and GIN (5 layers, hidden 64)."""

from kernelwatch import StandardSuite
from kernelwatch.measure import devices
from kernelwatch.workloads.training import case, layers


class Training(StandardSuite):
    """`cross_entropy(model(x), y).backward()` and `Adam.step()`, in workloads/training/case.py."""

    version = "1"
    param_names = ("device", "model", "graph", "backend")
    rivals = ("backend",)
    params = (devices.NAMES, case.MODELS, list(case.GRAPHS), layers.NAMES)
    make_case = case.TrainingCase
    libraries = layers.LIBRARIES
    legend = layers.LEGEND
    topic = "a training step of {model} with {backend}"
    has_script = True
