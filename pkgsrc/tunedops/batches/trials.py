"""The two runs that show whether padding changes a step: one plain, and one padded.

Comparing their results would miss a small leak among the errors of rounding. So the padded run also
repeats each call with NaN in its padding, and none of that may arrive in a real row.
"""

from __future__ import annotations

import itertools
from typing import Any

import torch
from torch import Tensor

from tunedops.batches.axes import PaddedLength
from tunedops.batches.modes import CallMode, Function, Padding, name_of, tensors_in
from tunedops.batches.refusal import Author, NotCapturable, calling_author, users_line
from tunedops.batches.watch import is_dense

_ARITHMETIC = frozenset(
    [
        "add",
        "radd",
        "iadd",
        "sub",
        "rsub",
        "isub",
        "mul",
        "rmul",
        "imul",
        "div",
        "rdiv",
        "idiv",
        "truediv",
        "rtruediv",
        "itruediv",
        "divide",
        "true_divide",
        "floordiv",
        "floor_divide",
        "multiply",
        "pow",
        "rpow",
        "ipow",
        "fill",
        "clamp",
        "full",
        "new_full",
        "full_like",
        "lt",
        "le",
        "gt",
        "ge",
    ]
)
_GATHERS = frozenset(["__getitem__", "index_select", "gather", "embedding"])
# These use only the shapes of their arguments, or are no matter of rows, or go row by row and
# would stop a GPU if they were given NaN.
_UNCHECKED = frozenset(
    [
        "backward",
        "grad",
        "data",
        "_base",
        "grad_fn",
        "requires_grad",
        "requires_grad_",
        "retain_grad",
        "register_hook",
        "empty_like",
        "new_empty",
        "new_zeros",
        "new_ones",
        "new_full",
        "new_tensor",
        "new",
        "record_stream",
        "bernoulli",
        "bernoulli_",
        "poisson",
    ]
)


def _without_chance(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Padding changes which rows get which random numbers, so both runs do without them."""
    name = name_of(function)
    if "dropout" in name and args:
        return args[0]
    result = function(*args, **kwargs)
    if name in ("rand", "randn", "rand_like", "randn_like", "uniform_", "normal_"):
        result.data.fill_(0.75)
    elif name in ("bernoulli", "bernoulli_"):
        result.data.fill_(1)
    return result


def _is_edge_index(tensor: Tensor) -> bool:
    is_index = tensor.dtype in (torch.int32, torch.int64)
    return is_index and is_dense(tensor) and tensor.dim() == 2 and len(tensor) == 2


class Notes:
    """What the calls of a run were like."""

    def __init__(self) -> None:
        # Numbers from Python that went into arithmetic, each with its line. One that differs
        # between the two runs comes from a size, and a replay would keep it for ever.
        self.numbers: list[tuple[str, str]] = []
        self.has_half_precision = False

    def add(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        dtypes = {tensor.dtype for tensor in tensors_in(args)}
        self.has_half_precision |= bool(dtypes & {torch.float16, torch.bfloat16})
        if calling_author() is Author.TUNEDOPS:
            return
        kinds: Any = (int, float) if name_of(function).strip("_") in _ARITHMETIC else float
        if name_of(function) in ("tensor", "as_tensor") and not list(tensors_in(args)):
            kinds = object
        for value in (*args, *kwargs.values()):
            if isinstance(value, kinds):
                self.numbers.append((repr(value), users_line()))

    def check_same_numbers(self, other: Notes) -> None:
        for ours, theirs in itertools.zip_longest(self.numbers, other.numbers):
            if ours != theirs:
                raise NotCapturable(
                    f"it computes with the number of nodes or edges ({(ours or theirs)[1]}), which"
                    " padding would change. A mean may serve instead"
                )


class PlainTrial(CallMode):
    def __init__(self) -> None:
        self.notes = Notes()

    def call(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.notes.add(function, args, kwargs)
        return _without_chance(function, args, kwargs)


class PaddedTrial(Padding):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._checked_edges: dict[int, Tensor] = {}  # by id; and what our layers made of them
        self.notes = Notes()

    def call(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.notes.add(function, args, kwargs)
        return super().call(function, args, kwargs)

    def as_written(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = name_of(function)
        padded = [one for one in tensors_in((args, kwargs)) if self.axes.padded_dims(one)]
        if not padded or name in _UNCHECKED:
            return _without_chance(function, args, kwargs)
        if name == "data_ptr":
            axes = [self.axes[args[0].shape[dim]] for dim in self.axes.padded_dims(args[0])]
            if not all(axis.is_harmless for axis in axes):
                raise NotCapturable(f"a kernel takes edges that a mask selected ({users_line()})")
        if calling_author() is Author.TUNEDOPS:
            for tensor in padded:
                self._check_edges(tensor)
            result = _without_chance(function, args, kwargs)
            for tensor in tensors_in(result):
                if _is_edge_index(tensor):
                    self._checked_edges[id(tensor)] = tensor
            return result
        if not all(map(is_dense, padded)):
            raise NotCapturable(f"it makes a sparse tensor of a padded one ({users_line()})")
        if name == "multinomial":  # NaN would stop a GPU there
            raise NotCapturable(f"it samples by weights that are padded ({users_line()})")
        copies = self._poisoned(args), self._poisoned(kwargs)
        result = _without_chance(function, args, kwargs)
        outputs = list(tensors_in(args[0] if name == "__setitem__" else result))
        if not outputs:
            return self._with_padded_lengths(result) if name in ("size", "shape") else result
        with torch.no_grad():
            again = _without_chance(function, *copies)
        others = tensors_in(copies[0][0] if name == "__setitem__" else again)
        if any(map(self._has_leaked, outputs, others)) or self._loses_rows(name, args, outputs):
            raise NotCapturable(
                f"`{name.strip('_')}` would mix padding with the data ({users_line()})"
            )
        return result

    def _check_edges(self, tensor: Tensor) -> None:
        """What a kernel does cannot be seen. It is right if padded edges join padded nodes."""
        if not _is_edge_index(tensor) or id(tensor) in self._checked_edges:
            return
        for ends in tensor[:, ~self.axes[tensor.shape[1]].is_real].long():
            if not self.axes.are_all_padding(ends):
                raise NotCapturable(
                    f"an accelerated layer would pass messages from padding ({users_line()})"
                )
        self._checked_edges[id(tensor)] = tensor

    def _with_padded_lengths(self, shape: Any) -> Any:
        if isinstance(shape, torch.Size):
            return torch.Size([self._with_padded_lengths(length) for length in shape])
        return PaddedLength(shape) if shape in self.axes else shape

    def _poisoned(self, value: Any) -> Any:
        """Copies, so that a call in place is harmless."""
        if isinstance(value, Tensor) and is_dense(value):
            return self.axes.with_nan_for_padding(value)
        if type(value) in (tuple, list):
            return type(value)(map(self._poisoned, value))
        if type(value) is dict:
            return {key: self._poisoned(item) for key, item in value.items()}
        return value

    def _has_leaked(self, output: Tensor, of_poisoned: Tensor) -> bool:
        if not is_dense(output):
            return True
        if output.is_floating_point():
            differs = of_poisoned.isnan() & ~output.isnan()
        else:
            differs = of_poisoned != output
        is_real = self.axes.real_entries(output)
        return bool((differs if is_real is None else differs & is_real).any())

    def _loses_rows(self, name: str, args: tuple[Any, ...], outputs: list[Tensor]) -> bool:
        """Integers cannot be NaN, and rows that were selected are not where they would be."""
        lengths = {length for tensor in tensors_in(args[:1]) for length in tensor.shape}
        for length in filter(self.axes.__contains__, lengths):
            if any(length not in output.shape for output in outputs):
                picks_rows = name in _GATHERS and len(list(tensors_in(args))) > 1
                if not (picks_rows and self.axes[length].is_positional):
                    return True
        may_have_none = name in _GATHERS or name in ("to", "type_as")
        return not may_have_none and not any(map(self.axes.padded_dims, outputs))
