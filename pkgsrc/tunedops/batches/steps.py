"""Which way each call of a step takes: a replay, an observed plain step, or just a plain one.

A kind of call is observed twice. The first time shows what the step can reach, and lets it set
itself up. The second shows that it leaves all of that alone, and then it is recorded.
"""

from __future__ import annotations

import collections
import sys
import warnings
import weakref
from typing import Any, Callable, Hashable, NamedTuple

import torch

from tunedops.batches import observation
from tunedops.batches.arguments import Arguments
from tunedops.batches.capture import REPLAYED, NotCapturedWarning
from tunedops.batches.inputs import StaticInputs
from tunedops.batches.observation import EntryState, StepObservation
from tunedops.batches.reads import Reads
from tunedops.batches.recording import GraphRecorder
from tunedops.batches.refusal import NotCapturable, users_line_in
from tunedops.batches.replay import Replay, Undone
from tunedops.batches.watch import Watch

_MOST_REPLAYS = 8
_MOST_KINDS = 16
# In plain steps. Observing and recording are paid from a budget, which replays refill, so that a
# step that keeps changing costs little more than a plain one.
_COST_OF_OBSERVING, _COST_OF_RECORDING = 5.0, 25.0
_FULL_BUDGET = 200.0
_GAIN_OF_A_REPLAY, _GAIN_OF_A_PLAIN_STEP = 0.5, 0.02


class _Sighting(NamedTuple):
    watch: Watch
    tensors: list[weakref.ref[torch.Tensor]]


class CapturedStep:
    def __init__(self, step: Callable[..., Any], recorder: GraphRecorder) -> None:
        self.status = "not run yet"
        self._step, self._recorder, self._reads = step, recorder, Reads()
        self._replays: collections.deque[Replay] = collections.deque(maxlen=_MOST_REPLAYS)
        self._sightings: dict[Hashable, _Sighting] = {}
        self._refusals: dict[Hashable, str] = {}
        self._warned: set[str] = set()
        self._budget = _FULL_BUDGET
        self._is_elsewhere = False  # than on a GPU

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_elsewhere:
            return self._step(*args, **kwargs)
        arguments, changing = Arguments(args, kwargs), "the shape or a value of an argument"
        for replay in self._replays:
            if replay.signature != arguments.signature:
                continue
            counts = replay.inputs.counts(arguments)
            if counts is None:
                changing = "the size of the batch"
            elif difference := replay.difference():
                changing = difference
            else:
                return self._replayed(replay, arguments, counts)
        return self._not_replayed(arguments, changing)

    def _replayed(self, replay: Replay, arguments: Arguments, counts: list[int]) -> Any:
        if replay is not self._replays[0]:
            self._replays.remove(replay)
            self._replays.appendleft(replay)
        self.status = REPLAYED
        self._budget = min(self._budget + _GAIN_OF_A_REPLAY, _FULL_BUDGET)
        try:
            return replay.run(arguments, counts)
        except Undone:
            self.status = "plain: its replay gave gradients that are not finite, and was undone"
        return self._step(*arguments.args, **arguments.kwargs)

    def _not_replayed(self, arguments: Arguments, changing: str) -> Any:
        reason = self._refusals.get(arguments.signature)
        if observation.is_under_autocast():
            reason = "it is called under autocast. Move the `with` into the step"
        elif sys.getprofile() is not None:
            reason = "it cannot be observed while a profiler runs. Start that after the third call"
        sighting = self._sightings.get(arguments.signature)
        if sighting and (path := sighting.watch.change()):
            sighting, changing = None, f"`{path}`"
        if not reason and self._budget < _COST_OF_OBSERVING + _COST_OF_RECORDING:
            reason = f"{changing} keeps changing. A tensor on the GPU may be changed in place"
        if reason:
            self._budget += _GAIN_OF_A_PLAIN_STEP
            self._give_up(reason)
            return self._step(*arguments.args, **arguments.kwargs)

        self._budget -= _COST_OF_OBSERVING
        self.status = "plain: it is being observed"
        found = observation.entry(sighting.watch) if sighting else None
        observed = StepObservation(self._step, arguments, self._reads, found)
        devices = [one for one in observed.devices if one.type == self._recorder.device_type]
        if not devices:
            self._is_elsewhere, self.status = True, "plain: it does not use a GPU"
            return observed.result
        try:
            if sighting is None or found is None:
                self._note_sighting(arguments)
            else:
                del self._sightings[arguments.signature]
                self._record(arguments, sighting, found, observed, devices)
        except NotCapturable as refusal:
            _keep(self._refusals, arguments.signature, str(refusal))
            self._give_up(str(refusal))
        return observed.result

    def _watch(self, arguments: Arguments, kept: list[torch.Tensor]) -> Watch:
        roots = [(type(one).__name__, one) for one in [self._step, *arguments.objects, *kept]]
        return Watch(roots, self._reads)

    def _note_sighting(self, arguments: Arguments) -> None:
        tensors = [weakref.ref(tensor) for tensor in arguments.tensors]
        _keep(self._sightings, arguments.signature, _Sighting(self._watch(arguments, []), tensors))

    def _record(
        self,
        arguments: Arguments,
        sighting: _Sighting,
        found: EntryState,
        observed: StepObservation,
        devices: list[torch.device],
    ) -> None:
        kept = {
            position
            for position, (tensor, earlier) in enumerate(zip(arguments.tensors, sighting.tensors))
            if tensor is earlier() and position not in arguments.batched
        }
        watch = self._watch(arguments, [arguments.tensors[position] for position in sorted(kept)])
        self._check_repeatable(sighting.watch, found, observed, kept)
        if watch.obstacle:
            raise NotCapturable(watch.obstacle)
        if len(devices) > 1:
            raise NotCapturable("it uses several GPUs")
        if not watch.covers_no_more_than(sighting.watch):  # this run went another way
            _keep(self._sightings, arguments.signature, sighting._replace(watch=watch))
            return
        self._budget -= _COST_OF_RECORDING
        try:
            inputs = StaticInputs(arguments, kept, observed.lengths, devices[0])
            parts = (inputs, watch, found, observed, self._recorder, devices[0])
            self._replays.appendleft(Replay(self._step, arguments, *parts))
        except NotCapturable:
            raise
        except Exception as error:  # the plain step has just worked, so the fault is not the user's
            message = str(error).partition("\n")[0]
            raise NotCapturable(
                f"padding or recording it raises {type(error).__name__}: {message}"
                f" ({users_line_in(error)})"
            ) from error

    def _check_repeatable(
        self, before: Watch, found: EntryState, observed: StepObservation, kept: set[int]
    ) -> None:
        if self._reads.impurity:
            raise NotCapturable(self._reads.impurity)
        if path := before.change():
            raise NotCapturable(
                f"it changes `{path}` in Python, and a replay would not. Do that outside the step"
            )
        if found.settings != observation.torch_settings():
            raise NotCapturable("it changes one of torch's settings")
        if observed.replaces_arguments or observed.written_arguments - kept:
            raise NotCapturable("it changes its arguments, and a replay would not")
        if observed.leaves_backward_to_caller:
            raise NotCapturable(
                "it returns a tensor that awaits a backward pass. Call `backward` in the step, or"
                " use `torch.no_grad`"
            )

    def _give_up(self, reason: str) -> None:
        self.status = f"plain: {reason}"
        if reason not in self._warned:
            self._warned.add(reason)
            message = f"tunedops runs this step plainly, because {reason}"
            warnings.warn(message, NotCapturedWarning, stacklevel=5)


def _keep(table: dict[Hashable, Any], key: Hashable, value: Any) -> None:
    """Only the latest are kept."""
    table.pop(key, None)
    table[key] = value
    if len(table) > _MOST_KINDS:
        del table[next(iter(table))]
