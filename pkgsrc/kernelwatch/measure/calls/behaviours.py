"""What a call answers to each awkward input, in brief, and how a reading stores that."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Mapping, NamedTuple, Union

ORDINARY = "ordinary"
# By the key under which each is stored. `workloads/recorded/awkward.py` makes them.
INPUTS = {
    ORDINARY: "ordinary values",
    "nan": "some NaN in its first float tensor",
    "inf": "some inf and -inf in its first float tensor",
    "masked": "a row of -inf in its last float tensor",
    "false": "a mask that is all False",
    "ties": "ties and zeros in its first float tensor",
    "repeats": "repeated indices",
    "empty": "an empty tensor",
}


class ValueSummary(NamedTuple):
    nans: int
    positive_infinities: int
    negative_infinities: int
    # These two are of the finite values.
    norm: float
    projection: float  # on fixed weights, of which the first is 1


class ResultPart(NamedTuple):
    """One tensor of a result, or one gradient."""

    label: str  # as "result" or "gradient 2"
    dtype: str
    shape: tuple[int, ...]
    values: ValueSummary | None  # None if they are random or uninitialised


@dataclass(frozen=True)
class Returned:
    parts: tuple[ResultPart, ...]


@dataclass(frozen=True)
class Raised:
    error: str  # the built-in class that a handler would name
    message: str


@dataclass(frozen=True)
class Died:
    cause: str  # as "SIGSEGV"


Behaviour = Union[Returned, Raised, Died]


@dataclass(frozen=True)
class Behaviours:
    inputs: tuple[float, float]  # the norm and the projection of all the ordinary inputs
    by_input: dict[str, Behaviour]  # without those to which two tries gave different answers

    def as_details(self) -> dict[str, Any]:
        stored = {key: _stored(behaviour) for key, behaviour in self.by_input.items()}
        return {"inputs": list(self.inputs), "behaviours": stored}

    @classmethod
    def from_details(cls, details: Mapping[str, Any]) -> Behaviours:
        norm, projection = details["inputs"]
        by_input = {key: _loaded(stored) for key, stored in details["behaviours"].items()}
        return cls((norm, projection), by_input)


def _stored(behaviour: Behaviour) -> dict[str, Any]:
    if isinstance(behaviour, Raised):
        return {"raises": behaviour.error, "message": behaviour.message}
    if isinstance(behaviour, Died):
        return {"dies": behaviour.cause}
    return {one.label: [one.dtype, list(one.shape), *(one.values or ())] for one in behaviour.parts}


def _loaded(stored: Mapping[str, Any]) -> Behaviour:
    if "raises" in stored:
        return Raised(stored["raises"], stored["message"])
    if "dies" in stored:
        return Died(stored["dies"])
    parts = []
    for label, (dtype, shape, *values) in stored.items():
        summary = ValueSummary(*values) if values else None
        parts.append(ResultPart(label, dtype, tuple(shape), summary))
    return Returned(tuple(parts))
