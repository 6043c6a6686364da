"""A tensor that stands for a plan inside a compiled graph, which can hold nothing else."""

from __future__ import annotations

import ctypes
import secrets
import weakref

import torch
from torch import Tensor

from tunedops.graphs.direction import Direction

NOT_SAVED = (
    "a tunedops plan lives in the process that made it, and cannot be part of an exported program."
    " Export a model that is given an edge_index"
)


class _Ticket(ctypes.Structure):
    """Lends its memory to the tensor, so the plan lives until a backward pass lets go of it."""

    _fields_ = (("number", ctypes.c_int64),)
    directions: tuple[Direction, Direction]


_issued: weakref.WeakValueDictionary[int, _Ticket] = weakref.WeakValueDictionary()


def issue(rows: Direction, columns: Direction) -> Tensor:
    if not hasattr(torch, "frombuffer"):  # such a torch has no compiler either
        return torch.empty(0)
    ticket = _Ticket()
    ticket.number, ticket.directions = secrets.randbits(63), (rows, columns)  # no other process's
    _issued[ticket.number] = ticket
    with torch.inference_mode(False):  # or it could never be saved for a backward pass
        return torch.frombuffer(ticket, dtype=torch.int64)


def redeem(handle: Tensor) -> tuple[Direction, Direction]:
    if (ticket := _issued.get(int(handle))) is None:
        raise RuntimeError(NOT_SAVED)
    return ticket.directions
