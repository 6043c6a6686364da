"""The best backend for each kind of graph."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Sequence

from kernelwatch.measure.record import HEAP_KEPT
from kernelwatch.reporting import names
from kernelwatch.reporting.text import listed, times
from kernelwatch.results.points import METHOD
from kernelwatch.results.quantities import CLOSE
from kernelwatch.site import graph_names
from kernelwatch.site.blocks import Block, Entry, Table, Text, by_device, doubts, printed
from kernelwatch.site.histories import Site, Snapshot

SUITES = ("spmm.Spmm", "training.Training")
_MOST_NAMED = 4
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
    return by_device(site, SUITES, _tables, where=_has_rivals)


def _has_rivals(snapshot: Snapshot) -> bool:
    cells = (item for benchmark in _SPMM for item in snapshot.cells(benchmark).items())
    return len({key[-1] for key, cell in cells if cell.value}) > 1


def _kinds(snapshot: Snapshot) -> dict[str, list[tuple[str]]]:
    kinds = defaultdict(list)
    for graph in dict.fromkeys(key[0] for name in _SPMM for key in snapshot.cells(name)):
        shape = graph_names.shape_of(graph)
        size = "large" if shape and shape.nodes >= _LARGE else "small"
        kinds[f"{size} {shape.family} graphs" if shape else graph].append((graph,))
    return kinds


def _spmm_rows(site: Site, snapshot: Snapshot) -> list[list[Entry | str]]:
    """A device's first section, which is the open one, also has the kinds that only others ran."""
    alike = [s for s in site.snapshots(SUITES) if s.device == snapshot.device and _has_rivals(s)]
    is_first = alike[0].history is snapshot.history
    rows: dict[str, list[Entry | str]] = {}
    for one in alike if is_first else [snapshot]:
        where = "" if one.history is snapshot.history else f", on {one.history.label}"
        for kind, keys in _kinds(one).items():
            if kind not in rows:
                rows[kind] = [kind + where, *(winner(one, name, keys) for name in _SPMM)]
    return list(rows.values())


def _tables(site: Site, snapshot: Snapshot) -> list[Block]:
    headers = ["spmm on", "fastest inference", "fastest training", "least memory in training"]
    networks: list[list[Entry | str]] = [
        [
            f"{model.upper()} on {_NETWORK_GRAPHS.get(graph, graph)}",
            *(winner(snapshot, benchmark, [(model, graph)]) for benchmark in _TRAINING),
        ]
        for model, graph in dict.fromkeys(key[:2] for key in snapshot.cells(_TRAINING[0]))
    ]
    return [
        Table("", headers, _spmm_rows(site, snapshot), prose=True),
        Table("", ["a training step of", "fastest", "least memory"], networks, prose=True),
        Text(_how_ranked(snapshot)),
    ]


def _how_ranked(snapshot: Snapshot) -> str:
    cells = {key: cell for key, cell in snapshot.cells(_SPMM[0]).items() if cell.value}
    rings = {(key[0], cell.pairing and cell.pairing.company) for key, cell in cells.items()}
    if len(rings) > len(dict(rings)) or not all(dict(rings).values()):
        return (
            "Not all of these backends took turns with each other, so a narrow lead can be noise."
        )
    is_kept = any(cell.reading.details.get(METHOD) == HEAP_KEPT for cell in cells.values())
    heap = ", with glibc's malloc keeping freed memory, so page faults are left out" * is_kept
    return f"The backends took turns with each other{heap}."


def winner(snapshot: Snapshot, benchmark: str, keys: Sequence[tuple[str, ...]]) -> Entry:
    """By the geometric mean over the graphs that all were run on. One that fails there is out."""
    cells = {
        key: cell
        for key, cell in snapshot.cells(benchmark).items()
        if key[:-1] in keys and not cell.reading.outcome.skipped
    }
    backends = dict.fromkeys(key[-1] for key in cells)
    shared = [key for key in keys if all((*key, backend) in cells for backend in backends)]
    values = {backend: [printed(cells[*key, backend]) for key in shared] for backend in backends}
    means = {b: statistics.geometric_mean(v) for b, v in values.items() if v and all(v)}
    if not means:
        return Entry("not compared", gap=True)
    ranked = sorted(means, key=lambda backend: (means[backend], backend))
    tied = [backend for backend in ranked if means[backend] < CLOSE * means[ranked[0]]]
    asides = ["too close to call"] * (len(tied) > 1) + ["no other has a number"] * (len(means) == 1)
    if rest := ranked[len(tied) :]:
        behind = times(means[rest[0]] / means[ranked[0]])
        asides.append(f"next is {names.backend(rest[0])}, at {behind}")
        named = listed([names.backend(backend) for backend in rest[1:]])
        asides += [f"then {named if len(rest) <= 3 else f'{len(rest) - 1} more'}"] * bool(named)
        asides += ["no other has a number"] * (not named)
    if len(shared) < (tried := len({key[:-1] for key in cells})):
        asides.append(f"on the {len(shared)} of {tried} graphs that all were run on")
    asides += doubts(cell for key, cell in cells.items() if key[:-1] in shared)
    others = [names.backend(backend) for backend in backends if backend not in tied]
    text = listed([names.backend(backend) for backend in tied])
    if len(tied) > max(_MOST_NAMED, len(others)):
        text = f"any but {listed(others)}" if others else "any"
    return Entry(text, aside="; ".join(asides))
