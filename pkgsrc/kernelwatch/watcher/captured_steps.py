"""Watching a step that `tunedops.capture` replays as a CUDA graph.

It refuses a step that does anything in Python, as the watcher does. And it rehearses the step
several times before it records it, which must not count as training.
"""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable, ContextManager

import torch

MODULE = "tunedops.batches.steps"


def unobserved(method: Callable[..., Any]) -> Callable[..., Any]:
    def run_unobserved(*arguments: Any) -> Any:
        with torch._C.DisableTorchFunction():
            return method(*arguments)

    onlookers: set[object] = getattr(sys.modules["tunedops.batches.reads"], "ONLOOKERS", set())
    onlookers.add(run_unobserved.__code__)
    return run_unobserved


def follow(
    steps: Any,
    during_a_call: Callable[[], ContextManager[None]],
    during_rehearsals: Callable[[], ContextManager[None]],
) -> None:
    """`steps` is that module."""
    steps.CapturedStep.__call__ = _within(during_a_call, steps.CapturedStep.__call__)
    steps.Replay.__init__ = _within(during_rehearsals, steps.Replay.__init__)


def _within(
    context: Callable[[], ContextManager[None]], method: Callable[..., Any]
) -> Callable[..., Any]:
    @functools.wraps(method)
    def run_within(instance: Any, /, *arguments: Any, **options: Any) -> Any:
        with context():
            return method(instance, *arguments, **options)

    return run_within
