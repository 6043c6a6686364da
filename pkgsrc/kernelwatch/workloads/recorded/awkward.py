"""Giving a call awkward values, and noting what it answers.

Some of them kill the process or spoil its heap, so the calls are made in a fork, on one thread.
Each is made twice, with other seeds and with other bytes in fresh memory. Whatever differs between
the two is left out, and so cannot be taken for a change.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import multiprocessing
import os
import resource
import signal
import warnings
from multiprocessing.connection import Connection
from typing import Any, Callable, Iterator, Sequence, Tuple

import torch
from torch import Tensor

from kernelwatch.measure import compat, heap
from kernelwatch.measure.calls.behaviours import (
    INPUTS,
    ORDINARY,
    Behaviour,
    Behaviours,
    Died,
    Raised,
    ResultPart,
    Returned,
    ValueSummary,
)
from kernelwatch.measure.record import NoNumber, Outcome, publishable
from kernelwatch.workloads.recorded.checking import Maker
from kernelwatch.workloads.recorded.outputs import dense_on_cpu, named_outputs

Loader = Callable[[], Tuple[Sequence[Tensor], Maker]]  # draws the ordinary inputs

_EVERY = 67  # elements; a prime, so that an awkward value falls in each lane of a vector
_PARTS_AT_EACH_END = 3  # of a call with many outputs
_LONGEST_MESSAGE = 100
_ERRORS = (IndexError, ValueError, TypeError, AssertionError, RuntimeError, Exception)
_M_PERTURB = -6
_FILLINGS = (0xC0, 0x100)  # glibc then fills new memory with floats of about 0.75, or with NaN
_MOST_CPU_SECONDS = 60
_SUMMARY_OF_INPUTS = "inputs"


def awkward_inputs(kind: str, ordinary: Sequence[Tensor]) -> list[Tensor] | None:
    """Copies of the tensors, with that kind of awkward value. None if they have no place for it."""
    tensors = [_copy(tensor) for tensor in ordinary]
    filled = [tensor for tensor in tensors if _numbers(tensor).numel()]
    floats = [tensor for tensor in filled if tensor.is_floating_point()]
    masks = [tensor for tensor in filled if tensor.dtype == torch.bool]
    indices = [tensor for tensor in filled if tensor.dtype in (torch.int32, torch.int64)]
    if kind == "nan" and floats:
        numbers = _numbers(floats[0])
        numbers[: len(numbers) // 2 : _EVERY] = numbers[-1] = math.nan
    elif kind == "inf" and floats:
        numbers = _numbers(floats[0])
        numbers[: len(numbers) // 3 : _EVERY] = math.inf
        numbers[2 * len(numbers) // 3 :: _EVERY] = -math.inf
    elif kind == "masked" and floats and floats[-1].dim() > 1:
        _numbers(floats[-1])[: floats[-1].size(-1)] = -math.inf
    elif kind == "false" and masks:
        _numbers(masks[0]).fill_(False)
    elif kind == "ties" and floats:
        numbers = _numbers(floats[0])
        numbers.copy_(numbers.float().round())
        numbers[: len(numbers) // 8] = 0
    elif kind == "repeats" and any(map(_is_unsorted, indices)):  # sorted ones may be offsets
        for numbers in map(_numbers, filter(_is_unsorted, indices)):
            numbers[1::2] = numbers[:-1:2].clone()
    elif kind == "empty" and (sizes := _first_sizes([*indices, *filled])):
        tensors = [one[:0] if _first_sizes([one]) == sizes[:1] else one for one in tensors]
    elif kind != ORDINARY:
        return None
    return [copy.requires_grad_(old.requires_grad) for copy, old in zip(tensors, ordinary)]


def _numbers(tensor: Tensor) -> Tensor:
    """A flat view of the memory that holds its values."""
    if tensor.layout != torch.strided:
        return _numbers(tensor._values() if tensor.is_sparse else tensor.values())
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return tensor.as_strided((last + 1 if tensor.numel() else 0,), (1,))


def _copy(tensor: Tensor) -> Tensor:
    """With the same strides, on which the choice of a kernel may depend."""
    if tensor.layout != torch.strided:
        return tensor.detach().clone()
    return _numbers(tensor.detach()).clone().as_strided(tensor.shape, tensor.stride())


def _is_unsorted(tensor: Tensor) -> bool:
    numbers = _numbers(tensor)
    return bool((numbers[1:] < numbers[:-1]).any())


def _first_sizes(tensors: Sequence[Tensor]) -> list[int]:
    return [len(one) for one in tensors if one.layout == torch.strided and one.dim()]


def answer(tensors: Sequence[Tensor], make_call: Maker) -> Returned | Raised:
    try:
        outputs = list(named_outputs(make_call(*tensors)()).items())
    except MemoryError:
        raise
    except Exception as error:
        name = next(kind.__name__ for kind in _ERRORS if isinstance(error, kind))
        return Raised(name, str(error).strip())
    del outputs[_PARTS_AT_EACH_END:-_PARTS_AT_EACH_END]
    parts = []
    for label, output in outputs:
        tensor = output.tensor
        dtype = str(tensor.dtype).rpartition(".")[2]
        parts.append(ResultPart(label, dtype, tuple(tensor.shape), _summary(tensor)))
    return Returned(tuple(parts))


def _summary(tensor: Tensor) -> ValueSummary:
    """Of a sparse tensor's entries, since it may be too large to be made dense."""
    if tensor.layout != torch.strided:
        tensor = tensor.detach() if tensor.is_sparse else tensor.detach().to_sparse_coo()
        entries = tensor.coalesce().values()
        tensor = entries[entries != 0]
    values = dense_on_cpu(tensor).reshape(-1).double()
    nans = positive = negative = 0
    squares = float(values.dot(values))
    if not math.isfinite(squares):
        nans = int(values.isnan().count_nonzero())
        positive = int(values.isposinf().count_nonzero())
        negative = int(values.isneginf().count_nonzero())
        values = values.nan_to_num(0, 0, 0).clamp_(-1e100, 1e100)
        squares = float(values.dot(values))
    digits = 4 if tensor.is_floating_point() else 7
    figures = (math.sqrt(squares), float(values.dot(_weights(len(values)))))
    return ValueSummary(nans, positive, negative, *(float(f"{one:.{digits}g}") for one in figures))


@functools.lru_cache(maxsize=8)
def _weights(count: int) -> Tensor:
    return torch.arange(count, dtype=torch.float64).mul_(2.4).cos_()


def behaviours(load: Loader) -> Behaviours:
    """It ends the case if the call does not take ordinary values."""
    found: dict[str, Any] = {}
    waiting = list(INPUTS)
    while waiting:
        first = waiting[0]
        answers, cause_of_death = _answers_of_a_fork(load, waiting)
        found.update(answers)
        waiting = [kind for kind in waiting if kind not in found]
        # An earlier input may have spoilt the heap, so only a fork's first one gets the blame.
        if waiting and waiting[0] == first:
            found[waiting.pop(0)] = Died(cause_of_death)
        ordinary = found.get(ORDINARY)
        if isinstance(ordinary, Died):
            raise NoNumber(Outcome.CRASHED, f"ordinary values end the process ({ordinary.cause})")
        if isinstance(ordinary, Raised):
            raise NoNumber(Outcome.UNSUPPORTED, f"{ordinary.error}: {ordinary.message}")
    inputs = found.pop(_SUMMARY_OF_INPUTS)
    return Behaviours(inputs, {kind: one for kind, one in found.items() if one is not None})


def _answers_of_a_fork(load: Loader, kinds: Sequence[str]) -> tuple[dict[str, Any], str]:
    """Those that it gave before it ended, and how it ended."""
    receiving, sending = multiprocessing.Pipe(duplex=False)
    child = os.fork()
    if not child:
        try:
            _serve(load, kinds, sending)
        finally:
            os._exit(0)
    sending.close()
    answers = {}
    with receiving, contextlib.suppress(EOFError):
        while True:
            key, value = receiving.recv()
            answers[key] = value
    status = os.waitpid(child, 0)[1]
    for value in answers.values():
        if isinstance(value, NoNumber):
            raise value
    if not os.WIFSIGNALED(status):
        return answers, f"exit status {os.WEXITSTATUS(status)}"
    ending = signal.Signals(os.WTERMSIG(status))
    return answers, "it never returns" if ending is signal.SIGVTALRM else ending.name


def _serve(load: Loader, kinds: Sequence[str], line: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    heap.keep()
    try:
        for message in _messages(load, kinds):
            line.send(message)
    except Exception as error:
        line.send(("failure", compat.explain(error)))


def _messages(load: Loader, kinds: Sequence[str]) -> Iterator[tuple[str, object]]:
    with compat.refusals_as_unsupported():
        ordinary, make_call = load()
    summaries = [_summary(_numbers(tensor.detach())) for tensor in ordinary]
    sums = sum(one.norm for one in summaries), sum(one.projection for one in summaries)
    yield _SUMMARY_OF_INPUTS, tuple(float(f"{one:.6g}") for one in sums)
    for kind in kinds:
        signal.setitimer(signal.ITIMER_VIRTUAL, _MOST_CPU_SECONDS)
        yield kind, _repeatable_answer(kind, ordinary, make_call)


def _repeatable_answer(kind: str, ordinary: Sequence[Tensor], make_call: Maker) -> Behaviour | None:
    tries = []
    for seed, filling in enumerate(_FILLINGS):
        tensors = awkward_inputs(kind, ordinary)
        if tensors is None:
            return None
        torch.default_generator.manual_seed(seed)
        ctypes.CDLL(None).mallopt(_M_PERTURB, filling)
        tries.append(answer(tensors, make_call))
    first, second = tries
    if isinstance(first, Raised) and isinstance(second, Raised):
        message = publishable(first.message)[:_LONGEST_MESSAGE]
        return Raised(first.error, message) if first.error == second.error else None
    if isinstance(first, Raised) or isinstance(second, Raised):
        return None
    forms = [[part._replace(values=None) for part in one.parts] for one in (first, second)]
    if forms[0] != forms[1]:
        return None
    return first if first == second else Returned(tuple(forms[0]))
