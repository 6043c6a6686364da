"""Versions that do not run together, though their metadata allows it."""

from __future__ import annotations

from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version


@dataclass(frozen=True)
class _Rule:
    distribution: str
    first: str  # the first version that it holds for
    torch: str  # what those versions need


_RULES = [
    _Rule("numpy", "2", ">=2.3"),  # earlier ones were built against NumPy 1
    _Rule("dgl", "2", ">=2.0,<=2.2.1"),  # it has a GraphBolt library for each of these
    _Rule("torch-geometric", "2.4", ">=1.13"),
]


def ceiling(distribution: str, torch: str) -> str | None:
    """The first version that does not run beside this torch."""
    release = Version(torch).base_version
    for rule in _RULES:
        if rule.distribution == distribution and release not in SpecifierSet(rule.torch):
            return rule.first
    return None


def runs(distribution: str, version: str, torch: str) -> bool:
    first = ceiling(distribution, torch)
    return first is None or Version(Version(version).base_version) < Version(first)
