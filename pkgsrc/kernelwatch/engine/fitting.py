"""Decides how many processes can share a ring without running out of memory.

All processes of a ring are alive at once. Rivals, such as the backends of one graph, should share a
ring, since only then can they be ranked closely. What each process took when it ran alone tells
whether they can. If that proves wrong, the case is kept further apart and the round is taken again.
"""

from __future__ import annotations

from collections.abc import Mapping

from kernelwatch.engine.case_progress import CaseProgress, Separation
from kernelwatch.engine.cases import Side
from kernelwatch.engine.passes import Order, Report
from kernelwatch.measure import hardware
from kernelwatch.measure.record import Outcome

_USABLE_SHARE = 0.6  # of the memory that is available, and of a GPU's, for one ring
_MOST_PROCESSES = 96  # in one ring
_CONTEXT_SHARE = 0.01  # of a GPU's memory, which a process takes by starting CUDA

RingOrders = dict[CaseProgress, list[Order]]


def load_on_memory(progress: CaseProgress, processes: int) -> float:
    """The share of one ring's room that so many processes of a case take. Above 1 is too much."""
    footprints = progress.footprints.values()
    host_share = max(one.bytes for one in footprints) / hardware.available_memory()
    gpu_share = max(one.gpu_share for one in footprints)
    if progress.case.needs_cuda:
        gpu_share += _CONTEXT_SHARE
    each = max(host_share / _USABLE_SHARE, gpu_share / _USABLE_SHARE, 1 / _MOST_PROCESSES)
    return processes * each


def split_into_rings(rivals: RingOrders, loads: Mapping[CaseProgress, float]) -> list[RingOrders]:
    """Each case joins the ring of the one before it, if both may share one and there is room."""
    rings: list[RingOrders] = []
    room = 0.0  # in the last ring
    for progress, orders in rivals.items():
        is_separated = progress.separation is not Separation.NONE
        if is_separated or loads[progress] > room:
            rings.append({})
            room = 1.0
        rings[-1][progress] = orders
        room = 0.0 if is_separated else room - loads[progress]
    return rings


def may_have_been_crowded(progress: CaseProgress, reports: Mapping[Side, Report]) -> bool:
    """Whether a failure in this round could be the fault of the other processes in its ring."""
    if progress.separation is Separation.OF_SIDES:
        return False
    symptoms = [Outcome.OUT_OF_MEMORY, Outcome.TIMED_OUT]
    if progress.case.needs_cuda:
        symptoms.append(Outcome.CRASHED)  # a GPU may admit only one process
    for side, report in reports.items():
        # A baseline has not run alone, so it may simply be unable. It gets one more try.
        has_had_its_try = side.is_baseline and progress.separation is not Separation.NONE
        if report.has_outcome(*symptoms) and not has_had_its_try:
            return True
    return False
