"""Running code in a process that has not yet used torch's threads or CUDA, as asv's have not."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

from kernelwatch.measure import isolation, meters

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["kernelwatch.measure.isolation", "torch.fx.experimental.symbolic_shapes"]
)


def _call(function, arguments, env):
    os.environ.update(env)
    return function(*arguments)


def call(function, *arguments, **env):
    with ProcessPoolExecutor(1, _CONTEXT) as pool:
        return pool.submit(_call, function, arguments, env).result()


def measure(case, **env):
    return call(isolation.measure, case, **{"KERNELWATCH_ONE_SAMPLE": "1", **env})


def outcomes(readings):
    """A call that waits for the GPU has no device time, and that is no fault."""
    pairs = {(reading.outcome.value, reading.reason) for reading in readings.values()}
    return pairs - {("unsupported", meters.CALL_WAITS)}
