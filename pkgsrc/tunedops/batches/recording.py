"""CUDA graphs."""

from __future__ import annotations

import contextlib
import gc
import itertools
import weakref
from typing import Any, Callable, ContextManager, Iterator

import torch

from tunedops.batches.refusal import NotCapturable, users_line_in

_OTHER_STREAMS = 3


class GraphRecorder:
    """Tests put another in its place, to run all the rest on a CPU."""

    device_type = "cuda"

    def __init__(self) -> None:
        self._streams: dict[torch.device, list[torch.cuda.Stream]] = {}
        self._graphs: weakref.WeakKeyDictionary[Any, torch.device] = weakref.WeakKeyDictionary()

    def random_state_kept(self, device: torch.device) -> ContextManager[Any]:
        kept: ContextManager[Any] = torch.random.fork_rng([device])
        return kept

    @contextlib.contextmanager
    def aside(self, device: torch.device) -> Iterator[None]:
        """On the stream that is recorded, which needs its own workspaces before that."""
        if device not in self._streams:
            self._streams[device] = [torch.cuda.Stream(device) for _ in range(1 + _OTHER_STREAMS)]
        torch.cuda.synchronize(device)
        try:
            with torch.cuda.device(device), torch.cuda.stream(self._streams[device][0]):
                yield
        finally:
            torch.cuda.synchronize(device)

    def other_streams(self, device: torch.device) -> Callable[[], ContextManager[Any]]:
        """They take turns, in the same order in each run."""
        streams = itertools.cycle(self._streams[device][1:])
        return lambda: torch.cuda.stream(next(streams))

    def record(self, work: Callable[[], None], device: torch.device) -> Callable[[], None]:
        """What repeats the work's kernels. It is to be called `aside`."""
        # A step's graphs share their memory: what they leave in it is copied out at once.
        sharing = [graph for graph, its_device in self._graphs.items() if its_device == device]
        pool = sharing[0].pool() if sharing else torch.cuda.graph_pool_handle()
        graph = torch.cuda.CUDAGraph()
        with _no_collections():
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                with _no_waits():
                    work()
            except BaseException:
                _abandon(graph, pool, device)
                raise
            try:
                graph.capture_end()
            except RuntimeError:
                _recover(pool, device)
                raise
        self._graphs[graph] = device
        return graph.replay


@contextlib.contextmanager
def _no_collections() -> Iterator[None]:
    """Freeing an older graph would spoil the recording."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def _no_waits() -> Iterator[None]:
    """torch then raises before it waits for the GPU, which would spoil the recording."""
    usual = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    except RuntimeError as error:
        if "synchronizing" in str(error) or "between CPU and CUDA" in str(error):
            raise NotCapturable(
                f"it waits for the GPU, or copies to it ({users_line_in(error)})"
            ) from error
        raise
    finally:
        torch.cuda.set_sync_debug_mode(usual)


def _abandon(graph: torch.cuda.CUDAGraph, pool: Any, device: torch.device) -> None:
    try:
        graph.capture_end()
    except RuntimeError:
        _recover(pool, device)


def _recover(pool: Any, device: torch.device) -> None:
    """A spoiled recording leaves torch's allocator and generator believing that it goes on."""
    with contextlib.suppress(RuntimeError):
        torch._C._cuda_endAllocateToPool(device.index, pool)
    empty = torch.cuda.CUDAGraph()
    empty.capture_begin(capture_error_mode="thread_local")
    empty.capture_end()
