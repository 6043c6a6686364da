"""A model, its optimizer and its data, set up to train in one way."""

from __future__ import annotations

import importlib
from typing import Any, Callable

import torch
from torch import Tensor, nn

from kernelwatch.measure import compat
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.workloads.whole_steps import feeds
from kernelwatch.workloads.whole_steps.models import Forward
from kernelwatch.workloads.whole_steps.tasks import Task
from kernelwatch.workloads.whole_steps.ways import Way

_CALLS_UNTIL_PLANNED = 33  # of layers; tunedops plans a graph that has come back 32 times
_FIRST_STEPS = 5  # in which a step may still be compiled again, or allocate more
_STEPS_TO_CAPTURE = 32  # an epoch, since a larger batch may have the step recorded again


class Trainer:
    """Once it is made, a step costs what it does in a long run."""

    def __init__(self, task: Task, way: Way, device: str) -> None:
        if way.accelerates:
            tunedops = compat.require_tunedops(device, "capture" if way.captures else "accelerate")
        compat.allow_tf32(False)
        torch.manual_seed(0)
        self.task, self.device = task, device
        self.feed = task.make_feed(task.make_data(task.share), way, device)
        self.model = task.make_model().to(device)
        self.optimizer = torch.optim.Adam(self.model.parameters())
        is_one_graph = isinstance(self.feed, feeds.WholeGraph)

        if way.accelerates:
            tunedops.accelerate(self.model)
            self._forward_passes(1)
            _require_served(tunedops, self.model)
            if is_one_graph:
                layers = list(self.model.get_submodule("layers").children())
                self._forward_passes(_CALLS_UNTIL_PLANNED // len(layers))
        forward: Forward = self.model
        if way.compiles:
            self._forward_passes(1)  # a layer's cache is filled, so that it is compiled only once
            forward = _compiled(self.model, dynamic=task.shapes_vary)
        self.train_on = step_function(task, forward, self.optimizer)
        if way.captures:
            self.train_on = tunedops.capture(self.train_on)

        if way.captures and device == "cuda":
            self._step_until_captured(tunedops)
        elif is_one_graph and device == "cpu":
            self.step()
        else:
            for _ in range(_FIRST_STEPS):
                self.step()

    def step(self) -> Tensor:
        return self.train_on(self.feed.next_batch())

    def _step_until_captured(self, tunedops: Any) -> None:
        """A step that never replays would be timed plainly, under the name of a captured one."""
        statuses = []
        for _ in range(_STEPS_TO_CAPTURE):
            self.step()
            statuses.append(tunedops.captured(self.train_on))
        if "replayed" not in statuses:
            raise NoNumber(Outcome.UNSUPPORTED, f"at this commit the step is {statuses[-1]}")

    def _forward_passes(self, count: int) -> None:
        with torch.no_grad():
            for _ in range(count):
                self.task.loss(self.model, self.feed.next_batch())


def step_function(
    task: Task, forward: Forward, optimizer: torch.optim.Optimizer
) -> Callable[[Any], Tensor]:
    def step(batch: Any) -> Tensor:
        optimizer.zero_grad()
        loss = task.loss(forward, batch)
        loss.backward()
        optimizer.step()
        return loss

    return step


def _require_served(tunedops: Any, model: nn.Module) -> None:
    """Or PyG's time would be stored under tunedops' name."""
    for status in tunedops.accelerated(model).values():
        if status.startswith("left"):
            raise NoNumber(Outcome.UNSUPPORTED, f"this commit's layers are {status}")


def _compiled(model: nn.Module, *, dynamic: bool) -> Forward:
    """A side's later processes find the kernels in torch's cache, in that side's own folder."""
    compile_model = compat.require_torch("compile")
    # On a GPU this process has served other cases, whose shapes the compiler would remember.
    importlib.import_module("torch._dynamo").reset()
    # A pool of compilers would still be starting while the steps are timed.
    inductor_config: Any = importlib.import_module("torch._inductor.config")
    inductor_config.compile_threads = 1
    compiled: Forward = compile_model(model, dynamic=dynamic)
    return compiled
