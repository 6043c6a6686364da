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
_EARLIER, _ONE_SAMPLE = "earlier", "one sample"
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
    methods: dict[tuple[object, ...], list[str]] = defaultdict(list)
    for point in stored:
        machine = point.machine
        for name, params, cell in point.cells():
            if cell.value is not None:
                methods[machine, name, params].append(_method(cell))
    current = {key: _current(found) for key, found in methods.items() if len(set(found)) > 1}
    found: _Layers = defaultdict(dict)
    for point in stored if current else ():
        for name, params, cell in point.cells():
            method = _method(cell)
            if (
                cell.value is not None
                and current.get((point.machine, name, params), method) != method
            ):
                found[point.machine, point.id, point.header["env_name"]][name, params] = method
    return dict(found)


def _current(methods: list[str]) -> str:
    counts = Counter(methods)
    return min(counts, key=lambda one: (one == _ONE_SAMPLE, one == _EARLIER, -counts[one], one))


def _method(cell: Cell) -> str:
    if not cell.reading.details:
        return _EARLIER
    return cell.basis or (_ONE_SAMPLE if cell.one_sample else _EARLIER)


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
