"""In asv's graphs, numbers that support no verdict against each other go into separate lines."""

from __future__ import annotations

import copy
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kernelwatch.results.points import Cell, Params, Point

_PARAMETER, _CURRENT = "method", "current"
# By machine, point and environment: the line of each cell that is not in the current one.
_Layers = dict[tuple[str, str, str], dict[tuple[str, Params], str]]


def split_by_method(stock: Callable[..., Any], conf: Any, *arguments: Any) -> Iterator[Any]:
    if not hasattr(conf, "kernelwatch_layers"):
        conf.kernelwatch_layers = layers_of(conf.kernelwatch_points)
    for results in stock(conf, *arguments):
        if not conf.kernelwatch_layers:
            yield results
            continue
        own = conf.kernelwatch_layers.get(
            (results.params["machine"], results.commit_hash, results.env_name), {}
        )
        yield from (_layer(results, name, own) for name in sorted({_CURRENT, *own.values()}))


def layers_of(stored: Sequence[Point]) -> _Layers:
    methods: dict[tuple[object, ...], Counter[str]] = defaultdict(Counter)
    for point, name, params, cell in _numbers(stored):
        methods[point.machine, name, params][_method(cell)] += 1
    mixed = {key: counts for key, counts in methods.items() if len(counts) > 1}
    found: _Layers = defaultdict(dict)
    for point, name, params, cell in _numbers(stored) if mixed else ():
        if counts := mixed.get((point.machine, name, params)):
            current = min(
                counts, key=lambda one: (one == "one sample", one == "earlier", -counts[one], one)
            )
            if _method(cell) != current:
                found[point.machine, point.id, point.header["env_name"]][name, params] = _method(
                    cell
                )
    return dict(found)


def _numbers(stored: Sequence[Point]) -> Iterator[tuple[Point, str, Params, Cell]]:
    return ((p, *entry) for p in stored for entry in p.cells() if entry[2].value is not None)


def _method(cell: Cell) -> str:
    if cell.one_sample and not cell.basis:
        return "one sample"
    return cell.basis or "earlier"


def _layer(results: Any, layer: str, own: dict[tuple[str, Params], str]) -> Any:
    part = copy.copy(results)
    part._params, part._results = {**results.params, _PARAMETER: layer}, {}
    for name, values in results._results.items():
        grid = list(itertools.product(*results.get_result_params(name)))
        inside = [own.get((name, params), _CURRENT) == layer for params in grid]
        if any(inside):
            both = zip(values or [None] * len(grid), inside, strict=True)
            part._results[name] = [value if kept else math.nan for value, kept in both]
    return part
