"""What the engine asks of the process that measures a case."""

from __future__ import annotations

import functools
import json
import os
from dataclasses import dataclass

from kernelwatch.measure import settings

PLAIN = "plain"  # stands for the one metric of a plain asv benchmark
_VARIABLE = "KERNELWATCH_REQUEST"  # through which a case's own processes, such as ranks, inherit it


@dataclass(frozen=True)
class Request:
    metrics: tuple[str, ...] | None = None  # None for all
    verifies: bool = False  # compare the result with its reference, whatever the metrics
    one_sample: bool = False  # a time is wanted only to show that the call runs
    in_turns: bool = False  # the engine hands out the turns
    is_shared: bool = False  # the process serves hundreds of small cases, and spends little on each
    keeps_heap: bool = False  # freed memory is never given back to the kernel
    is_users_code: bool = False  # its time is that of a long run, and its workers count
    profiles: bool = False  # add a short profile to each steady time
    explains: bool = False  # add a whole profile to each time and each peak
    traces_folder: str | None = None  # in which to save those profiles' Chrome traces
    cprofile_file: str | None = None  # in which to save Python's profile of a plain benchmark

    def to_json(self) -> str:
        return json.dumps(vars(self))

    def make_current(self) -> None:
        os.environ[_VARIABLE] = self.to_json()


@functools.lru_cache(maxsize=1)
def from_json(text: str) -> Request:
    fields = json.loads(text)
    if fields.get("metrics") is not None:
        fields["metrics"] = tuple(fields["metrics"])
    return Request(**fields)


def current() -> Request:
    """Outside the engine, as in `asv profile`, every metric is wanted and nothing else."""
    return from_json(os.environ.get(_VARIABLE, "{}"))


def wanted(*metrics: str) -> bool:
    """Whether any of these is. A case may spare itself the others."""
    chosen = current().metrics
    return chosen is None or any(metric in chosen for metric in metrics)


def one_sample() -> bool:
    return current().one_sample or bool(os.environ.get(settings.ONE_SAMPLE))
