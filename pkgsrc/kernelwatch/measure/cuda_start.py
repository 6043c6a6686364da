"""Keeping CUDA unstarted in a fork server: once it has started, no fork can use a GPU."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from typing import Callable, Iterator
from unittest import mock

import torch

_CUDA_ERROR_NOT_INITIALIZED = 3


@contextlib.contextmanager
def avoided() -> Iterator[None]:
    """Meanwhile torch answers without CUDA what libraries ask it on import, as PyG does."""
    name = "PYTORCH_NVML_BASED_CUDA_CHECK"  # for `torch.cuda.is_available()`
    was_set = name in os.environ
    os.environ.setdefault(name, "1")
    show = functools.partial(_in_a_fork, torch.__config__.show)
    try:
        with mock.patch.object(torch.__config__, "show", show):
            yield
    finally:
        if not was_set:
            del os.environ[name]


def has_happened() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    status = driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
    return bool(status != _CUDA_ERROR_NOT_INITIALIZED)


def _in_a_fork(ask: Callable[[], str]) -> str:
    reading, writing = os.pipe()
    child = os.fork()
    if not child:
        try:
            with open(writing, "w") as pipe:
                pipe.write(ask())
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return answer
