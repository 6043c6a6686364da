"""Preparing a graph with NumPy and SciPy, and bringing it to torch."""

from kernelwatch import Suite
from kernelwatch.workloads.around_a_step import numpy_calls, scipy_calls, torch_conversions


class NumPy(Suite):
    """The `call` itself, in workloads/around_a_step/numpy_calls.py."""

    version = "1"
    param_names = ("device", "call")
    params = (["cpu"], list(numpy_calls.CALLS))
    make_case = numpy_calls.NumPyCase
    libraries = {"cpu": "numpy"}  # noqa: RUF012
    tracks = numpy_calls.NumPyCase.metrics
    topic = "{call}"
    topic_by_value = {  # noqa: RUF012
        "np.unique(many_candidates)": "`np.unique` of 200,000 integers",
        "features[rows]": "NumPy's {call}",
        "edge_index[:, mask]": "NumPy's {call}",
        "x / x.sum(1, keepdims=True)": "NumPy's {call}",
        "(x - x.mean(0)) / x.std(0)": "NumPy's {call}",
    }
    library = "numpy"
    has_script = True
    screened = True


class SciPy(Suite):
    """The `call` itself, in workloads/around_a_step/scipy_calls.py. `sp` is scipy.sparse."""

    version = "1"
    param_names = ("device", "call")
    params = (["cpu"], list(scipy_calls.CALLS))
    make_case = scipy_calls.SciPyCase
    libraries = {"cpu": scipy_calls.MODULES}  # noqa: RUF012
    tracks = scipy_calls.SciPyCase.metrics
    topic = "SciPy's {call}"
    library = "scipy"
    has_script = True
    screened = True


class Torch(Suite):
    """The `call` itself, in workloads/around_a_step/torch_conversions.py."""

    version = "1"
    param_names = ("device", "call")
    params = (["cpu"], list(torch_conversions.CALLS))
    make_case = torch_conversions.ConversionCase
    libraries = {  # noqa: RUF012
        "torch.from_numpy(array)": "numpy",
        "torch.tensor([rows, cols])": "numpy",
        "tensor[array]": "numpy",
        "tensor.numpy()": "numpy",
        "negative_sampling(edge_index)": "numpy torch_geometric",
        "to_undirected(edge_index)": "torch_geometric",
    }
    tracks = torch_conversions.ConversionCase.metrics
    topic = "{call}"
    topic_by_value = {  # noqa: RUF012
        "negative_sampling(edge_index)": "PyG's {call}",
        "to_undirected(edge_index)": "PyG's {call}",
    }
    library_by_value = {  # noqa: RUF012
        "negative_sampling(edge_index)": "torch_geometric",
        "to_undirected(edge_index)": "torch_geometric",
    }
    has_script = True
    screened = True
