"""Wrapping asv's functions, and showing our errors as asv shows its own."""

from __future__ import annotations

import errno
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
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise util.UserError(str(error)) from None
        raise util.UserError(
            f"The disk is full ({error}). The stored results are whole. Make room, and repeat the"
            " command."
        ) from None


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace `owner.name` with `wrapper(original, ...)`. Doing it twice changes nothing."""
    original = getattr(owner, name)
    wrappers = getattr(original, "kernelwatch_wrappers", ())
    if wrapper in wrappers:
        return

    @functools.wraps(original)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        with as_asv_errors():
            return wrapper(original, *arguments, **options)

    wrapped.__dict__["kernelwatch_wrappers"] = (*wrappers, wrapper)
    unbound = isinstance(inspect.getattr_static(owner, name), classmethod | staticmethod)
    setattr(owner, name, staticmethod(wrapped) if unbound else wrapped)
