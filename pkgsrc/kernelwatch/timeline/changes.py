"""What changed between two points besides their subject."""

from __future__ import annotations

from kernelwatch.timeline.points import Point

_STACK = {"torch", "numpy", "dgl", "torch_sparse", "torch_scatter", "torch_geometric"}
_STACK |= {"python", "blas", "cuda", "cuda.bindings"}


def confounders(before: Point, after: Point, *, on_release_axis: bool) -> list[str]:
    """Each difference in provenance, over the cases that have a number at both points."""
    expected = _STACK if on_release_axis else {"tunedops"}
    found = set()
    for name, params, new in after.cells():
        old = before.tables[name].cells.get(params) if name in before.tables else None
        if old and old.value is not None and new.value is not None:
            was, now = old.reading.provenance, new.reading.provenance
            for key in (was.keys() | now.keys()) - expected:
                if was.get(key) != now.get(key):
                    found.add(f"{key} {was.get(key, 'none')} → {now.get(key, 'none')}")
    return sorted(found)


def origins(point: Point) -> dict[str, str]:
    """The point's provenance in brief. Where its cases differ, every value is given."""
    values: dict[str, set[str]] = {}
    for _, _, cell in point.cells():
        for key, value in cell.reading.provenance.items():
            values.setdefault(key, set()).add(value)
    return {key: ", ".join(sorted(found)) for key, found in sorted(values.items())}
