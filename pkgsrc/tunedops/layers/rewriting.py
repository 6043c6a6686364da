"""Rewriting a model of `to_hetero`, so that one call takes all the edge types of a layer.

Such a model is a graph of torch.fx. It calls a layer's copies one after another, and adds up the
outputs for each kind of target in pairs.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import fx

from tunedops.layers import classes, hetero


def join_relations(model: torch.nn.Module) -> None:
    """Any other module is left as it is."""
    if not isinstance(model, fx.GraphModule):
        return
    is_changed = False
    for calls in _runs_of_calls(model):
        sums, additions = _sums_of(calls)
        if additions:
            _replace(model, calls, sums, additions)
            is_changed = True
    if is_changed:
        model.recompile()


def _runs_of_calls(model: fx.GraphModule) -> list[list[fx.Node]]:
    """Adjacent calls of joinable layers that lie in one container, and do not feed each other."""
    runs: list[list[fx.Node]] = [[]]
    for node in model.graph.nodes:
        if not _is_joinable(model, node):
            runs.append([])
            continue
        run = runs[-1]
        is_fed = any(given in run for given in node.all_input_nodes)
        if run and (is_fed or _container_name(node) != _container_name(run[0])):
            runs.append([])
        runs[-1].append(node)
    return [run for run in runs if run]


def _container_name(call: fx.Node) -> str:
    return str(call.target).rpartition(".")[0]


def _is_joinable(model: fx.GraphModule, node: fx.Node) -> bool:
    if node.op != "call_module" or not _container_name(node):
        return False
    container, layer = map(model.get_submodule, (_container_name(node), str(node.target)))
    # In a copy of a model, torch.fx has made each container a plain Module.
    plain = (torch.nn.ModuleDict, torch.nn.Module)
    if getattr(container, "_tunedops_class", type(container)) not in plain:
        return False
    return getattr(layer, "_tunedops_computes_as", None) in hetero.JOINABLE


def _sums_of(calls: list[fx.Node]) -> tuple[dict[fx.Node, list[fx.Node]], list[fx.Node]]:
    """The calls that go into each largest sum, by the node that holds it, and all the additions."""
    sums = {call: [call] for call in calls}
    additions = []
    for node in calls[0].graph.nodes:
        if node.op != "call_function" or node.target is not torch.add or node.kwargs:
            continue
        terms = node.all_input_nodes
        if len(terms) == 2 and all(term in sums and len(term.users) == 1 for term in terms):
            sums[node] = sums.pop(terms[0]) + sums.pop(terms[1])
            additions.append(node)
    return sums, additions


def _replace(
    model: fx.GraphModule,
    calls: list[fx.Node],
    sums: dict[fx.Node, list[fx.Node]],
    additions: list[fx.Node],
) -> None:
    graph, name = model.graph, _container_name(calls[0])
    model.get_submodule(name).__class__ = classes.accelerated_class(torch.nn.ModuleDict)
    numbers = {call: number for number, terms in enumerate(sums.values()) for call in terms}
    arguments: list[Any] = []
    for call in calls:
        layer_name = str(call.target).rpartition(".")[2]
        arguments.append((numbers[call], layer_name, call.args, dict(call.kwargs)))
    with graph.inserting_before(calls[0]):
        joined = graph.call_module(name, tuple(arguments))
        for number, node in enumerate(sums):
            node.replace_all_uses_with(graph.call_function(operator.getitem, (joined, number)))
    for node in reversed([*calls, *additions]):
        graph.erase_node(node)
