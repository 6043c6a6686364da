"""Running code as the engine does, in a process that has used neither torch's threads nor CUDA."""

import atexit
import base64
import contextlib
import functools
import os
import pickle
import sys
from pathlib import Path
from unittest import mock

from kernelwatch.engine import passes
from kernelwatch.engine.cases import Case, CaseKind, Side, StackFunction, Target
from kernelwatch.engine.workers import CaseOnSide
from kernelwatch.measure import meters
from kernelwatch.measure.record import metric_names_for
from kernelwatch.measure.serving.request import Request

_TESTS = Path(__file__).parents[1]
_PATH = [str(_TESTS), str(_TESTS.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
SIDE = Side("", Path(sys.executable), {"PYTHONPATH": os.pathsep.join(_PATH)})


@functools.cache
def opened():
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(passes.opened())


def unpickled(text, env):
    os.environ.update(env)
    return pickle.loads(base64.b64decode(text))


def order(case, side=SIDE, request=None, **env):
    targets = tuple(Target(metric, None, "", metric) for metric in metric_names_for(case))
    text = base64.b64encode(pickle.dumps(case)).decode()
    make, load = (
        StackFunction.with_arguments(f"{__name__}:unpickled", text, env),
        StackFunction.with_arguments("os:getpid"),
    )
    described = Case("", (), targets, make, load, CaseKind.BUILT_IN)
    return passes.Order(side, described, targets, request or Request())


def measure(case, request=None, **env):
    env = {"KERNELWATCH_ONE_SAMPLE": "1", **env}
    opened().workers.prepare([CaseOnSide(SIDE, order(case).case)])  # before any variable is set
    with mock.patch.dict(os.environ, env):  # the limits are the host's
        return opened().alone([order(case, request=request, **env)])[0].readings


def outcomes(readings):
    """A call that waits for the GPU has no device time, and that is no fault."""
    pairs = {(reading.outcome.value, reading.reason) for reading in readings.values()}
    return pairs - {("unsupported", meters.CALL_WAITS)}
