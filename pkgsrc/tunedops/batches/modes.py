"""What happens to each call to torch while a step is observed, tried or recorded."""

from __future__ import annotations

from typing import Any, Callable, Iterator

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tunedops.batches.branches import Branches
from tunedops.batches.inputs import Padded
from tunedops.batches.refusal import Author, NotCapturable, calling_author, users_line
from tunedops.batches.rewrites import OnHost, Rewrites

Function = Callable[..., Any]
_READS = frozenset(
    [
        "item",
        "tolist",
        "numpy",
        "equal",
        "allclose",
        "is_nonzero",
        "__bool__",
        "__int__",
        "__float__",
        "__complex__",
        "__index__",
        "__array__",
        "__contains__",
        "__format__",
        "__repr__",
        "__reduce_ex__",
        "__deepcopy__",
    ]
)
_DATA_DEPENDENT = frozenset(
    ["nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"]
)
_CONSTANT_FACTORIES = frozenset(["tensor", "as_tensor", "zeros", "ones", "full", "arange", "eye"])


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (tuple, list)):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(value, dict):
        yield from tensors_in(list(value.values()))
    elif isinstance(value, slice):
        yield from tensors_in((value.start, value.stop))


def name_of(function: Function) -> str:
    """A property, such as `shape`, comes as its `__get__`."""
    name: str = getattr(function, "__name__", "")
    if name in ("__get__", "__set__"):
        return getattr(getattr(function, "__self__", None), "__name__", name)
    return name


def _is_literal(value: Any) -> bool:
    if isinstance(value, (tuple, list)):
        return bool(value) and all(map(_is_literal, value))
    return isinstance(value, (int, float))


class CallMode(TorchFunctionMode):
    def __torch_function__(
        self, function: Function, _: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return self.call(function, args, kwargs or {})

    def call(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


class Observing(CallMode):
    """Changes nothing."""

    def __init__(self, gradients: list[Tensor | None]) -> None:
        self.lengths: set[int] = set()
        self.devices: set[torch.device] = set()
        self.has_freed_its_autograd = self.is_differentiated_twice = False
        self.unused_gradients = {id(gradient) for gradient in gradients}

    def call(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = function(*args, **kwargs)
        if name_of(function) in ("backward", "grad") and "create_graph" in kwargs:
            is_kept = kwargs.get("retain_graph") or kwargs["create_graph"]
            self.has_freed_its_autograd = not is_kept
            self.is_differentiated_twice |= bool(kwargs["create_graph"])
        for tensor in tensors_in((args, kwargs)):
            self.unused_gradients.discard(id(tensor))
        for tensor in tensors_in((args, kwargs, result)):
            if not tensor.is_nested and not torch.nn.parameter.is_lazy(tensor):
                self.lengths.update(tensor.shape)
                self.devices.add(tensor.device)
        return result


class Padding(CallMode):
    """Keeps padding apart from data, and refuses what the host would have to do in every step."""

    def __init__(
        self,
        padded: Padded,
        branches: Branches | None,
        device: torch.device,
        constants: dict[Any, Tensor],
    ) -> None:
        """`constants` are those that earlier runs have sent to the device."""
        self.axes = padded.axes
        self._rewrites = Rewrites(padded, branches)
        self._device, self._constants = device, constants
        self._on_host: dict[int, Tensor] = {}  # constants, by id
        self._refusal: NotCapturable | None = None

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        if self._refusal is not None:  # the step may have caught it
            raise self._refusal

    def call(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return self._checked_call(function, args, kwargs)
        except NotCapturable as refusal:
            self._refusal = self._refusal or refusal
            raise

    def _checked_call(self, function: Function, args: tuple[Any, ...], kwargs: Any) -> Any:
        name, inputs = name_of(function), list(tensors_in((args, kwargs)))
        varying = [tensor for tensor in inputs if id(tensor) not in self._on_host]
        if name in ("tensor", "as_tensor") and "device" in kwargs and _is_literal(args[:1]):
            return self._sent(repr((args, kwargs)), function, args, kwargs)
        if not varying and (inputs or (name in _CONSTANT_FACTORIES and "device" not in kwargs)):
            return self._constant(function, args, kwargs)
        if calling_author() is not Author.TUNEDOPS:
            self._check_host_is_not_needed(name, varying)
        elif name != "linear":
            # Its layers know that they are recorded, and take padding for a further graph.
            return self.as_written(function, args, kwargs)
        args = self._rewrites.within_range(name, args)
        result = self._rewrites.result(function, args, kwargs)
        if isinstance(result, OnHost):
            self._on_host[id(result.tensor)] = result.tensor
            return result.tensor
        if result is NotImplemented:
            result = self.as_written(function, args, kwargs)
        if args and (result is args[0] or name == "__setitem__"):
            self._on_host.pop(id(args[0]), None)
        return result

    def as_written(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return function(*args, **kwargs)

    def _check_host_is_not_needed(self, name: str, tensors: list[Tensor]) -> None:
        if name in _READS and calling_author() is Author.USER:
            raise NotCapturable(
                f"it reads a tensor's value by `{name.strip('_')}` ({users_line()}). Return the"
                " tensor from the step, and read it there"
            )
        if name in _READS:
            raise NotCapturable(f"a library that it calls reads a tensor's value ({users_line()})")
        if name in _DATA_DEPENDENT:
            raise NotCapturable(f"the size of `{name}` depends on the data ({users_line()})")
        if name not in ("device", "dtype", "shape", "size", "dim"):
            for tensor in tensors:
                if tensor.device != self._device:
                    raise NotCapturable(f"it uses a tensor on {tensor.device} ({users_line()})")

    def _constant(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = name_of(function)
        if name in ("to", "cuda") and not list(tensors_in((args[1:], kwargs))):
            key = repr((name, args[0].tolist(), args[0].dtype, args[0].shape, args[1:], kwargs))
            result = self._sent(key, function, args, kwargs)
        else:
            drawn = torch.get_rng_state()
            result = function(*args, **kwargs)
            if not torch.equal(drawn, torch.get_rng_state()):
                raise NotCapturable(f"it draws random numbers on the CPU ({users_line()})")
        for tensor in tensors_in(result):
            if tensor.device.type == "cpu":
                self._on_host[id(tensor)] = tensor
        return result

    def _sent(self, key: str, function: Function, args: tuple[Any, ...], kwargs: Any) -> Tensor:
        """A CUDA graph cannot copy from the host, so a constant is sent once, beforehand."""
        if key not in self._constants:
            self._constants[key] = function(*args, **kwargs).clone()
        return self._constants[key].clone()
