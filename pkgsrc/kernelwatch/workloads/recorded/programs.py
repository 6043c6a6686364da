"""A case as source code, so that a script for a bug report is the very code that was measured."""

from __future__ import annotations

import ast
import dataclasses
import re
import textwrap
from typing import Sequence

from kernelwatch.measure.calls import sources
from kernelwatch.measure.calls.records import (
    IntegerValues,
    LiteralArgument,
    RecordedCall,
    TensorArgument,
)
from kernelwatch.workloads.recorded import forms
from kernelwatch.workloads.source_files import source_file

_PROGRAM = """\
import torch
import torch.nn.functional as F
from kernelwatch.workloads.checked_calls import CheckedCall
from kernelwatch.workloads.recorded import references
from kernelwatch.workloads.recorded.checking import Rules, error_against_float64
from kernelwatch.workloads.recorded.outputs import with_backward

def make_inputs():
{statements}
    return [{tensors}]

def make_call({tensors}):
{call}

def make_reference({tensors}):
{reference}

def prepare():
    def error_of(_):
        return error_against_float64(make_inputs(), make_call, make_reference, Rules({rules}))

    call = make_call(*make_inputs())
    return CheckedCall(call, None, float("inf"), torch.float64, bytes=0, error_of=error_of)

def inputs_and_caller():
    return make_inputs(), make_call
"""
# Inputs are drawn on the CPU, and `torch.manual_seed` takes a millisecond to seed the GPUs too.
_SEED = "torch.default_generator.manual_seed(0)"
_REFERENCES = "kernelwatch.workloads.recorded.references"
_PRECISIONS = ("bfloat16", "float16", "float32", "complex64")  # the coarsest first
_IMPLEMENTATIONS = ("foreach", "fused", "capturable")  # options of an optimizer
# These are all matched against a function's bare name.
_CONVERSIONS = re.compile(r"to_(dense|sparse\w*)|coalesce")
_OF_CUDNN = re.compile(r"conv(_transpose)?\dd|convolution|lstm|gru|rnn_\w+")
_SELECTIONS = re.compile(r"(arg)?(sort|max|min)|topk|kthvalue|(nan)?median|cum(max|min)")
_MAX_POOLS = re.compile(r"(adaptive_)?max_pool\dd")
_OF_ANY_SIGN = re.compile(r"eigh?|svd|qr|\w+_with_indices")
_UNINITIALISED = re.compile(r"(new_)?empty\w*|resize\w*")
_OVERWRITING = re.compile(r"scatter|index_copy|index_put|put|__setitem__")


def program(name: str, device: str) -> str:
    """A module whose `prepare()` returns the case's `CheckedCall`. It raises `BadRow`."""
    form = forms.parse(name, device)
    source = sources.call_source(form.call)
    expression = form.written_as or source.expression
    statements = [_SEED, *(one for one in source.statements if "manual_seed" not in one)]
    return _PROGRAM.format(
        statements=_indented(statements),
        tensors=", ".join(source.tensors),
        call=_maker(form.call, expression),
        reference=_reference_maker(forms.parse(name, "cpu").call),
        rules=", ".join(_rules(form.call)),
    )


def _maker(call: RecordedCall, expression: str) -> str:
    """The body of a function that takes the tensors, and returns the call."""
    source = sources.call_source(call)
    lines = [*source.preparation, "def forward():"]
    if call.autocast:
        lines.append(f"    with torch.autocast({call.device!r}, dtype=torch.{call.autocast}):")
        lines.append(f"        return {expression}")
    else:
        lines.append(f"    return {expression}")
    if call.has_gradients:
        lines.append(f"return with_backward(forward, [{', '.join(source.tensors)}])")
    else:
        lines.append("return forward")
    return _indented(lines)


def _reference_maker(call: RecordedCall) -> str:
    options = {key: one for key, one in call.options.items() if key not in _IMPLEMENTATIONS}
    plain = dataclasses.replace(call, options=options, autocast="")
    source = sources.call_source(plain)
    if _CONVERSIONS.fullmatch(call.bare_name):
        return _maker(plain, f"{source.arguments[0]}.clone()")
    if function := _own_reference(plain):
        return _maker(plain, f"references.{function}({', '.join(source.arguments)})")
    return _maker(plain, source.expression)


def _own_reference(call: RecordedCall) -> str:
    """The function of `references.py` that has the call's name and takes its arguments, if any."""
    name = call.bare_name
    if call.function.startswith("torch.sparse."):
        name = f"sparse_{name}"
    declared = source_file(_REFERENCES).declarations.get(name)
    if declared is None or not isinstance(declared.node, ast.FunctionDef):
        return ""
    parameters = [one.arg for one in declared.node.args.args]
    is_taken = len(call.arguments) <= len(parameters) and set(call.options) <= set(parameters)
    return name if is_taken else ""


def _rules(call: RecordedCall) -> list[str]:
    """The arguments of `checking.Rules`."""
    name = call.bare_name
    rules = [f"torch.{_precision(call)}"]
    if call.is_optimizer_step:
        rules.append("is_update=True")
    if _UNINITIALISED.fullmatch(name):
        rules.append("unchecked='its values are uninitialised'")
    elif _overwrites_repeatedly(call):
        rules.append("unchecked='any of the values for a repeated index may win'")
    elif _OF_ANY_SIGN.fullmatch(name) or _is_given(call, "sorted", "False"):
        rules.append("is_unspecified=True")
    elif _MAX_POOLS.fullmatch(name):
        rules.append("has_ties=True")
    elif _SELECTIONS.fullmatch(name) and not _is_given(call, "stable", "True"):
        indices = "result" if name.startswith("arg") else "result 2"
        rules.append(f"has_ties=True, indices={indices!r}, dim={_selected_dimension(call)}")
    return rules


def _precision(call: RecordedCall) -> str:
    """The coarsest dtype that its arithmetic may use."""
    named = {call.autocast, *(one.dtype for one in call.tensors())}
    named.update(literal.rpartition(".")[2] for literal in call.literals())
    if call.device == "cuda" and "float32" in named and _OF_CUDNN.fullmatch(call.bare_name):
        named.add("float16")  # cuDNN uses TF32 by default, which has as many digits
    return next((dtype for dtype in _PRECISIONS if dtype in named), "float64")


def _is_given(call: RecordedCall, option: str, source: str) -> bool:
    return call.options.get(option) == LiteralArgument(source)


def _overwrites_repeatedly(call: RecordedCall) -> bool:
    if not _OVERWRITING.fullmatch(call.bare_name) or "reduce" in call.options:
        return False
    if "True" in call.literals():  # it accumulates
        return False
    indices = []
    for one in call.tensors()[1:]:
        if isinstance(one, TensorArgument) and isinstance(one.values, IntegerValues):
            indices.append(one.values)
    writes_one_value = isinstance(call.arguments[-1], LiteralArgument) and not call.options
    return bool(indices) and not indices[0].is_distinct and not writes_one_value


def _selected_dimension(call: RecordedCall) -> str:
    place = 2 if call.bare_name in ("topk", "kthvalue") else 1
    given = [*call.arguments[place : place + 1], call.options.get("dim")]
    if isinstance(given[0], LiteralArgument):
        return given[0].source
    return "None" if call.bare_name in ("argmax", "argmin") else "-1"


def _indented(lines: Sequence[str]) -> str:
    return textwrap.indent("\n".join(lines), " " * 4)
