"""Measuring the candidates for a plan, where the decider's rules are not enough."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import platform
import random
import statistics
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

import torch

from tunedops import _build
from tunedops.backends.dispatch import fallback_reason, kernels_for
from tunedops.graphs.direction import Direction
from tunedops.graphs.plan import Plan
from tunedops.tuning import decider
from tunedops.tuning.config import Config

_FORMAT = 1
_FINALISTS = 3


@dataclass(frozen=True)
class Trial:
    __module__ = "tunedops"  # as a pickle names it

    config: Config
    seconds: float
    decided_seconds: float  # of the decider's own choice


def autotune(
    plan: Plan, width: int, dtype: torch.dtype = torch.float32, *, refresh: bool = False
) -> tuple[Trial, Trial]:
    """Make the plan use the fastest forward and backward configurations at this width and dtype.

    The answer is kept on disk for matrices of the same profile on the same hardware.
    """
    if reason := fallback_reason(plan.device):
        raise RuntimeError(f"there is nothing to tune: {reason}")
    if width < 1 or not plan.nnz:
        raise ValueError("there is nothing to tune with nnz = 0 or with a width under 1")
    trials = []
    for direction, backward in ((plan._rows, False), (plan._columns, True)):
        path = _build.cache_dir() / f"tuned-{_key(direction, width, dtype, backward)}.json"
        trial = None if refresh else _load(path)
        if trial is None:
            trial = _search(direction, width, dtype, backward)
            _build.store(path, json.dumps(dataclasses.asdict(trial)).encode())
        direction.adopt(width, dtype, trial.config)
        trials.append(trial)
    return trials[0], trials[1]


def _key(direction: Direction, width: int, dtype: torch.dtype, backward: bool) -> str:
    device = direction.layout.cols.device
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    else:
        hardware = (
            f"{platform.machine()} {_build.cpu_field('model name')} {torch.get_num_threads()}"
        )
    shape = [f"{value:.3g}" for value in dataclasses.astuple(direction.layout.profile)]
    parts = (_FORMAT, _build.digest(device.type), hardware, shape, width, dtype, backward)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _load(path: Path) -> Trial | None:
    try:
        data = json.loads(_build.stored(path) or b"")
        return Trial(**{**data, "config": Config(**data["config"])})
    except (ValueError, TypeError, KeyError):
        return None  # it is only a cache


def _search(direction: Direction, width: int, dtype: torch.dtype, backward: bool) -> Trial:
    layout, profile = direction.layout, direction.layout.profile
    device = layout.cols.device
    generator = torch.Generator(device).manual_seed(0)  # the caller's random state stays

    def random_tensor(*shape: int) -> torch.Tensor:
        return torch.rand(shape, generator=generator, device=device).to(dtype)

    values, gathered = random_tensor(profile.nnz), random_tensor(profile.sources, width)
    own = random_tensor(profile.height, width) if backward else None

    def timer(config: Config) -> Callable[[], float]:
        bound = kernels_for(device).bind(layout, width, dtype, config)

        def seconds() -> float:
            _wait(device)
            start = time.perf_counter()
            bound(values, gathered, own, True)
            _wait(device)
            return time.perf_counter() - start

        seconds()
        return seconds

    decided = decider.decide(profile, width, dtype, device, backward).config
    first = {}
    for config in decider.candidates(decided, width, dtype, device.type == "cuda"):
        seconds = timer(config)
        first[config] = min(seconds(), seconds())
    # The best of many is partly lucky, so the best few are measured again, interleaved.
    finalists = {decided, *sorted(first, key=first.__getitem__)[:_FINALISTS]}
    timers = {config: timer(config) for config in finalists}
    repeats = max(7, min(101, int(0.1 / first[decided])))  # a tenth of a second each
    order = list(timers) * repeats
    random.Random(0).shuffle(order)
    samples: dict[Config, list[float]] = {config: [] for config in timers}
    for config in order:
        samples[config].append(timers[config]())
    medians = {config: statistics.median(times) for config, times in samples.items()}
    best = min(medians, key=medians.__getitem__)
    return Trial(best, medians[best], medians[decided])


def _wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
