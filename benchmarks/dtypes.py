"""Dense kernels in each floating-point type, and the machine's ceilings."""

from kernelwatch.measure import devices
from kernelwatch.measure.suite import _Standard, metric
from kernelwatch.workloads.dtypes import ceilings, copies, data, distance, matmul


class Distance(_Standard):
    version = "1"
    param_names = ("device", "size", "p", "dtype", "method")
    params = (devices.NAMES, distance.SIZES, (2, 5), data.DTYPES, list(distance.METHODS))
    make_case = distance.DistanceCase

    track_input_rounding_error = metric("input_rounding_error", "relative error")


class Clone(_Standard):
    version = "1"
    param_names = ("device", "shape", "dtype")
    params = (devices.NAMES, list(copies.SHAPES), data.DTYPES)
    make_case = copies.CloneCase


class Matmul(_Standard):
    version = "1"
    param_names = ("device", "size", "arithmetic")
    params = (devices.NAMES, matmul.SIZES, list(matmul.LIMITS))
    make_case = matmul.MatmulCase

    track_input_rounding_error = metric("input_rounding_error", "relative error")


class Transfer(_Standard):
    version = "1"
    param_names = ("device", "size", "dtype", "direction", "host_memory")
    params = (["cuda"], copies.TRANSFER_SIZES, data.DTYPES, copies.DIRECTIONS, copies.HOST_MEMORY)
    make_case = copies.TransferCase


class Ceiling(_Standard):
    version = "2"
    param_names = ("device", "limit")
    params = (devices.NAMES, ceilings.LIMITS)
    make_case = ceilings.CeilingCase
