"""A recorded call's result and gradients against float64.

So that the reference does not share a fault with the call, it runs on the CPU, on contiguous and
dense inputs with 64-bit indices, without autocast. `references.py` has other code for some calls.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, Callable, Sequence

import torch
from torch import Tensor

from kernelwatch.measure import accuracy
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.workloads.checked_calls import Uncheckable
from kernelwatch.workloads.recorded.outputs import Output, dense_on_cpu, named_outputs

Maker = Callable[..., Callable[[], Any]]  # takes the tensors, and returns the call


@dataclass(frozen=True)
class Tolerance:
    """Relative errors."""

    floor: float  # under it, a change of the error is the luck of rounding
    limit: float  # over it, the result is wrong


_TOLERANCES = {
    torch.float64: Tolerance(1e-12, 1e-8),
    torch.float32: Tolerance(1e-5, 1e-3),
    torch.complex64: Tolerance(1e-5, 1e-3),
    torch.float16: Tolerance(2e-3, 2e-2),
    torch.bfloat16: Tolerance(1e-2, 0.15),
}
_OF_AN_UPDATE = Tolerance(1e-3, 2e-2)  # a small difference of two rounded numbers
_OF_A_DISTRIBUTION = Tolerance(0.25, 0.25)
_FEWEST_DRAWS = 1000  # whose mean and deviation say something
_LARGEST_DENSE_COPY = 2**22  # elements of a sparse input


@dataclass(frozen=True)
class Rules:
    """What a right result may do."""

    precision: torch.dtype  # the coarsest that the arithmetic may use
    is_update: bool = False  # the result is the inputs, slightly changed
    has_ties: bool = False  # of equal elements, any may be chosen
    indices: str = ""  # the name of the output that says which were chosen
    dim: int | None = None  # along which they count; None in the flattened input
    is_unspecified: bool = False  # its order or its signs are, as a random result's values are
    unchecked: str = ""  # why nothing can be said


def error_against_float64(
    tensors: Sequence[Tensor], make_call: Maker, make_reference: Maker, rules: Rules
) -> accuracy.Error:
    """The largest among the outputs. It ends the case if any of them is wrong."""
    if rules.unchecked:
        raise Uncheckable(rules.unchecked)
    state = torch.get_rng_state()
    expected = _reference_outputs(tensors, make_reference)
    is_random = not torch.equal(state, torch.get_rng_state())
    if not expected:
        raise Uncheckable("it returns no numbers")
    originals = [tensor.detach().cpu().clone() for tensor in tensors]
    actual = named_outputs(make_call(*tensors)())

    tolerances = [_TOLERANCES[rules.precision]]
    tolerances += [_TOLERANCES[one.tensor.dtype] for one in actual.values() if _is_rounded(one)]
    if rules.is_update:
        tolerances.append(_OF_AN_UPDATE)
    if is_random or rules.is_unspecified:
        tolerances.append(_OF_A_DISTRIBUTION)
    tolerance = max(tolerances, key=lambda one: one.limit)

    errors = []
    for number, (name, exact) in enumerate(expected.items()):
        got, want = _as_dense_pair(name, actual.get(name), exact)
        limit = tolerance.limit if want.is_floating_point() else 0
        got, want = _without_agreed_infinities(got, want)
        if is_random or rules.is_unspecified:
            (got, want), limit = _moments(got, want), tolerance.limit
        elif rules.is_update:
            got, want = got.double() - originals[number], want - originals[number]
        else:
            got, want = (_determined(name, one, exact, originals, rules) for one in (got, want))
        errors.append(accuracy.verify(_in_words(name), got, want, limit))
    largest = max(errors, key=lambda error: error.relative)
    return dataclasses.replace(largest, floor=tolerance.floor)


def _is_rounded(output: Output) -> bool:
    return output.tensor.dtype in _TOLERANCES


def _in_words(name: str) -> str:
    return "the " + name.replace("gradient", "gradient of tensor").replace("result ", "output ")


def _reference_outputs(tensors: Sequence[Tensor], make_reference: Maker) -> dict[str, Output]:
    """A function that takes only sparse tensors gets them as they are, but in float64."""
    has_sparse = any(tensor.layout != torch.strided for tensor in tensors)
    for is_dense in (True, False) if has_sparse else (True,):
        try:
            copies = [_exact_copy(tensor, is_dense) for tensor in tensors]
            return named_outputs(make_reference(*copies)())
        except Exception as error:
            failure = error
    raise Uncheckable(f"it does not run in float64 on the CPU ({failure})")


def _exact_copy(tensor: Tensor, is_dense: bool) -> Tensor:
    copy = tensor.detach().cpu()
    if copy.is_floating_point():
        copy = copy.double()
    elif copy.is_complex():
        copy = copy.to(torch.complex128)
    elif copy.dtype == torch.int32:
        copy = copy.long()
    if copy.layout == torch.strided:
        copy = copy.clone(memory_format=torch.contiguous_format)
    elif is_dense and copy.shape.numel() <= _LARGEST_DENSE_COPY:
        copy = copy.to_dense()
    else:
        copy = copy.clone()
    return copy.requires_grad_(tensor.requires_grad)


def _as_dense_pair(name: str, actual: Output | None, exact: Output) -> tuple[Tensor, Tensor]:
    if actual is None:
        raise NoNumber(Outcome.WRONG, f"{_in_words(name)} is missing")
    shape, expected_shape = tuple(actual.tensor.shape), tuple(exact.tensor.shape)
    if shape != expected_shape:
        raise NoNumber(Outcome.WRONG, f"{_in_words(name)} has shape {shape}, not {expected_shape}")
    if actual.tensor.layout != torch.strided and actual.tensor.shape.numel() > _LARGEST_DENSE_COPY:
        raise Uncheckable("its sparse result is too large to be made dense")
    return dense_on_cpu(actual.tensor), dense_on_cpu(exact.tensor)


def _without_agreed_infinities(got: Tensor, want: Tensor) -> tuple[Tensor, Tensor]:
    """A mask's -inf is right where the reference has it too, and so is NaN."""
    if not want.is_floating_point() or torch.isfinite(want.sum()):
        return got, want
    agree = (torch.isinf(want) & (got == want)) | (torch.isnan(want) & torch.isnan(got))
    return got.masked_fill(agree, 0), want.masked_fill(agree, 0)


def _moments(got: Tensor, want: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the deviation of each. Of a few values, only the shape has been checked."""
    if want.numel() < _FEWEST_DRAWS:
        return torch.zeros(0), torch.zeros(0)
    got, want = got.double(), want.double()
    return torch.stack([got.mean(), got.std()]), torch.stack([want.mean(), want.std()])


def _determined(
    name: str, values: Tensor, output: Output, inputs: Sequence[Tensor], rules: Rules
) -> Tensor:
    """The part of an output on which all right answers agree."""
    if output.gradient_of is not None:
        leaf = inputs[output.gradient_of]
        if leaf.layout != torch.strided:  # a gradient may be given for its entries alone
            return values * (leaf.to_dense() != 0)
        if rules.has_ties:  # equal elements may share their gradient in any way
            distinct, which = leaf.double().unique(return_inverse=True)
            return torch.zeros_like(distinct).index_add_(
                0, which.flatten(), values.double().flatten()
            )
    elif name == rules.indices:
        return _chosen_elements(inputs[0], values, rules.dim)
    return values


def _chosen_elements(source: Tensor, indices: Tensor, dim: int | None) -> Tensor:
    if dim is None:
        source, indices, dim = source.flatten(), indices.flatten(), 0
    elif indices.dim() < source.dim():
        indices = indices.unsqueeze(dim)
    return source.gather(dim, indices.clamp(0, source.size(dim) - 1))
