"""What the engine has a worker do before it forks, or between two cases on a GPU."""

from __future__ import annotations

import contextlib
import gc

from kernelwatch.measure import libraries


def import_torch() -> None:
    from kernelwatch.measure import allocations, compat, meters, provenance  # noqa: F401

    compat.silence_notices()
    with compat.without_starting_cuda():
        compat.preload()
    for load in (allocations.load_memray, lambda: libraries.require_module("numpy.random")):
        with contextlib.suppress(Exception):  # a case that needs it records the failure
            load()


def import_libraries(modules: list[str], hides_helpers: bool) -> None:
    from kernelwatch.measure import compat

    if hides_helpers:
        libraries.hide_helpers_from_pyg(modules)
    for name in modules:
        # A case imports it again, and records the failure.
        with compat.without_starting_cuda(), contextlib.suppress(Exception):
            libraries.require_module(name)


def start_cuda() -> None:
    import torch

    with contextlib.suppress(Exception):  # the case tries again, and records the failure
        torch.zeros(1, device="cuda")


def tidy_gpu() -> float:
    """Before a further case, so that it counts the same memory as in a process of its own.

    Return the share of the card's memory that the last one took.
    """
    import torch

    if not torch.cuda.is_initialized():
        return 0
    torch.cuda.synchronize()  # raises if the last case has left the GPU unusable
    card = torch.cuda.get_device_properties(torch.cuda.current_device())
    share = torch.cuda.max_memory_reserved() / card.total_memory
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return float(share)
