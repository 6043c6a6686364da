"""A recorded call as Python: statements that make up its arguments, and the call itself."""

from __future__ import annotations

import collections
import math
import re
from dataclasses import dataclass

from kernelwatch.measure.calls.records import (
    BLOCK_LAYOUTS,
    Argument,
    ArrayArgument,
    IntegerValues,
    LiteralArgument,
    MaskValues,
    NormalValues,
    NumbersArgument,
    PositiveDefiniteValues,
    Recipe,
    RecordedCall,
    SavedFileArgument,
    SequenceArgument,
    SparseArgument,
    TensorArgument,
    UniformValues,
    changes_first_argument,
)

_METHOD = "torch.Tensor."
_FUNCTIONAL = "torch.nn.functional."
# Other calls in place, such as `mul_`, would lead to infinities or to slow, tiny numbers.
_SAFE_TO_REPEAT = re.compile(
    r"(add|addc(mul|div)|sub|copy|zero|clamp\w*|relu|\w*(fill|uniform|normal)\w*|bernoulli"
    r"|exponential|index_(add|copy|put)|scatter(_add)?|__(setitem|iadd|isub)__)"
)


class CannotBeMadeUp(Exception):
    """Its message is the type of the argument."""


@dataclass(frozen=True)
class CallSource:
    imports: tuple[str, ...]
    statements: tuple[str, ...]  # that make up the arguments
    preparation: tuple[str, ...]  # further ones, that draw nothing and make what the call needs
    expression: str
    arguments: tuple[str, ...]  # of the function, with a method's tensor first and the options last
    tensors: tuple[str, ...]  # the names that the statements give to tensors
    with_gradients: tuple[str, ...]  # those among them that require one

    @property
    def uses_torch(self) -> bool:
        return "import torch" in self.imports


def short_name(function: str) -> str:
    """As people write it."""
    for prefix, short in ((_FUNCTIONAL, "F."), (_METHOD, "Tensor."), ("numpy.", "np.")):
        if function.startswith(prefix):
            return short + function[len(prefix) :]
    return function


def call_source(call: RecordedCall) -> CallSource:
    if not all(map(str.isidentifier, call.options)):
        raise CannotBeMadeUp("dict")  # which was unpacked into keywords that are no names
    writer = _Writer()
    words = [writer.expression(one) for one in call.arguments]
    options = [f"{key}={writer.expression(one)}" for key, one in call.options.items()]
    is_in_place = changes_first_argument(call.function) or "inplace=True" in options
    # Autograd lets no leaf be changed, and would chain the calls that change any other tensor.
    needs_a_copy = call.has_gradients or not _SAFE_TO_REPEAT.fullmatch(call.bare_name)
    if is_in_place and needs_a_copy and words and words[0] in writer.tensors:
        words[0] += ".clone()"
    preparation = []
    if words and (call.is_optimizer_step or call.bare_name.startswith("clip_grad")):
        preparation.append(f"parameters = {words[0]}")
        preparation.append("for one in parameters: one.grad = one.detach().flip(-1)")
        words[0] = "parameters"
    if call.is_optimizer_step:
        writer.imports.add("import torch")
        constructor = call.function.rpartition(".")[0]
        preparation.append(f"optimizer = {constructor}({', '.join([*words, *options])})")
        preparation.append("optimizer.step()")  # the first one makes its state
        expression = "(optimizer.step(), parameters)[1]"
    elif call.function == f"{_METHOD}__getitem__":
        expression = f"{words[0]}[{words[1]}]"
    elif call.function == f"{_METHOD}__setitem__":  # which returns nothing itself
        expression = f"((changed := {words[0]}).__setitem__({words[1]}, {words[2]}), changed)[1]"
    elif call.function.startswith(_METHOD):
        method = call.function[len(_METHOD) :]
        expression = f"{words[0]}.{method}({', '.join([*words[1:], *options])})"
    else:
        writer.import_home_of(call.function)
        expression = f"{short_name(call.function)}({', '.join([*words, *options])})"
    return CallSource(
        tuple(sorted(writer.imports)),
        (*sorted(writer.seeds), *writer.statements),
        tuple(preparation),
        expression,
        (*words, *options),
        tuple(writer.tensors),
        tuple(writer.with_gradients),
    )


class _Writer:
    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.seeds: set[str] = set()
        self.statements: list[str] = []
        self.tensors: list[str] = []
        self.with_gradients: list[str] = []
        self._names: collections.Counter[str] = collections.Counter()

    def import_home_of(self, function: str) -> None:
        module = function.rpartition(".")[0]
        parts = function.split(".")
        if parts[0] == "numpy":
            self.imports.add("import numpy as np")
        elif parts[0] != "torch":
            self.imports.add(f"import {module}")
        else:
            self.imports.add("import torch")
            if function.startswith(_FUNCTIONAL):
                self.imports.add("import torch.nn.functional as F")
            elif parts[1] == "ops" and parts[2] != "aten":  # which an extension registers
                self.imports.add(f"import {parts[2]}")

    def expression(self, argument: Argument) -> str:
        if isinstance(argument, LiteralArgument):
            if argument.source.startswith("torch."):
                self.imports.add("import torch")
            return argument.source
        if isinstance(argument, SequenceArgument):
            items = [self.expression(item) for item in argument.items]
            if not argument.is_tuple:
                return f"[{', '.join(items)}]"
            return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
        if isinstance(argument, TensorArgument):
            return self._tensor(_noun(argument.values), _dense(argument), argument.requires_grad)
        if isinstance(argument, SparseArgument):
            return self._sparse(argument)
        if isinstance(argument, ArrayArgument):
            return self._array(_noun(argument.values), _array(argument))
        if isinstance(argument, NumbersArgument):
            numbers = _numpy_values(argument.values, (argument.length,))
            return self._array("numbers", f"{numbers}.tolist()")
        if isinstance(argument, SavedFileArgument):
            return self._saved_file(argument)
        raise CannotBeMadeUp(argument.type_name)

    def _assigned(self, noun: str, source: str) -> str:
        self._names[noun] += 1
        name = noun if self._names[noun] == 1 else f"{noun}{self._names[noun]}"
        self.statements.append(f"{name} = {source}")
        return name

    def _tensor(self, noun: str, source: str, requires_grad: bool) -> str:
        self.imports.add("import torch")
        self.seeds.add("torch.manual_seed(0)")
        name = self._assigned(noun, f"{source}.requires_grad_()" if requires_grad else source)
        self.tensors.append(name)
        if requires_grad:
            self.with_gradients.append(name)
        return name

    def _array(self, noun: str, source: str) -> str:
        self.imports.add("import numpy as np")
        self.seeds.add("rng = np.random.RandomState(0)")
        return self._assigned(noun, source)

    def _sparse(self, matrix: SparseArgument) -> str:
        side = matrix.block
        blocks = matrix.entries // side**2
        sides = ", ".join(f"torch.randint({size // side}, ({blocks},))" for size in matrix.shape)
        places = self._assigned("places", f"torch.stack([{sides}])")
        if side > 1:
            square = f"torch.ones({side}, {side}).nonzero().T[:, None]"
            places = self._assigned(
                "places", f"({side} * {places}[..., None] + {square}).flatten(1)"
            )
        values = f"torch.rand({blocks * side**2})"
        source = f"torch.sparse_coo_tensor({places}, {values}, {matrix.shape})"
        if matrix.is_coalesced:
            source += ".coalesce()"
        source += _conversion("float32", matrix.dtype, "cpu")
        if matrix.layout in BLOCK_LAYOUTS:
            source += f".to_sparse_{matrix.layout}(({side}, {side}))"
        elif matrix.layout != "coo":
            source += f".to_sparse_{matrix.layout}()"
        source += _conversion(matrix.dtype, matrix.dtype, matrix.device)
        return self._tensor("matrix", source, matrix.requires_grad)

    def _saved_file(self, file: SavedFileArgument) -> str:
        self.imports.update(["import io", "import torch"])
        contents = "{'x': torch.ones(3)}"
        if file.holds_objects:
            self.imports.add("import argparse")
            contents = "argparse.Namespace(x=torch.ones(3))"
        name = self._assigned("saved", "io.BytesIO()")
        self.statements.append(f"torch.save({contents}, {name})")
        return f"io.BytesIO({name}.getvalue())"


def _noun(values: Recipe) -> str:
    if isinstance(values, IntegerValues):
        return "index"
    return "mask" if isinstance(values, MaskValues) else "x"


def _dense(tensor: TensorArgument) -> str:
    shape, view = tensor.shape, ""
    if tensor.strides is not None and not isinstance(tensor.values, PositiveDefiniteValues):
        compact = tuple(size if stride else 1 for size, stride in zip(shape, tensor.strides))
        if _is_contiguous(compact, tensor.strides):
            shape, view = compact, f".expand({tensor.shape})"
        else:
            shape = (extent(tensor.shape, tensor.strides),)
            view = f".as_strided({tensor.shape}, {tensor.strides})"
    source, dtype = _torch_values(tensor.values, shape)
    return source + _conversion(dtype, tensor.dtype, tensor.device) + view


def _conversion(drawn_as: str, dtype: str, device: str) -> str:
    targets = []
    if device != "cpu":
        targets.append(repr(device))
    if dtype != drawn_as:
        targets.append(f"torch.{dtype}")
    return f".to({', '.join(targets)})" if targets else ""


def _torch_values(values: Recipe, shape: tuple[int, ...]) -> tuple[str, str]:
    """The expression, and the dtype that it has."""
    if isinstance(values, NormalValues):
        return f"torch.empty({shape}).normal_({values.mean:g}, {values.deviation:g})", "float32"
    if isinstance(values, UniformValues):
        return f"torch.empty({shape}).uniform_({values.low:g}, {values.high:g})", "float32"
    if isinstance(values, MaskValues):
        return f"(torch.rand({shape}) < {values.share:g})", "bool"
    if isinstance(values, PositiveDefiniteValues):  # since its diagonal outweighs the rest
        half = f"torch.rand({shape}) / {2 * shape[-1]}"
        return f"((half := {half}) + half.transpose(-1, -2) + torch.eye({shape[-1]}))", "float32"
    if values.is_sorted:  # both ends occur, as a vector of offsets needs it
        ends = f"{values.low}, {values.high}, {math.prod(shape)}"
        return f"torch.linspace({ends}, dtype=torch.float64).round().view({shape})", "float64"
    if values.is_distinct:
        chosen = f"torch.randperm({values.count})[:{math.prod(shape)}]"
        return f"({chosen} + {values.low}).view({shape})", "int64"
    return f"torch.randint({values.low}, {values.high + 1}, {shape})", "int64"


def _array(array: ArrayArgument) -> str:
    if array.strides is None:
        return f"{_numpy_values(array.values, array.shape)}.astype({array.dtype!r})"
    flat = _numpy_values(array.values, (extent(array.shape, array.strides),))
    in_bytes = f"np.multiply({array.strides}, np.dtype({array.dtype!r}).itemsize)"
    typed = f"{flat}.astype({array.dtype!r})"
    return f"np.lib.stride_tricks.as_strided({typed}, {array.shape}, {in_bytes})"


def _numpy_values(values: Recipe, shape: tuple[int, ...]) -> str:
    if isinstance(values, NormalValues):
        return f"rng.normal({values.mean:g}, {values.deviation:g}, {shape})"
    if isinstance(values, UniformValues):
        return f"rng.uniform({values.low:g}, {values.high:g}, {shape})"
    if isinstance(values, MaskValues):
        return f"(rng.uniform(size={shape}) < {values.share:g})"
    if isinstance(values, PositiveDefiniteValues):
        raise CannotBeMadeUp("positive definite array")
    if values.is_sorted:
        ends = f"{values.low}, {values.high}, {math.prod(shape)}"
        return f"np.linspace({ends}).round().astype(int).reshape({shape})"
    return f"rng.randint({values.low}, {values.high + 1}, {shape})"


def extent(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """The elements from its first to its last."""
    return 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides))


def _is_contiguous(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    expected = 1
    for size, stride in zip(reversed(shape), reversed(strides)):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return True
