"""The best backend for each kind of graph."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from kernelwatch.measure.record import HEAP_KEPT
from kernelwatch.reporting import names
from kernelwatch.reporting.text import listed, times
from kernelwatch.results.points import Cell
from kernelwatch.results.quantities import CLOSE
from kernelwatch.site import graph_names
from kernelwatch.site.blocks import Block, Entry, TableBlock, Text, by_device, doubts, printed
from kernelwatch.site.histories import Site, Snapshot
from kernelwatch.site.wrong_backends import name_with_fault, wrong_backends

SUITES = ("spmm.Spmm", "training.Training")
_MOST_NAMED = 4
_LARGE = 50_000  # nodes
_DRIFT = 2  # by which a shared machine's speed can change between two rings
_SPMM = [
    f"spmm.Spmm.track_forward{rest}" for rest in ("_time", "_backward_time", "_backward_memory")
]
_TRAINING = ["training.Training.track_time", "training.Training.track_peak_memory"]
_NETWORK_GRAPHS = {
    "synthetic-small": "a small graph with wide features",
    "synthetic-batched": "a batch of small graphs",
    "synthetic-large": "a large graph with communities",
}

_Rows = dict[str, list[Entry]]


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


def _spmm_rows(snapshot: Snapshot, wrong: Mapping[str, str]) -> _Rows:
    return {
        kind: [winner(snapshot, benchmark, keys, wrong) for benchmark in _SPMM]
        for kind, keys in _kinds(snapshot).items()
    }


def _network_rows(snapshot: Snapshot, wrong: Mapping[str, str]) -> _Rows:
    return {
        f"{model.upper()} on {_NETWORK_GRAPHS.get(graph, graph)}": [
            winner(snapshot, benchmark, [(model, graph)], wrong) for benchmark in _TRAINING
        ]
        for model, graph in dict.fromkeys(key[:2] for key in snapshot.cells(_TRAINING[0]))
    }


def _tables(site: Site, snapshot: Snapshot) -> list[Block]:
    """A device's first section, which is the open one, also has the rows that only others ran."""
    alike = [s for s in site.snapshots(SUITES) if s.device == snapshot.device and _has_rivals(s)]
    sources = alike if alike[0].history is snapshot.history else [snapshot]

    def table(
        headers: list[str], rows_of: Callable[[Snapshot, dict[str, str]], _Rows]
    ) -> TableBlock:
        rows: dict[str, list[Entry | str]] = {}
        for one in sources:
            where = "" if one.history is snapshot.history else f"on {one.history.label}"
            for name, entries in rows_of(one, wrong_backends(site, one)).items():
                rows.setdefault(name, [Entry(name, aside=where), *entries])
        return TableBlock("", headers, list(rows.values()), prose=True)

    methods = {cell.reading.method for cell in snapshot.cells(_SPMM[0]).values()}
    heap = "These times leave out page faults: glibc's malloc kept the memory that was freed."
    return [
        table(
            ["spmm on", "fastest inference", "fastest training", "least memory in training"],
            _spmm_rows,
        ),
        table(["a training step of", "fastest", "least memory"], _network_rows),
        *[Text(heap)] * (HEAP_KEPT in methods),
    ]


def _took_turns(cells: Iterable[Cell]) -> bool:
    marks = {cell.pairing and cell.pairing.company for cell in cells}
    return len(marks) == 1 and None not in marks


def _passed_over(ratios: dict[str, float], wrong: Mapping[str, str]) -> list[str]:
    """Of the backends that would have won or tied, were they not wrong elsewhere."""
    alike = defaultdict(list)
    for backend, ratio in ratios.items():
        lead = f"{times(1 / ratio)} better" if CLOSE * ratio <= 1 else "as good"
        alike[f"{lead} here, but {wrong[backend]}"].append(names.backend(backend))
    return [f"{why}: {listed(found)}" for why, found in alike.items()]


def winner(
    snapshot: Snapshot, benchmark: str, keys: Sequence[tuple[str, ...]], wrong: Mapping[str, str]
) -> Entry:
    """By the geometric mean over the graphs that all were run on.

    One that fails there is out, and so is one of `wrong`, which gives a wrong result elsewhere.
    """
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
    best = next((means[backend] for backend in ranked if backend not in wrong), None)
    if not best:
        return Entry(
            "none", aside=listed([name_with_fault(one, wrong) for one in ranked]), gap=True
        )
    leading = [backend for backend in ranked if means[backend] < CLOSE * best]
    tied = [backend for backend in leading if backend not in wrong]
    asides = ["too close to call"] * (len(tied) > 1)
    asides += _passed_over({one: means[one] / best for one in leading if one in wrong}, wrong)
    if rest := ranked[len(leading) :]:
        asides.append(
            f"next is {name_with_fault(rest[0], wrong)}, at {times(means[rest[0]] / best)}"
        )
        named = listed([name_with_fault(backend, wrong) for backend in rest[1:]])
        asides += [f"then {named if len(rest) <= 3 else f'{len(rest) - 1} more'}"] * bool(named)
    asides += ["no other has a number"] * (len(means) <= 2)
    if len(shared) < (tried := len({key[:-1] for key in cells})):
        asides.append(f"on the {len(shared)} of {tried} graphs that all were run on")
    near = [backend for backend in ranked if means[backend] < _DRIFT * best]
    is_narrow = benchmark.endswith("_time") and len(near) > 1
    if is_narrow and not all(_took_turns(cells[*key, b] for b in near) for key in shared):
        asides.append("the closest were not all timed in turns, so their order may be noise")
    asides += doubts(cell for key, cell in cells.items() if key[:-1] in shared)
    others = [names.backend(backend) for backend in backends if backend not in tied]
    text = listed([names.backend(backend) for backend in tied])
    if tied == leading and len(tied) > max(_MOST_NAMED, len(others)):
        text = f"any but {listed(others)}" if others else "any"
    return Entry(text, aside="; ".join(asides))
