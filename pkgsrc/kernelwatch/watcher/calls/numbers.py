"""What goes into each call of torch and what comes out, forward and backward, in brief."""

from __future__ import annotations

import collections
import functools
import re
import time
import weakref
from typing import Any, Callable, Iterator, Sequence

import torch

from kernelwatch.measure.calls import describing
from kernelwatch.measure.calls.records import changes_first_argument
from kernelwatch.measure.users_code.files import UsersFiles
from kernelwatch.watcher import draws, summaries
from kernelwatch.watcher.calls.interception import InterceptedCall
from kernelwatch.watcher.calls.sites import Sites
from kernelwatch.watcher.messages import CallSite, LoggedCall, LoggedTensor, TensorSummary

_MOST_OF_A_SITE = 16  # in one step
_MOST_SECONDS = 15.0  # that the log may add
_UNINITIALISED = re.compile(r"empty|\.new$|resize|\.set_$")
_WITHOUT_TENSORS = re.compile(r"\.(size|dim|numel|stride|item|tolist|numpy|is_\w+|__len__)$")
_CLAIMED = "kernelwatch"  # in the metadata of a node of the backward pass


class CallLog:
    def __init__(self, files: UsersFiles, steps: range, running_step: Callable[[], int]) -> None:
        self._files, self._sites = files, Sites(files)
        self._steps, self._running_step = steps, running_step
        self._logged: list[LoggedCall] = []
        self._counts: collections.Counter[tuple[object, ...]] = collections.Counter()
        self._seconds = 0.0
        # By id, each with its version. Their values are whatever the memory held before.
        self._uninitialised: dict[int, tuple[weakref.ref[torch.Tensor], int]] = {}

    def take(self) -> list[LoggedCall]:
        taken, self._logged = self._logged, []
        return taken

    def hear(self, call: InterceptedCall) -> Any:
        is_wanted = self._running_step() in self._steps and self._seconds < _MOST_SECONDS
        if not is_wanted or _WITHOUT_TENSORS.search(call.name):
            return call.run()
        site = self._sites.callers_site(call.name)
        if site is None:
            return call.run()
        if _UNINITIALISED.search(call.name):
            return self._as_uninitialised(call.run())
        key = self._key(site)
        if key is None:
            return call.run()
        began = time.monotonic()
        try:
            return self._run_and_log(call, site, key)
        finally:
            self._seconds += time.monotonic() - began

    def _key(self, site: CallSite) -> tuple[object, ...] | None:
        """By which the other side's call is found. None once the site has had its share."""
        group = (self._running_step(), *site.key)
        self._counts[group] += 1
        return (*group, self._counts[group]) if self._counts[group] <= _MOST_OF_A_SITE else None

    def _run_and_log(self, call: InterceptedCall, site: CallSite, key: tuple[object, ...]) -> Any:
        tensors = _tensors_in([*call.arguments, *call.options.values()])
        is_in_place = changes_first_argument(call.name)
        if any(map(self._is_uninitialised, tensors)):
            return call.run() if is_in_place else self._as_uninitialised(call.run())
        inputs = list(map(_summarised, tensors))
        sources = [one.grad_fn for one in tensors]  # which a change in place replaces
        recorded, state = call.recorded(site.line), draws.torch_state()
        result = call.run()
        outputs = _tensors_in(call.arguments[:1] if is_in_place else [result])
        if outputs:
            forward = LoggedCall(key, site, recorded, inputs)
            forward.random_state = state if state != draws.torch_state() else None
            forward.outputs = dict(enumerate(map(_summarised, outputs)))
            self._logged.append(forward)
            self._watch_own_functions(sources)
            _BackwardPass(forward, self._logged_later).watch(tensors, sources, outputs)
        return result

    def _logged_later(self, call: LoggedCall) -> None:
        self._logged.append(call)

    def _watch_own_functions(self, nodes: Sequence[Any]) -> None:
        """A `torch.autograd.Function` is no call that a listener hears of."""
        for node in nodes:
            function = getattr(node, "_forward_cls", None)
            if function is None or _CLAIMED in node.metadata:
                continue
            node.metadata[_CLAIMED] = True
            code = getattr(function.backward, "__code__", None)
            name = self._files.name(code.co_filename) if code else ""
            line = f"{name}:{code.co_firstlineno}" if code and name else ""
            site = CallSite(function.__name__, line, "", "")
            if key := self._key(site):
                node.register_hook(functools.partial(self._log_node, key, site))

    def _log_node(self, key: tuple[object, ...], site: CallSite, computed: Any, given: Any) -> None:
        inputs = list(map(_summarised, _tensors_in(given)))
        outputs = dict(enumerate(map(_summarised, _tensors_in(computed))))
        self._logged.append(LoggedCall(key, site, None, inputs, outputs, is_backward=True))

    def _is_uninitialised(self, tensor: torch.Tensor) -> bool:
        known = self._uninitialised.get(id(tensor))
        return known is not None and known[0]() is tensor and known[1] == _version(tensor)

    def _as_uninitialised(self, result: Any) -> Any:
        for tensor in _tensors_in([result]):
            self._uninitialised[id(tensor)] = (weakref.ref(tensor), _version(tensor))
        return result


class _BackwardPass:
    """Of one call, which may have several nodes. Sketches add up as their gradients do."""

    def __init__(self, forward: LoggedCall, log: Callable[[LoggedCall], None]) -> None:
        self._forward, self._log = forward, log
        self._entry: LoggedCall | None = None
        self._nodes_run: set[int] = set()

    def watch(
        self, inputs: Sequence[torch.Tensor], sources: Sequence[Any], outputs: Sequence[Any]
    ) -> None:
        last = [one.grad_fn for one in outputs if one.grad_fn is not None]
        waiting = list(last)
        for number, node in enumerate(waiting):  # which grows meanwhile
            if _CLAIMED in node.metadata or any(node is source for source in sources):
                continue
            node.metadata[_CLAIMED] = True
            leads_to = {}  # from the place of a gradient to that of its input
            for place, (following, _) in enumerate(node.next_functions):
                which = _input_behind(following, inputs, sources)
                if which is not None:
                    leads_to[place] = which
                elif following is not None and not hasattr(following, "variable"):
                    waiting.append(following)
            node.register_hook(functools.partial(self._note, number, number < len(last), leads_to))

    def _note(
        self, node: int, is_last: bool, leads_to: dict[int, int], computed: Any, given: Any
    ) -> None:
        if node in self._nodes_run:  # the graph was retained
            return
        self._nodes_run.add(node)
        if self._entry is None:
            forward = self._forward
            self._entry = LoggedCall(
                forward.key, forward.site, forward.call, list(forward.inputs), is_backward=True
            )
            self._entry.random_state = forward.random_state
            self._log(self._entry)
        if is_last:
            self._entry.inputs += map(_summarised, _tensors_in(given))
        for place, which in leads_to.items():
            if describing.has_values(computed[place]):
                earlier = self._entry.outputs.get(which)
                self._entry.outputs[which] = _added(earlier, _summarised(computed[place]))


def _input_behind(node: Any, inputs: Sequence[torch.Tensor], sources: Sequence[Any]) -> int | None:
    if node is None:
        return None
    leaf = getattr(node, "variable", None)
    for place, (tensor, source) in enumerate(zip(inputs, sources)):
        if node is source or leaf is tensor:
            return place
    return None


def _added(earlier: LoggedTensor | None, later: LoggedTensor) -> LoggedTensor:
    if earlier is None or earlier.summary.shape != later.summary.shape:
        return later
    old, new = earlier.summary, later.summary
    sketch = tuple(a + b for a, b in zip(old.sketch, new.sketch))
    summary = TensorSummary(new.shape, max(old.not_finite, new.not_finite), sketch)
    return LoggedTensor(summary, later.precision)


def _summarised(tensor: torch.Tensor) -> LoggedTensor:
    return LoggedTensor(summaries.summarise(tensor), summaries.PRECISIONS.get(tensor.dtype))


def _tensors_in(values: Sequence[Any]) -> list[torch.Tensor]:
    return [one for one in _flat(values) if describing.has_values(one)]


def _flat(values: Sequence[Any]) -> Iterator[Any]:
    for value in values[: summaries.MOST_ITEMS]:
        if isinstance(value, (list, tuple)):
            yield from _flat(value)
        else:
            yield value


def _version(tensor: torch.Tensor) -> int:
    return -1 if tensor.is_inference() else tensor._version
