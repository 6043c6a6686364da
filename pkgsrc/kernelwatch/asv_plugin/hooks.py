"""How a patch is applied to asv, and how our errors reach asv's user.

asv prints its own `UserError` as one line, and any other exception as a traceback. So whatever a
patch raises for the user is converted on its way out.
"""

from __future__ import annotations

import errno
import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from asv import util

from kernelwatch.errors import UserError

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def as_asv_errors() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise util.UserError(str(error)) from None
    except OSError as error:
        if error.errno in _DISK_FULL:
            raise util.UserError(
                f"The disk is full ({error}). The stored results are whole. Make room, and repeat"
                " the command."
            ) from None
        raise util.UserError(str(error)) from None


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
    if isinstance(inspect.getattr_static(owner, name), classmethod | staticmethod):
        setattr(owner, name, staticmethod(wrapped))  # `original` is bound to its class already
    else:
        setattr(owner, name, wrapped)
