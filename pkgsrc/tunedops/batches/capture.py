"""A whole step as one CUDA graph. The machinery is imported only where it can run."""

from __future__ import annotations

import functools
import sys
import warnings
from typing import Any, Callable, TypeVar, cast

import torch

Step = TypeVar("Step", bound=Callable[..., Any])
REPLAYED = "replayed"
_CAN_CAPTURE = sys.version_info >= (3, 10) and hasattr(
    getattr(torch, "compiler", None), "set_stance"
)


class NotCapturedWarning(UserWarning):
    """A step gives its usual result at its usual speed."""


class _PlainStep:
    def __init__(self, step: Callable[..., Any], reason: str) -> None:
        self._step, self.status = step, f"plain: {reason}"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._step(*args, **kwargs)


def capture(step: Step) -> Step:
    """Replay this step as one CUDA graph, even if its batches of graphs differ in size.

    The first two calls run plainly. So does any call that a replay would get wrong, and a
    `NotCapturedWarning` says why. On a CPU the step just runs.
    """
    if not callable(step):
        raise TypeError(f"step must be a function, not a {type(step).__name__}")
    runner = _runner(step)

    @functools.wraps(step, updated=())
    def captured_step(*args: Any, **kwargs: Any) -> Any:
        return runner(*args, **kwargs)

    captured_step._tunedops_runner = runner  # type: ignore[attr-defined]
    return cast(Step, captured_step)


def captured(step: Callable[..., Any]) -> str:
    """What happened in the latest call: "replayed", "not run yet", or "plain: " and the reason."""
    runner = getattr(step, "_tunedops_runner", None)
    if runner is None:
        raise TypeError("step must be a function that tunedops.capture returned")
    status: str = runner.status
    return status


def _runner(step: Callable[..., Any]) -> Callable[..., Any]:
    if not torch.cuda.is_available():
        return _PlainStep(step, "there is no GPU")
    if not _CAN_CAPTURE:
        reason = "capturing needs Python 3.10 and torch 2.6, or later ones"
        message = f"tunedops runs this step plainly, because {reason}"
        warnings.warn(message, NotCapturedWarning, stacklevel=3)
        return _PlainStep(step, reason)
    from tunedops.batches.recording import GraphRecorder
    from tunedops.batches.steps import CapturedStep

    return CapturedStep(step, GraphRecorder())
