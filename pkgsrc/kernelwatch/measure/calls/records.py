"""A call without its data. Each type has a `kind`, which tells it from the others in JSON."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Iterator, Union


@dataclass(frozen=True)
class NormalValues:
    mean: float
    deviation: float
    kind: str = field(default="normal", init=False)


@dataclass(frozen=True)
class UniformValues:
    """For those that are never negative, as a root or a probability needs them."""

    low: float
    high: float
    kind: str = field(default="uniform", init=False)


@dataclass(frozen=True)
class IntegerValues:
    low: int
    high: int  # which occurs too
    is_sorted: bool = False
    kind: str = field(default="integers", init=False)


@dataclass(frozen=True)
class MaskValues:
    share: float  # that is true
    kind: str = field(default="mask", init=False)


Recipe = Union[NormalValues, UniformValues, IntegerValues, MaskValues]


@dataclass(frozen=True)
class TensorArgument:
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in elements; None if it is contiguous
    dtype: str
    device: str  # without its number
    requires_grad: bool
    values: Recipe
    kind: str = field(default="tensor", init=False)


@dataclass(frozen=True)
class SparseArgument:
    shape: tuple[int, ...]
    layout: str  # "coo", "csr" or "csc"
    entries: int
    dtype: str
    device: str
    requires_grad: bool
    kind: str = field(default="sparse tensor", init=False)


@dataclass(frozen=True)
class ArrayArgument:
    """Of NumPy."""

    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in elements; None if it is contiguous
    dtype: str
    values: Recipe
    kind: str = field(default="array", init=False)


@dataclass(frozen=True)
class NumbersArgument:
    """A list that is data, and no shape."""

    length: int
    values: Recipe
    kind: str = field(default="numbers", init=False)


@dataclass(frozen=True)
class SequenceArgument:
    items: tuple[Argument, ...]
    is_tuple: bool
    kind: str = field(default="sequence", init=False)


@dataclass(frozen=True)
class LiteralArgument:
    source: str  # as "0.5" or "torch.float32"
    kind: str = field(default="literal", init=False)


@dataclass(frozen=True)
class SavedFileArgument:
    """A file that `torch.save` has written."""

    holds_objects: bool  # and not only tensors and plain containers
    kind: str = field(default="saved file", init=False)


@dataclass(frozen=True)
class UnknownArgument:
    """Nothing like it can be made up."""

    type_name: str
    kind: str = field(default="unknown", init=False)


Argument = Union[
    TensorArgument,
    SparseArgument,
    ArrayArgument,
    NumbersArgument,
    SequenceArgument,
    LiteralArgument,
    SavedFileArgument,
    UnknownArgument,
]
SHAPED = (TensorArgument, SparseArgument, ArrayArgument)


@dataclass(frozen=True)
class RecordedCall:
    function: str  # as it is imported, as "torch.nn.functional.dropout" or "torch.Tensor.gather"
    line: str  # of the user's own code, as "train.py:19"
    arguments: tuple[Argument, ...]
    options: dict[str, Argument]
    autocast: str = ""  # the dtype, if it was on

    def leaves(self) -> Iterator[Argument]:
        """Its arguments and options, with sequences unpacked."""
        waiting = [*self.arguments, *self.options.values()]
        while waiting:
            one = waiting.pop(0)
            if isinstance(one, SequenceArgument):
                waiting[:0] = one.items
            else:
                yield one

    def literals(self) -> list[str]:
        return [one.source for one in self.leaves() if isinstance(one, LiteralArgument)]

    @property
    def elements(self) -> int:
        return sum(math.prod(one.shape) for one in self.leaves() if isinstance(one, SHAPED))

    @property
    def device(self) -> str:
        if "'cuda'" in self.literals() or self.function == "torch.Tensor.cuda":
            return "cuda"
        tensors = [
            one for one in self.leaves() if isinstance(one, (TensorArgument, SparseArgument))
        ]
        return next((one.device for one in tensors if one.device != "cpu"), "cpu")


def changes_first_argument(function: str) -> bool:
    """By torch's rules for names."""
    name = function.rpartition(".")[2]
    if name.startswith("__"):
        return name == "__setitem__" or name in _IN_PLACE_OPERATORS
    return name.endswith("_") and function.startswith("torch.")


_IN_PLACE_OPERATORS = {
    f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "pow", "and", "or", "xor")
}
