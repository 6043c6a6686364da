"""From a matrix's profile, a width, a dtype and a device to a kernel's parameters."""

from __future__ import annotations

import dataclasses
import itertools
import math
from typing import Iterator

import torch

from tunedops.tuning.config import Config, Decision, Profile

_LOCAL_SPAN = 0.15  # up to this, nearby rows gather much the same rows
_PANEL_BYTES = 8 * 2**20  # on a CPU
# Rough figures for a GPU of the Hopper class.
_THREADS = 2**18  # that it holds at once
_L2_SHARE = 24e6  # bytes of one operand that stay cached beside the others
_GROUP_BYTES = 175e3  # the best group is about the root of a pass's gathered bytes over this
_BYTES_AN_ENTRY_REPAYS = 40  # of the row, which each further panel reads and writes again
_MOST_GPU_PANELS = 16
_GATHERS_THAT_REPAY_A_COPY = 24  # of each row of the dense matrix
_GATHERS_THAT_REPAY_TILES = 8
_TILE_BYTES = 128  # a line of the cache
_SLICED_BYTES = 5e8  # a smaller pass ends before the host has launched its copies


def decide(
    profile: Profile, width: int, dtype: torch.dtype, device: torch.device, sddmm: bool = False
) -> Decision:
    """`sddmm` says whether the pass also yields the gradient of the values."""
    size, width = torch.finfo(dtype).bits // 8, max(width, 1)
    if device.type == "cuda":
        decision = _for_gpu(profile, width, size, sddmm)
    else:
        decision = _for_cpu(profile, width, size, sddmm)
    seen = (
        f"{profile.height} rows of {profile.degree:.1f} nonzeros on average and {profile.longest}"
        f" at most; skew {profile.skew:.1f}; span {profile.span:.2f}"
    )
    return Decision(decision.config, (seen, *decision.reasons))


def _for_cpu(profile: Profile, width: int, size: int, sddmm: bool) -> Decision:
    # Independent of the thread count, so that the bits are too.
    group = max(4096, profile.nnz // 256)
    row_bytes = width * size
    touched = profile.sources * row_bytes
    if sddmm:
        touched += _scattered_bytes(profile, size)
    reasons = [f"group {group}: a longer row is split among threads"]

    if touched <= _PANEL_BYTES / 2:
        prefetch = 0
        reasons.append("prefetch 0: all that the pass gathers stays in the cache")
    else:
        prefetch = min(32, max(8, 4096 // row_bytes))
        reasons.append(f"prefetch {prefetch}: the pass reaches into {touched / 1e6:.0f} MB")

    # Each panel costs a pass over the output, which about four nonzeros a row repay.
    panels = min(math.ceil(touched / _PANEL_BYTES), round(profile.degree / 4), 64)
    small_enough = touched <= 6 * _PANEL_BYTES * panels  # for a good part of each to stay cached
    if size >= 4 and panels > 1 and profile.span > _LOCAL_SPAN and small_enough:
        reasons.append(f"panels {panels}: each slice is gathered from often enough to cache it")
    else:
        panels = 1
        reasons.append("panels 1: the gathers are local, or too few to repay more passes")
    return Decision(Config(group, vector=16, panels=panels, prefetch=prefetch), tuple(reasons))


def _scattered_bytes(profile: Profile, size: int) -> int:
    """Over the transpose of sorted edges, the values are read and their gradients are written out
    of order. Each panel then keeps to its own part of both.
    """
    return 2 * size * profile.nnz if profile.column_major else 0


def _for_gpu(profile: Profile, width: int, size: int, sddmm: bool) -> Decision:
    vector = math.gcd(width, 16 // size)
    loads, row_bytes = width // vector, width * size
    lanes = _lanes(profile, loads, row_bytes, sddmm)
    unroll = _unroll(lanes, -(-loads // lanes), vector * size, sddmm)
    panels = _gpu_panels(profile, row_bytes, size) if sddmm else 1
    # One team's row must end well before the pass does, yet a typical row should not need a block.
    gathered = profile.nnz * max(row_bytes, 64) / panels
    # Few rows do need blocks, to fill the device.
    typical = 1.25 * profile.degree / panels if profile.height * lanes >= _THREADS / 4 else 0
    group = min(512, _power_of_two(max(16, math.sqrt(gathered / _GROUP_BYTES), typical)))
    sort_rows, window, why = _row_order(profile, row_bytes, panels, sddmm)
    columns, why_columns = _columns(profile, width, size, sddmm)
    if columns:
        vector = 16 // size
        loads = columns // vector
        lanes = min(16, _power_of_two(loads))
        unroll = 2 if size >= 4 else 4
    tile = 0
    if not columns and not sddmm and _tiles_pay(profile, row_bytes):
        tile = _TILE_BYTES // size
        lanes, unroll, group = _TILE_BYTES // 16, 4, max(group, 128)
    config = Config(group, vector, panels, lanes=lanes, unroll=unroll, tile=tile)
    return Decision(
        dataclasses.replace(config, sort_rows=sort_rows, window=window, columns=columns),
        (
            f"columns {columns}: {why_columns}",
            f"tile {tile}: tiles pay where the dense matrix overflows L2, and one of them does not",
            f"vector {vector}: the widest load that divides a row of {columns or width}",
            f"lanes {lanes}: a row is {loads} loads, and {32 // lanes} rows share a warp",
            f"unroll {unroll}: as many gathers in flight as leave room for enough warps",
            f"group {group}: a longer row would hold up the pass, and gets a whole block",
            f"sort_rows {sort_rows}, window {window}: {why}",
            f"panels {panels}: they pay where long rows scatter their gradients beyond L2",
        ),
    )


def _columns(profile: Profile, width: int, size: int, sddmm: bool) -> tuple[int, str]:
    row_bytes = width * size
    gathers = profile.nnz / max(profile.sources, profile.height, 1)
    if sddmm or gathers < _GATHERS_THAT_REPAY_A_COPY or profile.nnz * row_bytes < _SLICED_BYTES:
        return 0, "a copy of the dense matrix pays only in a large product of long rows"
    is_aligned = row_bytes % 16 == 0
    if not is_aligned and 64 < row_bytes <= 512:
        return -(-row_bytes // 32) * 32 // size, "a padded copy allows the widest loads"
    overflows = profile.sources * row_bytes > 4 * _L2_SHARE and profile.span > _LOCAL_SPAN
    if row_bytes >= 512 and (overflows or not is_aligned):
        if profile.sources * 512 <= 1.5 * _L2_SHARE:
            return 512 // size, "each slice is aligned, and stays in L2"
        if profile.sources * 256 <= 5 * _L2_SHARE:
            return 256 // size, "each slice is aligned, and most of it stays in L2"
    return 0, "a slice of the dense matrix would be no quicker to gather from"


def _tiles_pay(profile: Profile, row_bytes: int) -> bool:
    overflows = profile.sources * row_bytes > 3 * _L2_SHARE and profile.span > _LOCAL_SPAN
    is_reused = profile.nnz >= _GATHERS_THAT_REPAY_TILES * max(profile.sources, profile.height)
    fits = row_bytes % _TILE_BYTES == 0 and profile.sources * _TILE_BYTES <= 1.5 * _L2_SHARE
    return overflows and is_reused and fits


def _lanes(profile: Profile, loads: int, row_bytes: int, sddmm: bool) -> int:
    full = _power_of_two(loads)
    if profile.span <= _LOCAL_SPAN:
        halving_pays = full >= 8
    else:  # scattered gathers need the widest loads to keep half of the lanes busy
        halving_pays = full >= 16 and row_bytes == 16 * loads
    if 16 <= full <= 64 and loads <= 0.75 * full:
        lanes = full // 4  # a quarter of a full team would idle; these take three loads each
    elif sddmm and halving_pays and full <= 32:
        lanes = full // 2  # a smaller team adds up a dot product in fewer steps
    elif full == 8 and row_bytes < 32:
        lanes = 4  # the whole row is one sector of memory
    else:
        lanes = min(32, full)
    few_rows = profile.height * 16 < 1.5 * _THREADS  # to fill the device with small teams
    return max(lanes, min(16, full)) if few_rows else lanes


def _unroll(lanes: int, loads_each: int, load_bytes: int, sddmm: bool) -> int:
    """Registers limit the warps in flight, and those hide latency better than unrolling does."""
    if (lane_bytes := loads_each * load_bytes) <= 8:
        return 8 if lane_bytes <= 4 else 4
    if loads_each == 1:
        return 2
    if sddmm:
        return 2 if (lanes, loads_each) == (16, 2) else 1
    return 2 if lanes < 32 else 1


def _gpu_panels(profile: Profile, row_bytes: int, size: int) -> int:
    if size < 4 or profile.span <= _LOCAL_SPAN:
        return 1
    scattered = _scattered_bytes(profile, size)
    repaid = 1 + int(profile.degree * _BYTES_AN_ENTRY_REPAYS / row_bytes)
    panels = min(math.ceil(scattered / _L2_SHARE), repaid, _MOST_GPU_PANELS)
    return panels if 0 < scattered <= 2 * _L2_SHARE * panels else 1


def _row_order(profile: Profile, row_bytes: int, panels: int, sddmm: bool) -> tuple[bool, int, str]:
    narrow = row_bytes < 128
    if sddmm and narrow and profile.skew < 1:
        return False, 0, "rows this narrow gain more from staying beside their neighbours"
    cached = profile.height * max(row_bytes, 256) <= _L2_SHARE
    # Long rows that start late hold up the end, which counts where the device fills few times.
    tail_counts = profile.degree >= 10 and profile.height <= 2 * _THREADS
    if cached or (tail_counts and not sddmm and profile.span > _LOCAL_SPAN):
        return True, 0, "rows of like length share a warp, and there is no locality to lose"
    window = 128 if narrow and panels == 1 else 1024
    return True, window, "rows of like length share a warp, and neighbours still share the cache"


def candidates(decided: Config, width: int, dtype: torch.dtype, on_gpu: bool) -> Iterator[Config]:
    """The space that `autotune` searches. The decider's own choice comes first."""
    space: dict[str, list[int]]
    if on_gpu:
        widest = min(32, _power_of_two((decided.columns or width) / decided.vector))
        space = {
            "lanes": sorted({max(1, widest // share) for share in (1, 2, 4)}),
            "unroll": [1, 2, 4, 8],
            "group": [32, 128, 512],
            "panels": sorted({1, 2, 4, 2 * decided.panels}),
            "sort_rows": [False, True],
            "window": [0, 1024],
            "columns": sorted({0, decided.columns}),
            "tile": sorted({0, decided.tile}),
        }
    else:
        space = {"prefetch": [0, 4, 8, 16, 32], "panels": [1, 2, 3, 4, 6, 8]}
    if torch.finfo(dtype).bits < 32:
        space["panels"] = [1]
    yield decided
    for values in itertools.product(*space.values()):
        config = dataclasses.replace(decided, **dict(zip(space, values)))  # type: ignore[arg-type]
        if config != decided and (config.sort_rows or not config.window):
            yield config


def _power_of_two(least: float) -> int:
    return 1 << max(0, math.ceil(math.log2(least)))
