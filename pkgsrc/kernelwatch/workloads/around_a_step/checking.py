"""Comparing a result with its reference. Its parts may be tensors, arrays, lists or numbers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable

import numpy as np
import torch
from torch import Tensor

from kernelwatch.measure import accuracy
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.workloads.checked_calls import CheckedCall
from kernelwatch.workloads.message_passing.comparing import as_array, as_tuple, largest_error

LIMIT = 1e-4  # of the relative error; float32 rounding stays under 1e-5


def checked_call(
    call: Callable[[], Any],
    expected: Callable[[], Any],
    parts_of: Callable[[Any], Any] = as_tuple,
    limit: float = LIMIT,
) -> CheckedCall:
    """`parts_of` a result and `expected` each give one part or a tuple. Integers must be exact."""

    def error_of(result: Any) -> accuracy.Error:
        found, wanted = as_tuple(parts_of(result)), as_tuple(expected())
        if len(found) != len(wanted):
            reason = f"the result has {len(found)} parts; expected {len(wanted)}"
            raise NoNumber(Outcome.WRONG, reason)
        tensors = [_as_tensor(part) for part in found]
        return largest_error(tensors, [np.array(as_array(part)) for part in wanted])

    return CheckedCall(call, None, limit, torch.float32, bytes=0, error_of=error_of)


def _as_tensor(part: Any) -> Tensor:
    if isinstance(part, Tensor):
        return part.detach().cpu()
    return torch.from_numpy(np.array(part))


@dataclass(frozen=True)
class PreparingCall:
    """One call that prepares a graph. Each function gets the graph's inputs first."""

    call: Callable[[Any], Any]
    expected: Callable[[Any], Any]
    # What is compared, where the result itself cannot be: it is random, or has ties in any order.
    compared: Callable[[Any, Any], Any] = lambda graph, result: result

    def on(self, graph: Any) -> CheckedCall:
        return checked_call(
            lambda: self.call(graph),
            lambda: self.expected(graph),
            lambda result: self.compared(graph, result),
        )
