"""A tensor that stands for a plan inside a compiled graph, which can hold nothing else."""

from __future__ import annotations

import ctypes
import weakref

import torch
from torch import Tensor

from tunedops._side import Side


class _Ticket(ctypes.Structure):
    """Lends its memory to the tensor, so the plan lives until a backward pass lets go of it."""

    _fields_ = (("number", ctypes.c_int64),)
    sides: tuple[Side, Side]


_issued: weakref.WeakValueDictionary[int, _Ticket] = weakref.WeakValueDictionary()


def issue(rows: Side, columns: Side) -> Tensor:
    if not hasattr(torch, "frombuffer"):  # such a torch has no compiler either
        return torch.empty(0)
    ticket = _Ticket()
    ticket.number, ticket.sides = id(ticket), (rows, columns)
    _issued[id(ticket)] = ticket
    with torch.inference_mode(False):  # or it could never be saved for a backward pass
        return torch.frombuffer(ticket, dtype=torch.int64)


def redeem(handle: Tensor) -> tuple[Side, Side]:
    return _issued[int(handle)].sides
