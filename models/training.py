"""What the examples share: their record, and a training step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


def mean_square(output: Any) -> Tensor:
    first: Tensor = output[0] if isinstance(output, tuple) else output
    return first.float().square().mean()


@dataclass(frozen=True)
class Example:
    model: nn.Module
    inputs: tuple[Any, ...]
    loss: Callable[[Any], Tensor] = mean_square
    optimizer: Callable[..., torch.optim.Optimizer] = torch.optim.Adam
    takes_autocast: bool = True


def train(example: Example) -> None:
    optimizer = example.optimizer(example.model.parameters(), lr=0.01)
    for is_autocast in {False, example.takes_autocast}:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=is_autocast):
            loss = example.loss(example.model(*example.inputs))
        torch.autograd.backward(loss)
        optimizer.step()


class Then(nn.Module):
    """A linear layer, and then a function, whose first argument so has a gradient."""

    def __init__(self, width: int, function: Callable[..., Any]) -> None:
        super().__init__()
        self.linear, self.function = nn.Linear(width, width), function

    def forward(self, x: Tensor, *others: Any) -> Any:
        return self.function(self.linear(x), *others)
