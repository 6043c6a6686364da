"""Wrapping asv's functions, and showing our errors as asv shows its own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from asv import util

from kernelwatch.errors import UserError


@contextmanager
def as_asv_errors() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise util.UserError(str(error)) from None


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace `owner.name` with `wrapper(original, ...)`. Doing it twice changes nothing."""
    original = getattr(owner, name)
    if hasattr(original, "kernelwatch_wrapper"):
        return

    @functools.wraps(original)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        with as_asv_errors():
            return wrapper(original, *arguments, **options)

    wrapped.__dict__["kernelwatch_wrapper"] = wrapper
    setattr(owner, name, staticmethod(wrapped) if inspect.ismethod(original) else wrapped)
