"""A call without its data. Each type has a `kind`, which tells it from the others in JSON."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Callable, Iterator, Union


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
    is_distinct: bool = False  # none occurs twice, as in a permutation
    kind: str = field(default="integers", init=False)

    @property
    def count(self) -> int:
        """Of the values that can occur."""
        return self.high + 1 - self.low


@dataclass(frozen=True)
class MaskValues:
    share: float  # that is true
    kind: str = field(default="mask", init=False)


@dataclass(frozen=True)
class PositiveDefiniteValues:
    """Of square matrices. They are symmetric, and far from singular."""

    kind: str = field(default="positive definite", init=False)


Recipe = Union[NormalValues, UniformValues, IntegerValues, MaskValues, PositiveDefiniteValues]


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
    layout: str  # one of LAYOUTS
    entries: int
    dtype: str
    device: str
    requires_grad: bool
    block: int = 1  # the entries come in squares of this side
    is_coalesced: bool = True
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
TENSORS = (TensorArgument, SparseArgument)
BLOCK_LAYOUTS = ("bsr", "bsc")
LAYOUTS = ("coo", "csr", "csc", *BLOCK_LAYOUTS)


@dataclass(frozen=True)
class RecordedCall:
    """An optimizer's step, as "torch.optim.Adam.step", has the arguments of its constructor."""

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

    def tensors(self) -> list[TensorArgument | SparseArgument]:
        return [one for one in self.leaves() if isinstance(one, TENSORS)]

    def with_leaves(self, change: Callable[[Argument], Argument]) -> RecordedCall:
        def changed(one: Argument) -> Argument:
            if isinstance(one, SequenceArgument):
                return replace(one, items=tuple(map(changed, one.items)))
            return change(one)

        options = {key: changed(one) for key, one in self.options.items()}
        return replace(self, arguments=tuple(map(changed, self.arguments)), options=options)

    def without_gradients(self) -> RecordedCall:
        def detached(one: Argument) -> Argument:
            return replace(one, requires_grad=False) if isinstance(one, TENSORS) else one

        return self.with_leaves(detached)

    @property
    def has_gradients(self) -> bool:
        return any(one.requires_grad for one in self.tensors())

    @property
    def bare_name(self) -> str:
        """The same for a function, its method and its form in place, as "scatter_add"."""
        name = self.function.rpartition(".")[2]
        return name if name.startswith("__") else name.rstrip("_")

    @property
    def is_optimizer_step(self) -> bool:
        return self.function.startswith("torch.optim.") and self.function.endswith(".step")

    def literals(self) -> list[str]:
        return [one.source for one in self.leaves() if isinstance(one, LiteralArgument)]

    @property
    def elements(self) -> int:
        return sum(math.prod(one.shape) for one in self.leaves() if isinstance(one, SHAPED))

    @property
    def device(self) -> str:
        if "'cuda'" in self.literals() or self.function == "torch.Tensor.cuda":
            return "cuda"
        return next((one.device for one in self.tensors() if one.device != "cpu"), "cpu")


def changes_first_argument(function: str) -> bool:
    """By torch's rules for names."""
    name = function.rpartition(".")[2]
    if name.startswith("__"):
        return name == "__setitem__" or name in _IN_PLACE_OPERATORS
    return name.endswith("_") and function.startswith("torch.")


_IN_PLACE_OPERATORS = {
    f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "pow", "and", "or", "xor")
}
