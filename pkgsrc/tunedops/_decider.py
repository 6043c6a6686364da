"""From a matrix's profile, a width, a dtype and a device to a kernel's parameters.

`python -m kernelwatch.studies decider` checks the rules on graphs that they were not fitted to.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from typing import Iterator

import torch

from tunedops._config import Config, Decision, Profile

_PANEL_BYTES = 8 * 2**20
# Rough figures for a GPU of the Hopper class.
_THREADS = 2**18  # that it holds at once
_GATHERED_PER_STEP = 5e6  # bytes that the device gathers while one team makes one dependent step
_L2_SHARE = 24e6  # bytes of values and their gradients that stay cached beside the gathers


def decide(
    profile: Profile, width: int, dtype: torch.dtype, device: torch.device, dots: bool = False
) -> Decision:
    """`dots` says whether the pass also yields the gradient of the values."""
    size, width = torch.finfo(dtype).bits // 8, max(width, 1)
    if device.type == "cuda":
        decision = _for_gpu(profile, width, size, dots)
    else:
        decision = _for_cpu(profile, width, size)
    seen = (
        f"{profile.height} rows of {profile.degree:.1f} entries on average and {profile.longest} at"
        f" most; skew {profile.skew:.1f}; span {profile.span:.2f}"
    )
    return Decision(decision.config, (seen, *decision.reasons))


def _for_cpu(profile: Profile, width: int, size: int) -> Decision:
    # Independent of the thread count, so that the bits are too.
    group = max(4096, profile.entries // 256)
    row_bytes = width * size
    dense_bytes = profile.sources * row_bytes
    reach = min(1.0, 4 * profile.span) * dense_bytes  # what the gathers of nearby rows cover
    reasons = [f"group {group}: a longer row is split among threads"]

    if reach <= 2**20:
        prefetch = 0
        reasons.append("prefetch 0: the gathered rows stay in the core's own cache")
    else:
        prefetch = min(32, max(8, 4096 // row_bytes))
        reasons.append(f"prefetch {prefetch}: the gathers cover {reach / 1e6:.0f} MB")

    # Each panel costs a pass over the output, which about five entries a row repay.
    panels = min(math.ceil(dense_bytes / _PANEL_BYTES), round(profile.degree / 5), 64)
    if size >= 4 and panels > 1 and reach > 1.5 * _PANEL_BYTES >= dense_bytes / panels / 1.5:
        reasons.append(f"panels {panels}: each slice is gathered from often enough to cache it")
    else:
        panels = 1
        reasons.append("panels 1: the gathers are local, or too few to repay more passes")
    return Decision(Config(group, vector=16, panels=panels, prefetch=prefetch), tuple(reasons))


def _for_gpu(profile: Profile, width: int, size: int, dots: bool) -> Decision:
    vector = math.gcd(width, 16 // size)
    loads, row_bytes = width // vector, width * size
    lanes = min(32, _power_of_two(loads))
    if lanes >= 4 and loads <= 0.75 * lanes and profile.height * lanes / 4 >= _THREADS:
        lanes //= 4  # a quarter of the lanes would idle; these take three loads each
    # Registers limit the warps in flight, and those hide latency better than unrolling does.
    unroll = 2 if loads <= lanes or (lanes < 32 and not dots) else 1
    if profile.entries * lanes < 8 * _THREADS and loads <= lanes:
        unroll = 8  # too little work to fill the device, so only the longest chain of steps counts
    # One team's row must end well before the pass does, yet a typical row should not need a block.
    steps = profile.entries * max(row_bytes, 64) / _GATHERED_PER_STEP
    typical = 2 * profile.degree if profile.height * lanes >= _THREADS / 2 else 0
    group = min(512, _power_of_two(max(16, steps * unroll / 4, typical)))

    scattered = profile.span > 0.15
    sorted_from = 512 if dots or profile.skew < 0.5 else 64  # bytes in a row
    sort_rows = scattered and row_bytes >= sorted_from and (not dots or profile.degree < 50)
    panels = 1
    if dots and scattered and profile.column_major and row_bytes <= 256:
        panels = min(math.ceil(2 * size * profile.entries / _L2_SHARE), int(profile.degree / 2), 4)
    config = Config(group, vector, max(panels, 1), lanes=lanes, unroll=unroll, sort_rows=sort_rows)
    return Decision(
        config,
        (
            f"vector {vector}: the widest load that divides a row of {width}",
            f"lanes {lanes}: a row is {loads} loads, so {32 // lanes} rows share a warp",
            f"unroll {unroll}: as many gathers in flight as leave room for enough warps",
            f"group {group}: a longer row would hold up the pass, and gets a whole block",
            f"sort_rows {sort_rows}: it evens out the warps, but undoes the graph's own locality",
            f"panels {config.panels}: they pay where narrow rows scatter gradients beyond L2",
        ),
    )


def candidates(decided: Config, width: int, dtype: torch.dtype, on_gpu: bool) -> Iterator[Config]:
    """The space that `autotune` searches. The decider's own choice comes first."""
    space: dict[str, list[int]]
    if on_gpu:
        widest = min(32, _power_of_two(width / decided.vector))
        space = {
            "lanes": sorted({max(1, widest // share) for share in (1, 2, 4)}),
            "unroll": [1, 2, 4, 8],
            "group": [32, 128, 512],
            "panels": [1, 3],
            "sort_rows": [False, True],
        }
    else:
        space = {"prefetch": [0, 4, 8, 16, 32]}
        space["panels"] = [1, 2, 3, 4, 6, 8] if torch.finfo(dtype).bits >= 32 else [1]
    yield decided
    for values in itertools.product(*space.values()):
        config = dataclasses.replace(decided, **dict(zip(space, values)))  # type: ignore[arg-type]
        if config != decided:
            yield config


def _power_of_two(least: float) -> int:
    return 1 << max(0, math.ceil(math.log2(least)))
