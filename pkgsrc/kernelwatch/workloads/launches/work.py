"""What the launch cases run, apart from the diamond."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import contextmanager
from typing import Iterator, Sequence

import torch

from kernelwatch.measure import accuracy
from kernelwatch.workloads.spmm import backends, reference
from kernelwatch.workloads.spmm.case import Result, SpmmCalls
from kernelwatch.workloads.spmm.problems import PROBLEMS

_FAN_STREAMS = 16


class Work(ABC):
    bytes: int
    operations: int

    @abstractmethod
    def reset(self) -> None:
        """Leave nothing from the last launch that could pass for the next one's result."""

    @abstractmethod
    def launch(self) -> None:
        """Start on the current stream and end on it, without waiting."""

    @abstractmethod
    def check(self) -> accuracy.Error: ...

    def release(self) -> None:  # noqa: B027
        """Free what the last launch allocated, so that the next one's memory counts in full."""


@contextmanager
def forked(streams: Sequence[torch.cuda.Stream]) -> Iterator[None]:
    """The streams start after the current one's work so far, and it then waits for them all."""
    main = torch.cuda.current_stream()
    start = main.record_event()
    for stream in streams:
        stream.wait_event(start)
    yield
    for stream in streams:
        main.wait_event(stream.record_event())


class Chain(Work):
    """Each kernel adds 1 to the result of the one before."""

    def __init__(self, kernels: int, size: int) -> None:
        self._kernels = kernels
        self._start = (torch.arange(size, device="cuda") % 251).float()
        self._values = self._start.clone()
        self.bytes, self.operations = 8 * kernels * size, kernels * size

    def reset(self) -> None:
        self._values.copy_(self._start)

    def launch(self) -> None:
        for _ in range(self._kernels):
            self._values.add_(1)

    def check(self) -> accuracy.Error:
        return accuracy.verify("the chain", self._values, self._start.double() + self._kernels, 0)


class FanOut(Work):
    """Independent kernels, dealt out to the streams: each adds 1 to an array of its own."""

    def __init__(self, kernels: int, size: int) -> None:
        self._start = torch.arange(kernels, device="cuda").float()[:, None].expand(kernels, size)
        self._values = self._start.contiguous()
        self._streams = [torch.cuda.Stream() for _ in range(min(kernels, _FAN_STREAMS))]
        self._rows = self._values.unbind()
        self.bytes, self.operations = 8 * kernels * size, kernels * size

    def reset(self) -> None:
        self._values.copy_(self._start)

    def launch(self) -> None:
        with forked(self._streams):
            for index, stream in enumerate(self._streams):
                with torch.cuda.stream(stream):
                    for row in self._rows[index :: len(self._streams)]:
                        row.add_(1)

    def check(self) -> accuracy.Error:
        return accuracy.verify("the fan-out", self._values, self._start + 1, 0)


class SpmmStep(Work):
    """A forward and backward pass."""

    def __init__(self, backend: backends.Prepare) -> None:
        inputs = PROBLEMS["uniform-n5k-e40k-w64"].inputs("cuda")
        self._step = SpmmCalls(backend(inputs.matrix), inputs)
        self._expected = reference.product(inputs.matrix, inputs.dense)
        self._result: Result | None = None
        self.bytes, self.operations = inputs.work(backward=True)

    def reset(self) -> None:
        if self._result is None:
            return
        for tensor in self._result:
            if tensor is not None:
                tensor.fill_(float("nan"))

    def launch(self) -> None:
        self._result = self._step.forward_backward()

    def release(self) -> None:
        self._result = None

    def check(self) -> accuracy.Error:
        return self._step.verify_training(self._expected, self._result)
