"""What changed between two points besides what their axis moves."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterable

from packaging.version import InvalidVersion, Version

from kernelwatch.measure import libraries
from kernelwatch.project import compatibility
from kernelwatch.results.axes import MAIN, RELEASES
from kernelwatch.results.points import Point

Origin = dict[str, str]

# Every key that is in neither of these is a package's module.
_CONDITIONS = {"kernel", "threads", "harness", "tunedops", "subject", "gpu", "driver", "sdk"}
_OF_THE_STACK = {"python", "blas", "cuda"}
_AROUND_A_CASE = {"kernel", "driver", "harness"}


def packages(before: Origin, after: Origin, axis: str | None = None) -> list[str]:
    """The modules whose versions differ. The first is the one that the comparison is about.

    That is the axis's own, or else torch. Those that others are built on come last.
    """
    keys = before.keys() & after.keys()
    moved = [key for key in keys - _CONDITIONS - _OF_THE_STACK if _differs(key, before, after)]
    own = _module_of(axis or RELEASES)
    needed = {libraries.library_by_module(key).needs for key in moved}

    def rank(key: str) -> tuple[bool, bool, bool, bool, str]:
        return key != own, key != "torch", key in ("numpy", "scipy"), key in needed, key

    return sorted(moved, key=rank)


def _module_of(axis: str) -> str:
    return "torch" if axis == RELEASES else libraries.library_by_distribution(axis).module


def software(origin: Origin) -> Origin:
    """The release of each package, and the tree of the code under test."""
    keys = origin.keys() - _OF_THE_STACK - (_CONDITIONS - {"tunedops", "subject"})
    return {key: _public(origin[key]) or origin[key] for key in sorted(keys)}


def agree(one: Origin, other: Origin) -> bool:
    """Whether two readings of a point measured the same software under the same settings."""
    if one == other:
        return True
    for key in one.keys() & other.keys() - _AROUND_A_CASE:
        # A value that lists several is from `in_brief`.
        pairs = itertools.product(one[key].split(", "), other[key].split(", "))
        if all(_differs(key, {key: a}, {key: b}) for a, b in pairs):
            return False
    return True


def fingerprint(origin: Origin) -> str:
    """Of a baseline. The sides of a ring share the rest, so that does not tell one from another."""
    own = {key: value for key, value in origin.items() if key not in {*_AROUND_A_CASE, "sdk"}}
    own["python"] = own.get("python", "").rpartition(".")[0]  # a stack takes any patch release
    return hashlib.sha256(repr(sorted(own.items())).encode()).hexdigest()[:8]


def conditions(before: Origin, after: Origin, axis: str) -> list[str]:
    """The keys that differ, apart from packages and from what comes with a point of this axis."""
    keys = _CONDITIONS | ({"python"} if axis == RELEASES else _OF_THE_STACK)
    if axis == MAIN:
        keys -= {"subject" if "subject" in after else "tunedops"}
    return sorted(key for key in keys if _differs(key, before, after))


def other_packages(before: Origin, after: Origin, axis: str) -> list[str]:
    return [key for key in packages(before, after) if key != _module_of(axis)]


def differences(before: Origin, after: Origin, axis: str) -> list[str]:
    keys = other_packages(before, after, axis) + conditions(before, after, axis)
    return [change(key, before, after) for key in keys]


def change(key: str, before: Origin, after: Origin) -> str:
    name = libraries.label(key)
    if key == "python":
        name = "Python"
    return f"{name} {before.get(key, 'none')} → {after.get(key, 'none')}"


def holds(before: Origin, after: Origin, axis: str | None = None) -> list[str]:
    """Requirements under which only the first of the packages that differ still does."""
    if axis == MAIN:  # a check puts any two commits on one stack
        return []
    found = []
    for key in packages(before, after, axis)[1:]:
        if key == "torch":  # it cannot be held
            continue
        name = libraries.library_by_module(key).distribution
        versions = [public for side in (before, after) if (public := _public(side.get(key, "")))]
        torches = list(filter(None, (_public(side.get("torch", "")) for side in (before, after))))
        usable = [v for v in versions if all(compatibility.runs(name, v, t) for t in torches)]
        if usable:
            found.append(f"{name}=={usable[0]}")
    return found


def _differs(key: str, before: Origin, after: Origin) -> bool:
    old, new = before.get(key, ""), after.get(key, "")
    if key == "python":  # a stack takes any patch release
        return old.split(".")[:2] != new.split(".")[:2]
    is_compiled = libraries.library_by_module(key).compiled
    if is_compiled and _public(old) and _public(new):  # its local version names its torch
        return _public(old) != _public(new)
    return old != new


def _public(version: str) -> str | None:
    try:
        return Version(version).public
    except InvalidVersion:
        return None


def confounders(before: Point, after: Point, axis: str) -> list[str]:
    """Each difference in provenance, over the cases that have a number at both points."""
    return sorted({text for pair in _shared(before, after) for text in differences(*pair, axis)})


def _shared(before: Point, after: Point) -> list[tuple[Origin, Origin]]:
    pairs = []
    for name, params, new in after.cells():
        old = before.cell(name, params)
        if old and old.value is not None and new.value is not None:
            pair = (old.reading.provenance, new.reading.provenance)
            if pair not in pairs:
                pairs.append(pair)
    return pairs


def origins(point: Point) -> Origin:
    return in_brief(cell.reading.provenance for _, _, cell in point.cells())


def in_brief(several: Iterable[Origin]) -> Origin:
    """Where they differ, every value is given."""
    values: dict[str, set[str]] = {}
    for origin in several:
        for key, value in origin.items():
            values.setdefault(key, set()).add(value)
    return {key: ", ".join(sorted(found)) for key, found in sorted(values.items())}
