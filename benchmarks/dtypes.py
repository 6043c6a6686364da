"""Dense kernels in each floating-point type, and the machine's ceilings."""

from kernelwatch import StandardSuite
from kernelwatch.measure import devices
from kernelwatch.workloads.dtypes import ceilings, copies, data, distance, matmul


class Distance(StandardSuite):
    """The p-norm of `a - b`, in workloads/dtypes/distance.py.

    numpy              numpy.linalg.norm(a - b, p)
    pairwise_distance  torch.nn.functional.pairwise_distance(a[None], b[None], p, eps=0.0)
    vector_norm        torch.linalg.vector_norm(a - b, p)
    tunedops           tunedops.distance(a, b, p)
    """

    version = "1"
    param_names = ("device", "size", "p", "dtype", "method")
    rivals = ("dtype", "method")
    params = (devices.NAMES, distance.SIZES, (2, 5), data.DTYPES, list(distance.METHODS))
    make_case = distance.DistanceCase
    libraries = distance.LIBRARIES
    tracks = distance.DistanceCase.metrics
    topic = "`{method}` in {dtype}"
    library_by_value = {**distance.LIBRARIES, "tunedops": "tunedops"}  # noqa: RUF012
    has_script = True


class Clone(StandardSuite):
    """`tensor.clone()`, in workloads/dtypes/copies.py."""

    version = "1"
    param_names = ("device", "shape", "dtype")
    rivals = ("dtype",)
    params = (devices.NAMES, list(copies.SHAPES), data.DTYPES)
    make_case = copies.CloneCase
    topic = "`Tensor.clone` in {dtype}"
    has_script = True


class Matmul(StandardSuite):
    """`a @ b` of square matrices, in workloads/dtypes/matmul.py."""

    version = "1"
    param_names = ("device", "size", "arithmetic")
    rivals = ("arithmetic",)
    params = (devices.NAMES, matmul.SIZES, list(matmul.LIMITS))
    make_case = matmul.MatmulCase
    tracks = matmul.MatmulCase.metrics
    topic = "`torch.matmul` in {arithmetic}"
    has_script = True


class Transfer(StandardSuite):
    """`target.copy_(source)` between the host and the GPU, in workloads/dtypes/copies.py."""

    version = "1"
    param_names = ("device", "size", "dtype", "direction", "host_memory")
    rivals = ("dtype", "host_memory")
    params = (["cuda"], copies.TRANSFER_SIZES, data.DTYPES, copies.DIRECTIONS, copies.HOST_MEMORY)
    make_case = copies.TransferCase
    topic = "a copy {direction}"
    has_script = True


class Ceiling(StandardSuite):
    """`target.copy_(source)`, `source.sum()` or `a @ b`, in workloads/dtypes/ceilings.py."""

    version = "2"
    param_names = ("device", "limit")
    params = (devices.NAMES, ceilings.LIMITS)
    make_case = ceilings.CeilingCase
    topic = "`torch.matmul` of large matrices in {limit}"
    topic_by_value = {  # noqa: RUF012
        "copy": "`Tensor.copy_` of a large tensor",
        "read": "`Tensor.sum` of a large tensor",
    }
    has_script = True
