"""What changed between two points besides what their axis moves."""

from __future__ import annotations

from collections.abc import Iterable

from kernelwatch.results.points import Point

Origin = dict[str, str]

# What a release leaves as it is. Every other key is a part of its stack, as a user's library is.
_BESIDE_THE_STACK = {"kernel", "threads", "harness", "tunedops", "subject", "gpu", "driver", "sdk"}


def unexpected(before: Origin, after: Origin, *, on_release_axis: bool) -> list[str]:
    """The keys that differ, apart from those that the axis moves."""
    keys = before.keys() | after.keys()
    if on_release_axis:
        keys &= _BESIDE_THE_STACK
    else:
        keys -= {"subject" if "subject" in after else "tunedops"}
    return sorted(key for key in keys if before.get(key) != after.get(key))


def differences(before: Origin, after: Origin, *, on_release_axis: bool) -> list[str]:
    keys = unexpected(before, after, on_release_axis=on_release_axis)
    return [f"{key} {before.get(key, 'none')} → {after.get(key, 'none')}" for key in keys]


def confounders(before: Point, after: Point, *, on_release_axis: bool) -> list[str]:
    """Each difference in provenance, over the cases that have a number at both points."""
    found: set[str] = set()
    for name, params, new in after.cells():
        old = before.tables[name].cells.get(params) if name in before.tables else None
        if old and old.value is not None and new.value is not None:
            was, now = old.reading.provenance, new.reading.provenance
            found.update(differences(was, now, on_release_axis=on_release_axis))
    return sorted(found)


def origins(point: Point) -> Origin:
    return in_brief(cell.reading.provenance for _, _, cell in point.cells())


def in_brief(several: Iterable[Origin]) -> Origin:
    """Where they differ, every value is given."""
    values: dict[str, set[str]] = {}
    for origin in several:
        for key, value in origin.items():
            values.setdefault(key, set()).add(value)
    return {key: ", ".join(sorted(found)) for key, found in sorted(values.items())}
