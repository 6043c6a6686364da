"""The best backend for each kind of graph."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Sequence

from kernelwatch.site import graph_names
from kernelwatch.site.blocks import Block, Entry, Table, by_device
from kernelwatch.site.histories import Site, Snapshot
from kernelwatch.site.text import listed, times
from kernelwatch.verdict.advice import CLOSE

_LARGE = 50_000  # nodes
_SPMM = [
    f"spmm.Spmm.track_forward{rest}" for rest in ("_time", "_backward_time", "_backward_memory")
]
_TRAINING = ["training.Training.track_time", "training.Training.track_peak_memory"]
_NETWORK_GRAPHS = {
    "synthetic-small": "a small graph with wide features",
    "synthetic-batched": "a batch of small graphs",
    "synthetic-large": "a large graph with communities",
}


def blocks(site: Site) -> list[Block]:
    return by_device(site, "spmm.Spmm", _tables)


def _tables(_: Site, snapshot: Snapshot) -> list[Block]:
    kinds = defaultdict(list)
    for graph in dict.fromkeys(key[0] for name in _SPMM for key in snapshot.cells(name)):
        shape = graph_names.shape_of(graph)
        size = "large" if shape and shape.nodes >= _LARGE else "small"
        kinds[f"{size} {shape.family} graphs" if shape else graph].append((graph,))
    rows: list[list[Entry | str]] = [
        [kind, *(winner(snapshot, benchmark, keys) for benchmark in _SPMM)]
        for kind, keys in kinds.items()
    ]
    headers = ["spmm on", "fastest inference", "fastest training", "least memory in training"]
    networks: list[list[Entry | str]] = [
        [
            f"{model.upper()} on {_NETWORK_GRAPHS.get(graph, graph)}",
            *(winner(snapshot, benchmark, [(model, graph)]) for benchmark in _TRAINING),
        ]
        for model, graph in dict.fromkeys(key[:2] for key in snapshot.cells(_TRAINING[0]))
    ]
    return [
        Table("", headers, rows, prose=True),
        Table("", ["a training step of", "fastest", "least memory"], networks, prose=True),
    ]


def winner(snapshot: Snapshot, benchmark: str, keys: Sequence[tuple[str, ...]]) -> Entry:
    """By the geometric mean over the graphs, among the backends that have a number for each."""
    values: dict[str, dict[tuple[str, ...], float]] = defaultdict(dict)
    for key, cell in snapshot.cells(benchmark).items():
        if key[:-1] in keys and cell.value:
            values[key[-1]][key[:-1]] = cell.value
    measured = {key for found in values.values() for key in found}
    means = {
        backend: statistics.geometric_mean(found.values())
        for backend, found in values.items()
        if found.keys() == measured
    }
    if not means:
        return Entry("no backend has every number", gap=True)
    ranked = sorted(means, key=lambda backend: (means[backend], backend))
    tied = [backend for backend in ranked if means[backend] < CLOSE * means[ranked[0]]]
    asides = ["too close to call"] * (len(tied) > 1)
    if rest := ranked[len(tied) :]:
        asides.append(f"next is {rest[0]}, at {times(means[rest[0]] / means[ranked[0]])}")
    cells = snapshot.cells(benchmark)
    if untried := [b for b in values if any((*key, b) not in cells for key in measured)]:
        asides.append(f"not run on all of them: {listed(untried)}")
    return Entry(listed(tied), aside="; ".join(asides))
