"""Cutting a layout into tasks of bounded size.

A task is (row, first entry, end entry, slot). With slot -1 it writes its row of the output. The
pieces of a split row write to numbered slots, which a second step adds up in a fixed order. So
there are no atomics, and the same inputs give the same bits.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from tunedops.graphs.layout import SortedRows
from tunedops.tuning.config import Config

_SCRATCH_SHARE = 0.04  # of the output's bytes, for the slots
_FEWEST_SLOTS = 32
_LIGHT_ROW = 16  # entries; such a row holds up no pass, however late it starts


@dataclass(frozen=True, eq=False)
class Sweep:
    """The tasks of one panel."""

    tasks: Tensor  # the pieces of long rows, then the short rows
    pieces: int
    splits: Tensor  # (row, first slot, end slot, unused) for each split row
    slots: int
    accumulate: bool  # add to the output of the sweeps before


@dataclass(frozen=True, eq=False)
class TaskSchedule:
    cols: Tensor
    edges: Tensor | None
    sweeps: list[Sweep]

    @property
    def slots(self) -> int:
        return max(sweep.slots for sweep in self.sweeps)

    def tensors(self) -> list[Tensor | None]:
        tensors = [self.cols, self.edges]
        for sweep in self.sweeps:
            tensors += [sweep.tasks, sweep.splits]
        return tensors


def accumulator(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def schedule(layout: SortedRows, config: Config, dtype: torch.dtype, piece: int) -> TaskSchedule:
    """Rows longer than `config.group` are cut into pieces of about `piece` entries."""
    height = layout.profile.height
    widening = 1 if dtype == accumulator(dtype) else 2
    most_slots = max(_FEWEST_SLOTS, int(_SCRATCH_SHARE * height / widening))
    cols, edges = layout.cols, layout.edges
    degrees = layout.degrees().long()[None]
    # Between panels the sums would be rounded to the output's half precision.
    if config.panels > 1 and widening == 1 and len(cols):
        panel = (cols.double() * (config.panels / layout.profile.sources)).long()
        counts = torch.bincount(panel * height + layout.rows(), minlength=config.panels * height)
        degrees = counts.view(config.panels, height)
        order = torch.cat([torch.where(panel == index)[0] for index in range(config.panels)])
        cols = cols[order]
        edges = order.int() if edges is None else edges[order]
    ends = degrees.reshape(-1).cumsum(0).view_as(degrees)
    sweeps = [
        _sweep(degrees[index], ends[index], config, piece, most_slots, accumulate=index > 0)
        for index in range(len(degrees))
    ]
    return TaskSchedule(cols, edges, sweeps)


def _sweep(
    degrees: Tensor, ends: Tensor, config: Config, piece: int, most_slots: int, accumulate: bool
) -> Sweep:
    starts = ends - degrees
    is_long = degrees > config.group
    is_short = ~is_long
    if accumulate:  # an empty row has nothing to add
        is_short &= degrees > 0
    short = torch.where(is_short)[0]
    if config.sort_rows:
        short = _longest_first(short, degrees)
        if config.window:
            short = _within_windows(short, degrees, config.window)
    short_tasks = torch.stack([short, starts[short], ends[short], torch.full_like(short, -1)], 1)

    long = torch.where(is_long)[0]
    if not len(long):
        return Sweep(short_tasks.int(), 0, short_tasks[:0].int(), 0, accumulate)
    long = _longest_first(long, degrees)  # the slowest must start first
    while True:
        counts = (degrees[long].double() / piece).ceil().long()
        slots = int(counts[counts > 1].sum())
        if slots <= most_slots:
            break
        piece *= 2
    # The split rows are the longest, so they come first and a piece's number is its slot.
    firsts = counts.cumsum(0) - counts
    owner = torch.repeat_interleave(counts)
    number, rows = torch.arange(len(owner), device=owner.device), long[owner]
    size = (degrees[long].double() / counts).ceil().long()[owner]
    begin = torch.min(starts[rows] + (number - firsts[owner]) * size, ends[rows])
    slot = number.masked_fill(number >= slots, -1)
    pieces = torch.stack([rows, begin, torch.min(begin + size, ends[rows]), slot], 1)
    splits = torch.stack([long, firsts, firsts + counts, counts], 1)[counts > 1]
    return Sweep(
        torch.cat([pieces, short_tasks]).int(), len(pieces), splits.int(), slots, accumulate
    )


def _longest_first(rows: Tensor, degrees: Tensor) -> Tensor:
    return rows[(rows - degrees[rows] * len(degrees)).argsort()]


def _within_windows(rows: Tensor, degrees: Tensor, window: int) -> Tensor:
    """Sorted rows, back among their neighbours. Heavy ones stay ahead, or they would end last."""
    lengths = degrees[rows]
    is_light = lengths <= (2 * lengths.double().mean()).clamp(min=_LIGHT_ROW)
    windows = (rows.double() / window).long().add_(1).masked_fill_(~is_light, 0)
    return rows[(windows * len(rows) + torch.arange(len(rows), device=rows.device)).argsort()]
