"""One recording of a step: how it is made and proved, when it applies, and how it is run."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any, Callable, Iterator

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from tunedops.batches import comparison, observation
from tunedops.batches.arguments import Arguments
from tunedops.batches.branches import Branches
from tunedops.batches.comparison import StepOutcome
from tunedops.batches.inputs import StaticInputs
from tunedops.batches.modes import CallMode, Padding
from tunedops.batches.observation import EntryState, StepObservation
from tunedops.batches.optimizers import Optimizers
from tunedops.batches.overflow import Guard, PoisonedBackward, is_identical, put_back
from tunedops.batches.places import VALUES
from tunedops.batches.recording import GraphRecorder
from tunedops.batches.refusal import NotCapturable
from tunedops.batches.trials import PaddedTrial, PlainTrial
from tunedops.batches.watch import Watch, is_dense


class Undone(Exception):
    """A replay's gradients were not finite. All is as it was before that replay."""


class Replay:
    """It is made just after an observed step, and leaves everything as that step left it."""

    def __init__(
        self,
        step: Callable[..., Any],
        arguments: Arguments,
        inputs: StaticInputs,
        watch: Watch,
        found: EntryState,
        observed: StepObservation,
        recorder: GraphRecorder,
        device: torch.device,
    ) -> None:
        self.signature, self.inputs, self.watch = arguments.signature, inputs, watch
        self._step, self._device, self._recorder = step, device, recorder
        self._is_differentiated_twice = observed.is_differentiated_twice
        self._optimizers = Optimizers(watch.optimizers, device)
        self._constants: dict[Any, Tensor] = {}
        self._capacities = inputs.extent_by_capacity()
        left = observation.entry(watch)
        self._settings, self._training = found.settings, found.training
        self._switched = [
            (module, is_training)
            for module, was_training, is_training in zip(
                watch.modules, found.training, left.training
            )
            if was_training != is_training
        ]
        by_leaf = list(zip(watch.leaves, found.gradients, left.gradients, observed.uses_gradient))
        self._needed_gradients = [(leaf, before) for leaf, before, _, used in by_leaf if used]
        self._new_gradients = [leaf for leaf, before, after, _ in by_leaf if before is not after]
        # What the recording holds, and a replay fills.
        self._outputs: list[Any] = []
        self._structure: Any = None
        self._gradients: list[Tensor | None] = []
        self._written: list[Tensor] = []
        self._guard: Guard | None = None

        counts = inputs.counts(arguments)
        if counts is None:
            raise NotCapturable("its batch was resized after it was collated, or is nearly empty")
        self._saved = _Saved(watch, [gradient for _, gradient in self._needed_gradients])
        with recorder.aside(device), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the step has given its own already
            _forget_old_autograd(watch.leaves)
            inputs.load(arguments, counts)
            self._launch = self._proved_recording(arguments, counts)
        del self._saved

    def _proved_recording(self, arguments: Arguments, counts: list[int]) -> Callable[[], None]:
        plain = PlainTrial()
        with self._undone():
            self._run(plain, arguments, is_frozen=True)
            expected = self._outcome(counts)
        is_coarse = plain.notes.has_half_precision or observation.uses_tf32()
        with self._undone():
            padded = self.inputs.padded()
            trial = PaddedTrial(padded, self._branches(), self._device, self._constants)
            self._run(trial, padded.arguments, is_frozen=True)
            self._check_outputs(trial)
            plain.notes.check_same_numbers(trial.notes)
            comparison.check_same(
                expected, self._outcome(counts), is_coarse=is_coarse, cause="padding"
            )
        if trial.axes.has_padding() and not self._withstands_nan_in_padding():
            on_device = [one for one in self._saved.tensors if one.device == self._device]
            self._guard = Guard(on_device, self.watch.leaves)

        def work() -> None:
            padded = self.inputs.padded()
            mode = Padding(padded, self._branches(), self._device, self._constants)
            with self._guard.start() if self._guard else contextlib.nullcontext():
                self._run(mode, padded.arguments, is_frozen=False)

        with self._undone():
            work()
            self._written = self._saved.changed()
            expected = self._outcome(counts, with_state=False)
        with self._undone():
            launch = self._recorder.record(work, self._device)
        with self._undone():
            launch()
            found = self._outcome(counts, with_state=False)
        comparison.check_same(expected, found, is_coarse=is_coarse, cause="a replay")
        return launch

    def _withstands_nan_in_padding(self) -> bool:
        """Whether the gradients stay finite, whatever the padding holds."""
        if self._is_differentiated_twice:
            return False
        with self._undone():
            padded = self.inputs.padded()
            mode = Padding(padded, self._branches(), self._device, self._constants)
            trial = PoisonedBackward(self.watch.leaves, padded.axes)
            with trial, trial.saved_tensors:
                self._run(mode, padded.arguments, is_frozen=True)
            return trial.all_were_finite()

    def _branches(self) -> Branches | None:
        if self._is_differentiated_twice:
            return None
        return Branches(self._recorder.other_streams(self._device))

    @contextlib.contextmanager
    def _undone(self) -> Iterator[None]:
        """Starts as the observed step did, and ends as it did."""
        try:
            for module, is_training in zip(self.watch.modules, self._training):
                module.training = is_training
            for leaf in self._new_gradients:
                leaf.grad = None
            for leaf, gradient in self._needed_gradients:
                leaf.grad = gradient
            self._optimizers.load()
            random_state = self._recorder.random_state_kept(self._device)
            with random_state, torch.set_grad_enabled(torch.is_grad_enabled()):
                yield
        finally:
            self._saved.restore()

    def _run(self, mode: CallMode, arguments: Arguments, *, is_frozen: bool) -> None:
        with observation.uncompiled(), self._optimizers.on_device(is_frozen=is_frozen), mode:
            result = self._step(*arguments.args, **arguments.kwargs)
        outputs, self._structure = tree_flatten(result)
        self._outputs = [one.detach() if isinstance(one, Tensor) else one for one in outputs]
        self._gradients = [leaf.grad for leaf in self._new_gradients]
        for output in self._outputs:
            if not (is_dense(output) if isinstance(output, Tensor) else isinstance(output, VALUES)):
                raise NotCapturable(f"it returns a {type(output).__name__}, and not dense tensors")

    def _check_outputs(self, trial: PaddedTrial) -> None:
        for output in self._outputs:
            for length in output.shape if isinstance(output, Tensor) else ():
                if length in trial.axes and length not in self._capacities:
                    raise NotCapturable("it returns a tensor whose size depends on the data")

    def _outcome(self, counts: list[int], *, with_state: bool = True) -> StepOutcome:
        values = [("what it returns", output) for output in self._copied_outputs(counts)]
        pairs = [*self._optimizers.gradients, *zip(self._new_gradients, self._gradients)]
        gradients = [(self._name(leaf), own.clone()) for leaf, own in pairs if own is not None]
        if with_state:  # such as batch norm's statistics; an optimizer's follows from the gradients
            changed = set(map(id, self._saved.changed()))
            state = [tensor for tensor in self.watch.own_tensors if id(tensor) in changed]
            values += [(self._name(tensor), tensor.detach().clone()) for tensor in state]
        return StepOutcome(values, gradients)

    def _name(self, tensor: Tensor) -> str:
        return f"`{self.watch.path_of(tensor)}`"

    def _copied_outputs(self, counts: list[int]) -> list[Any]:
        """Without their padding, and safe from the next replay."""
        copies = []
        for output in self._outputs:
            if isinstance(output, Tensor):
                for dim, length in enumerate(output.shape):
                    if length in self._capacities:
                        output = output.narrow(dim, 0, counts[self._capacities[length]])
                output = output.clone()
            copies.append(output)
        return copies

    def difference(self) -> str | None:
        """What is not as it was when the step was recorded."""
        if observation.torch_settings() != self._settings:
            return "one of torch's settings"
        if [module.training for module in self.watch.modules] != self._training:
            return "a module's training mode"
        for leaf, gradient in self._needed_gradients:
            if leaf.grad is not gradient:
                return "a gradient that the step adds to"
        path = self.watch.change()
        return None if path is None else f"`{path}`"

    def run(self, arguments: Arguments, counts: list[int]) -> Any:
        self.inputs.load(arguments, counts)
        self._optimizers.load()
        self._launch()
        outputs = self._copied_outputs(counts)
        # As in a plain step, they are new tensors, which the user may keep.
        present = [gradient for gradient in self._gradients if gradient is not None]
        copies = iter(torch._foreach_mul(present, 1) if present else ())
        if self._guard and self._guard.has_tripped():
            self._guard.undo()
            self._optimizers.forget_counts()
            raise Undone
        self._optimizers.advance()
        for leaf, gradient in zip(self._new_gradients, self._gradients):
            leaf.grad = None if gradient is None else next(copies)
        for module, is_training in self._switched:
            module.training = is_training
        torch.autograd.graph.increment_version(self._written)
        return tree_unflatten(outputs, self._structure)


class _Saved:
    """Everything that a run of the step may change."""

    def __init__(self, watch: Watch, gradients: list[Tensor | None]) -> None:
        self._watch, self._entry = watch, observation.entry(watch)
        self.tensors = watch.tensors + [one for one in gradients if one is not None]
        self._copies = [tensor.detach().clone() for tensor in self.tensors]

    def changed(self) -> list[Tensor]:
        """By their contents: neither batch norm nor an edit through `.data` changes a version."""
        pairs = zip(self.tensors, self._copies)
        return [tensor for tensor, saved in pairs if not is_identical(tensor, saved)]

    def restore(self) -> None:
        self._watch.places.restore()
        for tensor, saved in zip(self.tensors, self._copies):
            put_back(tensor, saved)
        for module, is_training in zip(self._watch.modules, self._entry.training):
            module.training = is_training
        for leaf, gradient in zip(self._watch.leaves, self._entry.gradients):
            leaf.grad = gradient


def _forget_old_autograd(leaves: list[Tensor]) -> None:
    """An earlier loss that is still held keeps each leaf's accumulator alive, and bound to the
    stream of that step. A recording may not touch that stream. A change of dtype makes a new one.
    """
    for leaf in leaves:
        data = leaf.data
        leaf.data = data.new_empty(0, dtype=torch.half if data.dtype != torch.half else torch.float)
        leaf.data = data
