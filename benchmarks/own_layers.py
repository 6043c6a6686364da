"""Subclasses of PyG's `MessagePassing`, as its users write them."""

from kernelwatch import Suite
from kernelwatch.measure import devices
from kernelwatch.workloads.around_a_step import layer_calls


class OwnLayer(Suite):
    """The `call` itself, on the layers in workloads/around_a_step/own_layers.py."""

    version = "1"
    param_names = ("device", "call")
    params = (devices.NAMES, list(layer_calls.CALLS))
    make_case = layer_calls.OwnLayerCase
    libraries = dict.fromkeys(devices.NAMES, "torch_geometric")
    tracks = layer_calls.OwnLayerCase.metrics
    topic = "a `MessagePassing` layer's {call}"
    library = "torch_geometric"
    has_script = True
    screened = True
