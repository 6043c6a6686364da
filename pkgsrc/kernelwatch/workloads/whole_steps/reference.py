"""Checking one step against the same step of PyG's plain model in float64.

The step that is checked comes after the warm-up. It is compiled, planned or replayed like those
that are timed, which the first step is not.
"""

from __future__ import annotations

import copy
from typing import Iterable

import torch
from torch import Tensor, nn

from kernelwatch.measure import accuracy
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.workloads.whole_steps.trainer import Trainer, step_function

_FORWARD_LIMIT = 1e-3
# Adam divides by a gradient's size, so where that is only rounding, as for a bias before a batch
# norm, single weights may move differently. This limit is for all of them together.
_UPDATE_LIMIT = 0.1


class StepBesideReference:
    """Takes the trainer's next step, and the reference's from the same state and batch."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._model = trainer.task.make_model().to(trainer.device, torch.float64)
        self._model.load_state_dict(trainer.model.state_dict())
        optimizer = torch.optim.Adam(self._model.parameters())
        optimizer.load_state_dict(copy.deepcopy(trainer.optimizer.state_dict()))
        self._weights_before = _joined(self._model.parameters())
        self._moments_before = _first_moments(optimizer)

        batch = trainer.feed.next_batch()
        exact_batch = trainer.feed.in_float64(batch)
        self._loss = trainer.train_on(batch).detach()
        exact_step = step_function(trainer.task, self._model, optimizer)
        self._exact_loss = exact_step(exact_batch).detach()
        self._exact_gradients = self._gradients_taken_by(optimizer)

    def gradient_error(self) -> accuracy.Error:
        gradients = self._gradients_taken_by(self._trainer.optimizer)
        return accuracy.finite_error("the gradient", gradients, self._exact_gradients)

    def require_agreement(self) -> None:
        self.gradient_error().require_within(self._trainer.task.gradient_limit, "the gradient")
        accuracy.verify("the loss", self._loss, self._exact_loss, _FORWARD_LIMIT)
        self._require_same_statistics()
        self._require_same_update()

    def _gradients_taken_by(self, optimizer: torch.optim.Optimizer) -> Tensor:
        """From Adam's moving average, since a replayed step need not leave them in `.grad`."""
        decay: float = optimizer.param_groups[0]["betas"][0]
        return (_first_moments(optimizer) - decay * self._moments_before) / (1 - decay)

    def _require_same_statistics(self) -> None:
        """Batch norm's, which padding would change."""
        found = self._trainer.model.state_dict()
        for name, expected in self._model.state_dict().items():
            if name.endswith(("running_mean", "running_var")):
                accuracy.verify(name, found[name], expected, _FORWARD_LIMIT)

    def _require_same_update(self) -> None:
        update, expected = self._update_of(self._trainer.model), self._update_of(self._model)
        error = accuracy.finite_error("the weights' update", update, expected).relative
        if error > _UPDATE_LIMIT:
            raise NoNumber(Outcome.WRONG, f"the weights' update is {error:.0%} off")

    def _update_of(self, model: nn.Module) -> Tensor:
        return _joined(model.parameters()) - self._weights_before


def _first_moments(optimizer: torch.optim.Optimizer) -> Tensor:
    """A weight that has had no gradient has no state."""
    moments = []
    for weight in optimizer.param_groups[0]["params"]:
        state = optimizer.state.get(weight)
        moments.append(state["exp_avg"] if state else torch.zeros_like(weight))
    return _joined(moments)


def _joined(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().double().flatten() for tensor in tensors])
