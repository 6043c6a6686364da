"""Which line and which call of the user's own an operator, or its backward pass, belongs to."""

from __future__ import annotations

import collections
import contextlib
import re
import sys
from types import FrameType
from typing import Any, Iterable, Iterator, NamedTuple, Sequence

import torch

from kernelwatch.measure import compat, profiles
from kernelwatch.measure.calls import describing
from kernelwatch.measure.calls.records import RecordedCall
from kernelwatch.measure.users_code.files import UsersFiles
from kernelwatch.watcher import naming
from kernelwatch.watcher.calls import interception
from kernelwatch.watcher.calls.interception import InterceptedCall
from kernelwatch.watcher.calls.sites import Sites
from kernelwatch.watcher.messages import CallCost, CallProfile, CallSite

_MARK = "kernelwatch site "  # before its number
_OWN_WORK = "kernelwatch"
_BACKWARD = re.compile(r"Backward\d*$")
_OF_THE_RUNTIME = re.compile(r"(cuda|cu|hip)[A-Z]|\[memory\]|Activity Buffer|Runtime Triggered")
_NOWHERE = CallSite("", "", "", "")


class Range(NamedTuple):
    """An event of a profile. A node of the backward pass has the number of the one that made it."""

    name: str
    sequence_number: int


class Marks:
    """Makes each of the user's lines, and each call of torch, a range of the profile.

    torch's own record of the stack differs from release to release.
    """

    def __init__(self, files: UsersFiles) -> None:
        self._files, self._finder = files, Sites(files)
        self._sites: list[CallSite] = []
        self._numbers: dict[CallSite, int] = {}
        self._counts: collections.Counter[CallSite] = collections.Counter()
        self._largest: dict[CallSite, tuple[int, RecordedCall]] = {}  # with its elements
        self._made_at: dict[int, CallSite] = {}

    @contextlib.contextmanager
    def made(self) -> Iterator[None]:
        ranges: dict[FrameType, Any] = {}

        @compat.uncompiled
        def trace(frame: FrameType, event: str, _: object) -> Any:
            if frame in ranges:
                ranges.pop(frame).__exit__(None, None, None)
            line = self._files.line(frame)
            if line and event == "line":
                site = CallSite("", line, naming.source_line(frame), "")
                ranges[frame] = self._range(site).__enter__()
            return trace if line else None

        running, earlier = self._files.frames(sys._getframe()), sys.gettrace()
        for frame in running:
            frame.f_trace = trace
        sys.settrace(trace)
        interception.listen(self._mark_call)
        try:
            yield
        finally:
            interception.listen(None)
            sys.settrace(earlier)
            for frame in running:
                frame.f_trace = None
            for one in reversed(list(ranges.values())):
                one.__exit__(None, None, None)

    def locate(self, chain: Sequence[Range]) -> tuple[CallSite, bool] | None:
        """Its site, and whether it is of the backward pass. None for the watcher's own work.

        `chain` is an event and those around it. Events must come in the order of their starts.
        """
        if any(one.name == _OWN_WORK for one in chain):
            return None
        marks = (one.name[len(_MARK) :] for one in chain if one.name.startswith(_MARK))
        site = next((self._sites[int(number)] for number in marks), _NOWHERE)
        node = next((one for one in chain if _BACKWARD.search(one.name)), None)
        if node and node.sequence_number in self._made_at:
            return self._made_at[node.sequence_number], True
        if not node and chain and chain[0].sequence_number >= 0:
            self._made_at[chain[0].sequence_number] = site
        return site, False

    def profile(self, costs: Iterable[CallCost], steps: int) -> CallProfile:
        return CallProfile(
            list(costs),
            {site: count / steps for site, count in self._counts.items()},
            {site: call for site, (_, call) in self._largest.items()},
        )

    def _range(self, site: CallSite) -> Any:
        if site not in self._numbers:
            self._numbers[site] = len(self._sites)
            self._sites.append(site)
        return torch.autograd.profiler.record_function(f"{_MARK}{self._numbers[site]}")

    def _mark_call(self, call: InterceptedCall) -> Any:
        site = self._finder.callers_site(call.name)
        if site is None:
            with torch.autograd.profiler.record_function(_OWN_WORK):
                return call.run()
        self._counts[site] += 1
        values = (*call.arguments, *call.options.values())
        elements = sum(one.numel() for one in values if describing.has_values(one))
        if site not in self._largest or elements > self._largest[site][0]:
            with torch.autograd.profiler.record_function(_OWN_WORK):
                self._largest[site] = elements, call.recorded(site.line)
        with self._range(site):
            return call.run()


def by_site(events: Iterable[Any], marks: Marks, steps: int, *, on_gpu: bool) -> CallProfile:
    costs: dict[tuple[CallSite, bool, str], CallCost] = {}
    for event in sorted(filter(compat.is_host_event, events), key=compat.event_start):
        if event.name.startswith(_MARK) or _OF_THE_RUNTIME.match(event.name):
            continue
        if located := marks.locate(list(_with_parents(event))):
            key = (*located, profiles.operator_name(event))
            on_device, own_bytes = compat.device_time_and_memory(event, on_gpu)
            so_far = costs.get(key, CallCost(*key, 0.0, 0.0))
            costs[key] = CallCost(
                *key,
                so_far.seconds + (max(event.self_cpu_time_total, 0) + on_device) / 1e6 / steps,
                so_far.bytes + max(own_bytes, 0) / steps,
                so_far.gpu_seconds + on_device / 1e6 / steps,
            )
    return marks.profile(costs.values(), steps)


def _with_parents(event: Any) -> Iterator[Range]:
    while event:
        yield Range(event.name, event.sequence_nr)
        event = event.cpu_parent
