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


def decide(profile: Profile, width: int, dtype: torch.dtype, device: torch.device) -> Decision:
    size = torch.finfo(dtype).bits // 8
    choose = _for_gpu if device.type == "cuda" else _for_cpu
    decision = choose(profile, max(width, 1), size)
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


def _for_gpu(profile: Profile, width: int, size: int) -> Decision:
    vector = math.gcd(width, 16 // size)
    loads = width // vector
    lanes = min(32, _power_of_two(loads if loads <= 8 else loads / 2))
    unroll = 2 if profile.degree < 2 or loads > 2 * lanes else 4
    sort_rows = lanes < 32 and profile.skew > 0.5
    config = Config(128, vector, lanes=lanes, unroll=unroll, sort_rows=sort_rows)
    return Decision(
        config,
        (
            f"vector {vector}: the widest load that divides a row of {width}",
            f"lanes {lanes}: a row is {loads} loads, so {32 // lanes} rows share a warp",
            f"unroll {unroll}: as many gathers in flight as the degree and the registers allow",
            f"group {config.group}: a longer row gets a whole block",
            f"sort_rows {sort_rows}: it pays where unequal rows would share a warp",
        ),
    )


def candidates(decided: Config, width: int, dtype: torch.dtype, on_gpu: bool) -> Iterator[Config]:
    """The space that `autotune` searches. The decider's own choice comes first."""
    space: dict[str, list[int]]
    if on_gpu:
        widest = min(32, _power_of_two(width / decided.vector))
        space = {
            "lanes": sorted({max(1, widest // share) for share in (1, 2, 4)}),
            "unroll": [1, 2, 4],
            "group": [64, 256],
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
