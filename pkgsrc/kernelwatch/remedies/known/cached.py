"""`cached=True`, so that a layer normalises its graph once, and not in every call.

Such a layer ignores any later graph, without an error. Only the first steps are watched, so the
user's source must show that no later call of the model, such as a final test, is another one.
"""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator
from typing import NamedTuple

from kernelwatch.analysis.tuning.records import NotTried
from kernelwatch.remedies.changes import Change
from kernelwatch.remedies.remedy import Offer, Remedy, Slot
from kernelwatch.remedies.script import Script
from kernelwatch.remedies.sources.files import Function, ScriptFile, last_line, last_name
from kernelwatch.remedies.sources.steps import local_names

_LABEL = "cached=True"
_COPY_A_MODEL = {"deepcopy", "save", "dump"}  # with the graph that it has kept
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
    """The place of code that may lead to the layers with other arguments than those seen."""
    callers = {one for layer in script.facts.cacheable_layers for one in layer.callers}
    variables = [model.variable for model in script.facts.models if model.variable]
    files = list(filter(None, map(script.source, script.users_files)))
    by_path = {str(file.path): file for file in files}
    is_readable = all(caller.line.path in by_path for caller in callers)
    if not is_readable or len(variables) < len(script.facts.models):
        return "code that kernelwatch cannot read"
    models = {variable.name.rpartition(".")[2] for variable in variables}
    on_the_way = {caller.function for caller in callers} - {"forward"}
    nodes = [(file, node) for file in files for node in ast.walk(file.tree)]
    own = {node.name for _, node in nodes if isinstance(node, Function | ast.ClassDef)}
    calls = [
        _ModelCall(file, node)
        for file, node in nodes
        if isinstance(node, ast.Call) and _may_reach_layers(node, models, on_the_way, own)
    ]
    ran = {one for _, line in callers for one in by_path[line.path].expressions_at(line.number)}
    seen = [call for call in calls if call.node in ran]
    for call in calls:
        if not any(call.has_arguments_of(one) for one in seen):
            return call.place
    return _later_assignment(script, {name for call in seen for name in call.argument_names})


class _ModelCall(NamedTuple):
    file: ScriptFile
    node: ast.Call

    @property
    def place(self) -> str:
        return _place(self.file, self.node)

    @property
    def function(self) -> Function | None:
        around = self.file.statements_around(self.node.lineno)
        return next((one for one in reversed(around) if isinstance(one, Function)), None)

    @property
    def argument_names(self) -> set[str]:
        nodes = (node for one in _arguments(self.node) for node in ast.walk(one))
        return {node.id for node in nodes if isinstance(node, ast.Name)}

    @property
    def takes_only_globals(self) -> bool:
        return not self.function or self.argument_names.isdisjoint(local_names(self.function))

    def has_arguments_of(self, other: _ModelCall) -> bool:
        """It is written alike, and its names mean the same variables."""
        if self.file is not other.file or ast.dump(self.node) != ast.dump(other.node):
            return False
        are_global = self.takes_only_globals and other.takes_only_globals
        return are_global or self.function is other.function


def _later_assignment(script: Script, names: set[str]) -> str:
    """The place of one to any of these variables, after the training loop and in its scope."""
    loop = script.facts.loop
    file = script.source(loop.path) if loop else None
    if not loop or not file:
        return ""
    around = file.statements_around(loop.number)
    scope = next((one for one in reversed(around) if isinstance(one, Function)), file.tree)
    for statement in scope.body:
        if isinstance(statement, Function | ast.ClassDef):
            continue
        for node in ast.walk(statement):
            if not isinstance(node, ast.Name) or not isinstance(node.ctx, ast.Store):
                continue
            if node.id in names and node.lineno > last_line(around[-1]):
                return _place(file, node)
    return ""


def _place(file: ScriptFile, node: ast.expr) -> str:
    return f"{os.path.relpath(file.path)}:{node.lineno}"


def _arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def _may_reach_layers(
    call: ast.Call, models: set[str], on_the_way: set[str], own_functions: set[str]
) -> bool:
    callee = last_name(call.func)
    if isinstance(call.func, ast.Attribute) and last_name(call.func.value) in models:
        return callee not in _RUN_NO_LAYER
    if callee in models | on_the_way:
        return True
    takes_the_model = not models.isdisjoint(map(last_name, _arguments(call)))
    return takes_the_model and callee in own_functions | _COPY_A_MODEL
