"""The graphs that have come lately, kept for as long as the caller keeps their tensors."""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from typing import Callable, NamedTuple, Sequence, TypeVar, cast

import torch
from torch import Tensor

from tunedops.backends import grouping
from tunedops.backends.dispatch import has_kernels
from tunedops.graphs.edges import CALLS_BEFORE_A_PLAN, version_of

Made = TypeVar("Made")

_MOST_GRAPHS = 4


class _Remembered(NamedTuple):
    kind: object
    indices: list[Tensor]  # copies
    made: object
    owners: dict[int, weakref.ref[Tensor]]  # the caller's tensors that have come with them, by id
    versions: dict[int, int | None]  # of the private ones, when they last came


class _Visits(NamedTuple):
    """Of a tensor on a GPU."""

    tensor: weakref.ref[Tensor]
    version: int
    calls: int  # that it has come to with this version


_graphs: dict[int, _Remembered] = {}  # by id, the latest last
_met: deque[_Visits] = deque(maxlen=_MOST_GRAPHS)
_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
_is_capturing = getattr(torch.cuda, "is_current_stream_capturing", bool)


def is_borrowed(graph: Tensor) -> bool:
    """Counts a call. Comparing indices would wait for a GPU, so there a graph is not remembered
    until the very same tensor has kept coming back.
    """
    if not graph.is_cuda or not has_kernels(graph.device):
        return False
    if grouping.is_deterministic():
        return _is_capturing()
    if (version := version_of(graph)) is None:  # a refilled buffer would be planned every time
        return True
    calls = 1
    with _lock:
        for position, visits in enumerate(_met):
            if visits.tensor() is graph:
                if visits.version == version:
                    calls += visits.calls
                del _met[position]
                break
        _met.appendleft(_Visits(weakref.ref(graph), version, calls))
    return calls <= CALLS_BEFORE_A_PLAN or _is_capturing()


def remembered(
    owner: Tensor,
    kind: object,
    indices: Sequence[Tensor],
    make: Callable[..., Made],
    *,
    is_private: bool = False,
) -> Made:
    """What was made for equal indices lately, or what `make` makes of copies of these.

    The contents are compared: an address or a version counter would miss some edits in place.
    An owner that `is_private` to a layer gets no such edits, which spares a wait for a GPU.
    """
    version = version_of(owner) if is_private else None
    owner = owner if owner._base is None else owner._base
    kind = (kind, [(index.device, index.dtype) for index in indices])
    with _lock:
        graph = _find(owner, kind, indices, version)
        if graph is None:
            copies = [index.clone(memory_format=torch.contiguous_format) for index in indices]
            graph = _Remembered(kind, copies, make(*copies), {}, {})
        _keep(graph, owner)
        graph.versions[id(owner)] = version
    return cast(Made, graph.made)


def _find(
    owner: Tensor, kind: object, indices: Sequence[Tensor], version: int | None
) -> _Remembered | None:
    for graph in reversed(list(_graphs.values())):
        is_known = version is not None and graph.versions.get(id(owner)) == version
        if graph.kind == kind and (is_known or all(map(torch.equal, graph.indices, indices))):
            return graph
    return None


def _keep(graph: _Remembered, owner: Tensor) -> None:
    key, owner_key = id(graph), id(owner)

    def release(_: object) -> None:
        """Without the lock, which the thread that frees the tensor may be holding."""
        if kept := _graphs.get(key):
            kept.owners.pop(owner_key, None)
            kept.versions.pop(owner_key, None)
            if not kept.owners:
                _graphs.pop(key, None)

    if owner_key not in graph.owners:
        graph.owners[owner_key] = weakref.ref(owner, release)
    _graphs.pop(key, None)
    _graphs[key] = graph
    for oldest in list(_graphs)[:-_MOST_GRAPHS]:
        _graphs.pop(oldest, None)


def clear_cache() -> None:
    """Forget the graphs that `matmul`, `attention` and the layers have met."""
    with _lock:
        _graphs.clear()
        _met.clear()
