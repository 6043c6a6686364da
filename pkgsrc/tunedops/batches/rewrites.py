"""Calls to torch that would mix padding with data, and what is done in their place.

A rewrite takes the call's own arguments. It returns NotImplemented if the call can stay as it is.
"""

from __future__ import annotations

import inspect
from typing import Any, Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from tunedops.batches.axes import PaddedAxis
from tunedops.batches.batch_norm import Running, batch_norm
from tunedops.batches.branches import Branches
from tunedops.batches.inputs import Padded
from tunedops.batches.refusal import NotCapturable, users_line

Function = Callable[..., Any]
_ELEMENTWISE_LOSSES = (
    F.mse_loss,
    F.l1_loss,
    F.smooth_l1_loss,
    F.huber_loss,
    F.binary_cross_entropy,
    F.binary_cross_entropy_with_logits,
    F.soft_margin_loss,
    F.poisson_nll_loss,
)
_OF_PROBABILITIES = frozenset(["binary_cross_entropy", "bernoulli", "poisson"])
_INDEXING = frozenset(
    [
        "embedding",
        "one_hot",
        "__getitem__",
        "__setitem__",
        "index_put",
        "index_put_",
        "index_select",
        "gather",
        "scatter",
        "scatter_",
        "scatter_add",
        "scatter_add_",
        "index_add",
        "index_add_",
    ]
)


class Rewrites:
    """For one run."""

    def __init__(self, padded: Padded, branches: Branches | None) -> None:
        """A step that takes second derivatives has no branches, which serve only the first."""
        self._branches = branches
        self._axes, self._graph_vectors = padded.axes, padded.graph_vectors
        self._selections: dict[object, tuple[Tensor, PaddedAxis]] = {}
        batched = [padded.arguments.tensors[position] for position in padded.arguments.batched]
        self._memory_of_the_batch = {tensor.untyped_storage().data_ptr() for tensor in batched}
        self._joins: dict[int, list[int]] = {}
        self._by_function: dict[Any, Function] = {
            F.batch_norm: self._batch_norm,
            F.embedding: self._embedding,
            F.linear: self._linear,
            Tensor.__getitem__: self._item,
            torch.cat: self._cat,
            torch.repeat_interleave: self._repeat,
            Tensor.repeat_interleave: self._repeat,
        }
        for functions, rewrite in (
            (_ELEMENTWISE_LOSSES, self._elementwise_loss),
            ((F.cross_entropy, F.nll_loss), self._class_loss),
            ((Tensor.sum, torch.sum, Tensor.mean, torch.mean), self._sum_or_mean),
            ((Tensor.max, torch.max), self._max),
            ((Tensor.scatter_add_, Tensor.scatter_add, torch.scatter_add), self._scatter_add),
            ((Tensor.index_add_, Tensor.index_add, torch.index_add), self._index_add),
            ((Tensor.scatter_reduce_, Tensor.scatter_reduce), self._scatter_reduce),
        ):
            self._by_function.update(dict.fromkeys(functions, rewrite))

    def within_range(self, name: str, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """An index that was computed for padding, such as from its degree, may point anywhere.

        On a GPU that would end the process. So it gets 0, unless it may point at other padding.
        So does a probability or a rate, which may be NaN there.
        """
        if name == "bernoulli_":
            return (args[0], *map(self._zero_for_padding, args[1:]))
        if name in _OF_PROBABILITIES:
            return tuple(map(self._zero_for_padding, args))
        if name not in _INDEXING:
            return args
        table = args[1] if name == "embedding" else args[0]
        if name != "one_hot" and self._axes.padded_dims(table):
            return args
        return tuple(map(self._index_within_range, args))

    def _zero_for_padding(self, value: Any) -> Any:
        is_real = self._axes.real_entries(value) if isinstance(value, Tensor) else None
        return value if is_real is None else torch.where(is_real, value, 0)

    def _index_within_range(self, index: Any) -> Any:
        if type(index) in (tuple, list):
            return type(index)(map(self._index_within_range, index))
        if type(index) is not Tensor or index.dtype not in (torch.int32, torch.int64):
            return index
        is_real = self._axes.real_entries(index)
        if is_real is None or index.untyped_storage().data_ptr() in self._memory_of_the_batch:
            return index
        return torch.where(is_real, index, 0)

    def result(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        rewrite = self._by_function.get(function)
        if rewrite is None:
            return NotImplemented
        try:
            inspect.signature(rewrite).bind(function, *args, **kwargs)
        except TypeError:  # a rarer form of the call, which the trial will judge
            return NotImplemented
        return rewrite(function, *args, **kwargs)

    def _batch_norm(self, function: Function, *args: Any, **kwargs: Any) -> Any:
        given = _named(function, args, kwargs)
        x = given["input"]
        if not given["training"] or x.dim() != 2 or not (axis := self._axes.along(x, 0)):
            return NotImplemented
        running = Running(given["running_mean"], given["running_var"], given["momentum"])
        rest = given["weight"], given["bias"], given["eps"]
        return batch_norm(axis, x, running, *rest, is_differentiated_twice=self._branches is None)

    def _linear(self, _: Function, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
        if not self._branches:
            return NotImplemented
        return self._branches.linear(x, weight, bias, self._axes.along(x, 0))

    def _embedding(self, function: Function, *args: Any, **kwargs: Any) -> Any:
        given = _named(function, args, kwargs)
        counts_rows = given["max_norm"] is not None or given["scale_grad_by_freq"]
        if counts_rows and self._axes.padded_dims(given["input"]):
            raise NotCapturable(
                f"an embedding has `max_norm` or `scale_grad_by_freq` ({users_line()})"
            )
        if counts_rows or given["sparse"] or given["padding_idx"] is not None or not self._branches:
            return NotImplemented
        index = given["input"]
        return self._branches.embedding(index, given["weight"], self._axes.along(index, 0))

    def _elementwise_loss(self, function: Function, *args: Any, **kwargs: Any) -> Any:
        given = _named(function, args, kwargs)
        if given["reduction"] == "none" and function is F.binary_cross_entropy:
            return function(**given)  # a trial's NaN would stop a GPU there
        if not self._axes.padded_dims(given["input"]) or not _reduces_as_usual(given):
            return NotImplemented
        if function in (F.mse_loss, F.l1_loss, F.huber_loss) and given.get("weight") is not None:
            return NotImplemented  # their means are divided by the weights
        losses = function(**{**given, "reduction": "none"})
        return self._sum_or_mean(getattr(torch, given["reduction"]), losses)

    def _class_loss(self, function: Function, *args: Any, **kwargs: Any) -> Any:
        given = _named(function, args, kwargs)
        target = given["target"]
        is_real = self._axes.real_entries(target)
        if is_real is None or not _reduces_as_usual(given):
            return NotImplemented
        if target.is_floating_point():
            losses = function(**{**given, "reduction": "none"})
            return self._sum_or_mean(getattr(torch, given["reduction"]), losses)
        return function(**{**given, "target": torch.where(is_real, target, given["ignore_index"])})

    def _sum_or_mean(
        self, function: Function, x: Tensor, dim: Any = None, keepdim: bool = False, **options: Any
    ) -> Any:
        dims = [dim] if isinstance(dim, int) else dim or range(x.dim())
        dims = [one % max(x.dim(), 1) for one in dims]
        padded = [one for one in self._axes.padded_dims(x) if one in dims]
        if len(padded) != 1 or options.keys() - {"dtype"}:
            return NotImplemented
        axis = self._axes[x.shape[padded[0]]]
        real = x.masked_fill(~axis.mask(x, padded[0]), 0)
        if function.__name__ == "sum":
            return real.sum(dims, keepdim, **options)
        mean = real.mean(dims, keepdim, **options)
        return mean * (len(axis.is_real) / axis.count.double()).to(mean.dtype)

    def _max(self, function: Function, x: Tensor) -> Any:
        """`batch.max()` is known on the host."""
        if extent := self._graph_vectors.get(id(x)):
            extent.needs_last_graph = True
            return OnHost(torch.tensor(len(extent.starts) - 1, device="cpu"))
        return NotImplemented

    def _leaves_padding(self, out: Tensor, source: Tensor, dim: int) -> PaddedAxis | None:
        """The axis of a scatter's source, if its padding would land on real rows."""
        axis = self._axes.along(source, dim) if isinstance(source, Tensor) else None
        if axis is not None and axis.is_harmless and self._axes.along(out, dim):
            return None
        return axis

    def _scatter_add(
        self, function: Function, out: Tensor, dim: int, index: Tensor, src: Tensor
    ) -> Any:
        if axis := self._leaves_padding(out, src, dim):
            return function(out, dim, index, torch.where(axis.mask(src, dim), src, 0))
        return NotImplemented

    def _index_add(
        self, function: Function, out: Tensor, dim: int, index: Tensor, source: Tensor
    ) -> Any:
        return self._scatter_add(function, out, dim, index, source)

    def _scatter_reduce(
        self,
        function: Function,
        out: Tensor,
        dim: int,
        index: Tensor,
        src: Tensor,
        reduce: str,
        include_self: bool = True,
    ) -> Any:
        """The padding goes to a further row, which is dropped."""
        if not (axis := self._leaves_padding(out, src, dim)):
            return NotImplemented
        length = out.shape[dim]
        longer = torch.cat([out, out.narrow(dim, 0, 1)], dim)
        index = torch.where(axis.mask(index, dim), index, length)
        longer = longer.scatter_reduce(dim, index, src, reduce, include_self=include_self)
        reduced = longer.narrow(dim, 0, length)
        return out.copy_(reduced) if function is Tensor.scatter_reduce_ else reduced.clone()

    def _item(self, function: Function, x: Tensor, index: Any) -> Any:
        if isinstance(index, int) and index == -1:
            return self._max(function, x)
        *before, last = index if isinstance(index, tuple) and index else (index,)
        while before and _is_whole(last):  # as in `x[mask, :]`
            last = before.pop()
        is_mask = isinstance(last, Tensor) and last.dtype == torch.bool and last.dim() > 0
        if not is_mask or not all(map(_is_whole, before)):
            return NotImplemented
        return self._selected(x, len(before), last)

    def _selected(self, x: Tensor, dim: int, mask: Tensor) -> Tensor:
        """`x[mask]` without a wait for the device: the other rows stay, and become padding."""
        axis = self._selection(mask)
        parent = self._axes.along(x, dim) if mask.dim() == 1 else None
        x = x.flatten(dim, dim + mask.dim() - 1)
        length = x.shape[dim]
        if parent is not None and parent.is_harmless and not x.is_floating_point():
            filler = x.narrow(dim, length - 1, 1)  # an index here points at padding
        else:
            # A row that is left out may hold NaN, as a missing label does.
            first = axis.is_real.to(torch.uint8).argmax(0, keepdim=True)
            filler = x.detach().index_select(dim, first)
        is_selected = axis.mask(x, dim).narrow(dim, 0, length)
        shape = list(x.shape)
        shape[dim] = len(axis.is_real) - length
        return torch.cat([torch.where(is_selected, x, filler), filler.expand(shape)], dim)

    def _selection(self, mask: Tensor) -> PaddedAxis:
        key = (mask.data_ptr(), mask.shape, mask.stride(), mask._version)
        if key not in self._selections:
            is_real = self._axes.real_entries(mask)
            selected = (mask if is_real is None else mask & is_real).flatten()
            length = self._axes.free_length(len(selected) + 1)
            parent = self._axes.along(mask, 0) if mask.dim() == 1 else None
            axis = PaddedAxis(
                F.pad(selected, (0, length - len(selected))),
                is_harmless=parent is not None and parent.is_harmless,
                is_positional=False,
            )
            self._selections[key] = mask, self._axes.add(axis)  # the mask keeps its address
        return self._selections[key][1]

    def _repeat(self, _: Function, *args: Any, output_size: int = -1, **kwargs: Any) -> Any:
        if output_size in self._axes:  # the repeats add up to less, which would stop a GPU
            raise NotCapturable(f"`repeat_interleave` would have to fill padding ({users_line()})")
        return NotImplemented

    def _cat(self, function: Function, tensors: Any, dim: int = 0) -> Any:
        """Such as of edges and self-loops. The result has padding in its middle."""
        lengths = [tensor.shape[dim] for tensor in tensors if tensor.numel()]
        if len(lengths) < 2 or not any(length in self._axes for length in lengths):
            return NotImplemented
        if self._joins.get(sum(lengths)) != lengths:
            masks, is_harmless = [], True
            for length in lengths:
                if length in self._axes:
                    masks.append(self._axes[length].is_real)
                    is_harmless = is_harmless and self._axes[length].is_harmless
                else:
                    masks.append(torch.ones(length, dtype=torch.bool, device=tensors[0].device))
            self._axes.add(
                PaddedAxis(torch.cat(masks), is_harmless=is_harmless, is_positional=False)
            )
            self._joins[sum(lengths)] = lengths
        return function(tensors, dim)


class OnHost:
    """A result that is the same in every step, and that Python may therefore read."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor


def _is_whole(index: Any) -> bool:
    return isinstance(index, slice) and index == slice(None)


def _named(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def _reduces_as_usual(given: dict[str, Any]) -> bool:
    is_deprecated = given.get("size_average") is not None or given.get("reduce") is not None
    return given["reduction"] in ("mean", "sum") and not is_deprecated
