"""`cached=True`, so that a layer normalises its graph once, and not in every call.

Such a layer ignores any later graph, without an error. Only the first steps are watched, so the
user's source must show that no later call of the model, such as a final test, is another one.
"""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator

from kernelwatch.analysis.tuning.records import NotTried
from kernelwatch.remedies.changes import Change
from kernelwatch.remedies.remedy import Offer, Remedy, Slot
from kernelwatch.remedies.script import Script
from kernelwatch.remedies.sources.files import Function, last_name

_LABEL = "cached=True"
_RUN_NO_LAYER = frozenset(
    [
        *("train", "eval", "to", "cuda", "cpu", "zero_grad", "compile", "reset_parameters"),
        *("parameters", "named_parameters", "modules", "state_dict", "load_state_dict"),
    ]
)


def offers(script: Script) -> Iterator[Offer]:
    layers = script.facts.cacheable_layers
    if not layers or script.facts.loaders or not all(layer.has_one_graph for layer in layers):
        return
    if place := _unseen_call(script):
        yield NotTried(_LABEL, f"{place} may give the model another graph")
        return
    changes: list[Change] = []
    for layer in layers:
        changes += script.with_keywords(layer.made, {"cached": "True"})
    yield Remedy("cached", _LABEL, Slot.CACHING, changes, condition="the model has only one graph")


def _unseen_call(script: Script) -> str:
    """The place of a call that may lead to the layers, and is written unlike any that was seen."""
    callers = {one for layer in script.facts.cacheable_layers for one in layer.callers}
    variables = [model.variable for model in script.facts.models]
    seen = set()
    for _, line in callers:
        if not (file := script.source(line.path)) or not all(variables):
            return "code that kernelwatch cannot read"
        seen.update(map(ast.dump, file.expressions_at(line.number)))
    models = {variable.name.rpartition(".")[2] for variable in variables if variable}
    on_the_way = {caller.function for caller in callers} - {"forward"}
    files = list(filter(None, map(script.source, script.users_files)))
    nodes = [(file, node) for file in files for node in ast.walk(file.tree)]
    own = {node.name for _, node in nodes if isinstance(node, Function | ast.ClassDef)}
    for file, node in nodes:
        if not isinstance(node, ast.Call) or ast.dump(node) in seen:
            continue
        if _may_reach_layers(node, models, on_the_way, own):
            return f"{os.path.relpath(file.path)}:{node.lineno}"
    return ""


def _may_reach_layers(
    call: ast.Call, models: set[str], on_the_way: set[str], own_functions: set[str]
) -> bool:
    callee = last_name(call.func)
    if isinstance(call.func, ast.Attribute) and last_name(call.func.value) in models:
        return callee not in _RUN_NO_LAYER
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    takes_the_model = not models.isdisjoint(map(last_name, arguments))
    return callee in models | on_the_way or (callee in own_functions and takes_the_model)
