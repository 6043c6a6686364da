"""Places in Python's objects and the values that they held, in flat lists.

Checking all of them takes a few loops in C.
"""

from __future__ import annotations

import copy
import enum
import numbers
import operator
from typing import Any

import torch

from tunedops.batches.refusal import NotCapturable

_MOST_PLACES = 50_000  # checking more would outlast a step
ABSENT = object()
# Objects of these types never change, and equal ones serve alike.
VALUES = (type(None), numbers.Number, str, bytes, torch.dtype, torch.device, torch.Size, enum.Enum)


class ReachablePlaces:
    """A place is a container and a key. Its path tells the user where it is."""

    def __init__(self) -> None:
        self._containers: list[Any] = []
        self._keys: list[Any] = []
        self._values: list[Any] = []
        self._paths: list[str] = []
        self._sized: list[Any] = []
        self._lengths: list[int] = []
        self._copies: list[Any] = []
        self._sized_paths: list[str] = []

    def add(self, container: Any, key: Any, path: str) -> None:
        if len(self._keys) > _MOST_PLACES:
            raise NotCapturable(f"it can reach too many objects to watch, such as `{path}`")
        self._containers.append(container)
        self._keys.append(key)
        self._values.append(container[key])
        self._paths.append(path)

    def add_length(self, container: Any, path: str) -> None:
        self._sized.append(container)
        self._lengths.append(len(container))
        self._copies.append(copy.copy(container))
        self._sized_paths.append(path)

    def change(self) -> str | None:
        """The path of a place that has changed."""
        lengths = list(map(len, self._sized))
        if lengths != self._lengths:
            return first_difference(self._sized_paths, lengths, self._lengths)
        try:
            values = list(map(operator.getitem, self._containers, self._keys))
        except KeyError as error:
            return str(error)
        if not all(map(operator.is_, values, self._values)):
            for path, value, known in zip(self._paths, values, self._values):
                if not _serves_alike(value, known):
                    return path
            self._values = values
        return None

    def restore(self) -> None:
        """Undoes what a run that was broken off has left."""
        for container, original in zip(self._sized, self._copies):
            if len(container) != len(original):
                container.clear()
                refill = container.update if hasattr(container, "update") else container.extend
                refill(original)
        for container, key, value in zip(self._containers, self._keys, self._values):
            is_missing = isinstance(container, dict) and key not in container
            if is_missing or container[key] is not value:
                container[key] = value


def _serves_alike(value: Any, known: Any) -> bool:
    if value is known:
        return True
    return isinstance(value, VALUES) and type(value) is type(known) and bool(value == known)


def first_difference(paths: list[str], found: list[Any], known: list[Any]) -> str:
    return next(path for path, one, other in zip(paths, found, known) if one != other)


class AttributesAsItems:
    """Those of a cell, or of an object with slots."""

    def __init__(self, owner: object) -> None:
        self._owner = owner

    def __getitem__(self, name: str) -> Any:
        try:
            return getattr(self._owner, name, ABSENT)
        except ValueError:  # an empty cell
            return ABSENT

    def __setitem__(self, name: str, value: Any) -> None:
        if value is not ABSENT:
            setattr(self._owner, name, value)


class SetAsItem:
    """A set as one place, whose value stays the same object while its members do."""

    def __init__(self, members: set[Any]) -> None:
        self._members, self._known = members, frozenset(members)

    def __getitem__(self, _: None) -> object:
        return self._known if self._members == self._known else ABSENT

    def __setitem__(self, _: None, known: frozenset[Any]) -> None:
        self._members.clear()
        self._members.update(known)
