"""What was measured: runs of rings, and the file that keeps each. docs/formats.md describes it."""

from __future__ import annotations

import dataclasses
import datetime
import hashlib
import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelwatch.errors import UserError
from kernelwatch.measure.record import Outcome, Reading

FORMAT = 2
RUN, CHECK, REMOVAL = "run", "check", "rm"  # the commands that write one
LAST_DATE = 1e14  # in milliseconds
_LARGEST = 1e100  # its square, and its ratio to its inverse, are still numbers
_NAME = re.compile(r"(?P<time>\d{8}T\d{6}Z)-(?P<digest>[0-9a-f]{12})")

Params = tuple[str, ...]  # as asv writes them: the repr of each parameter
Samples = tuple[float, ...]  # one process's numbers, turn by turn


class OtherFormat(UserError):
    """A whole file, which only a newer kernelwatch can read."""

    def __init__(self) -> None:
        super().__init__("its format is not one that this kernelwatch knows; upgrade it")


@dataclass(frozen=True)
class StoredSide:
    point: str  # a commit's hash, a release's id, or a baseline's name
    reading: Reading  # the outcome, floor, details and provenance
    rounds: tuple[Samples, ...] = ()
    fingerprint: str = ""  # only a baseline has one: a digest of what the case imported there


@dataclass(frozen=True)
class Stated:
    """The second side's time over the first's, where the turns behind it were not kept."""

    ratio: float
    low: float
    high: float
    risk: float  # of the interval missing the true ratio
    freedom: int
    rounds: int
    first_seconds: float


@dataclass(frozen=True)
class Ring:
    """Sides that were measured together on one metric of one case. A lone side is a ring too."""

    benchmark: str
    params: Params
    version: str | None
    unit: str
    sides: tuple[StoredSide, ...]
    busy: bool = False  # other work disturbed these rounds
    stated: Stated | None = None
    company: tuple[int, int] | None = (
        None  # a mark that its rivals' rings have too, and their count
    )


@dataclass(frozen=True)
class Run:
    command: str
    finished: int  # in milliseconds since 1970, like every date
    setup: dict[str, Any]  # the machine and the environment, as asv's files give them
    dates: dict[str, int]  # of the points
    rings: tuple[Ring, ...]
    removed: tuple[tuple[str, str], ...] = ()  # points, and their benchmarks that no longer count
    notes: dict[str, Any] = field(default_factory=dict)  # for people, such as a check's warnings
    same: dict[str, str] = field(default_factory=dict)  # commits with the code of a measured one

    @property
    def machine(self) -> str:
        return str(self.setup["params"]["machine"])

    @property
    def environment(self) -> str:
        return str(self.setup["env_name"])


def now() -> int:
    return int(datetime.datetime.now(datetime.UTC).timestamp() * 1000)


def is_measurable(value: Any) -> bool:
    """False for what no measurement gives and no statistic survives."""
    return isinstance(value, int | float) and abs(value) <= _LARGEST


def side_of(point: str, readings: Iterable[Reading], fingerprint: str = "") -> StoredSide:
    """From a reading for each round, of which the first gives the details."""
    found = list(readings)
    rounds = tuple(
        tuple(map(_short, one.samples)) if one.samples else (one.value,)
        for one in found
        if one.value is not None
    )
    first = dataclasses.replace(found[0], value=None, samples=())
    if not all(is_measurable(value) for numbers in rounds for value in numbers):
        return StoredSide(point, impossible(found[0].value, first.provenance))
    return StoredSide(point, first, rounds, fingerprint)


def impossible(value: object, provenance: dict[str, str]) -> Reading:
    reason = f"the benchmark returned {str(value)[:40].replace('inf', 'infinity')}"
    return Reading(outcome=Outcome.WRONG, reason=reason, provenance=provenance)


def _short(value: float) -> float:
    return float(f"{value:.5g}") if math.isfinite(value) else value


def to_bytes(run: Run) -> bytes:
    return _compact(encode(run))


def _compact(data: Any) -> bytes:
    return json.dumps(data, separators=(",", ":")).encode() + b"\n"


def _digest(data: Any) -> str:
    """Of the parsed file, so that line ends and indentation do not count."""
    return hashlib.sha256(_compact(data)).hexdigest()[:12]


def path_of(run: Run, results: Path) -> Path:
    """By its content, so that no two runs share a name. asv would take `.json` for its own."""
    time = datetime.datetime.fromtimestamp(run.finished / 1000, datetime.UTC)
    digest = _digest(encode(run))
    return results / run.machine / "runs" / f"{time:%Y%m%dT%H%M%SZ}-{digest}.run"


def encode(run: Run) -> dict[str, Any]:
    origins: list[dict[str, str]] = []

    def side(one: StoredSide) -> dict[str, Any]:
        reading = one.reading
        if reading.provenance not in origins:
            origins.append(reading.provenance)
        optional = {
            "fingerprint": one.fingerprint,
            "rounds": one.rounds,
            "outcome": reading.outcome is not Outcome.OK and reading.outcome.value,
            "reason": reading.reason,
            "floor": reading.floor,
            "number": reading.number > 1 and reading.number,
            "details": reading.stored_details(),
        }
        fields = {"point": one.point, "provenance": origins.index(reading.provenance)}
        return fields | {key: value for key, value in optional.items() if value}

    def ring(one: Ring) -> dict[str, Any]:
        fields = {**vars(one), "sides": list(map(side, one.sides))}
        fields["stated"] = one.stated and vars(one.stated)
        return {key: value for key, value in fields.items() if value or key not in _OPTIONAL}

    rings = list(map(ring, run.rings))
    return {"format": FORMAT, **vars(run), "rings": rings, "provenance": origins}


_OPTIONAL = ("busy", "stated", "company")


def decode(data: Any) -> Run:
    gaps: dict[str, StoredSide] = {}  # most of a grid is skipped, for a few reasons

    def side(one: dict[str, Any]) -> StoredSide:
        if "reason" not in one:
            return new_side(one)
        return gaps.get(key := repr(one)) or gaps.setdefault(key, new_side(one))

    def new_side(one: dict[str, Any]) -> StoredSide:
        reading = Reading.from_stored_details(
            one.get("details", {}),
            floor=one.get("floor", 0.0),
            number=one.get("number", 1),
            outcome=Outcome(one.get("outcome", "ok")),
            reason=one.get("reason", ""),
            provenance=origins[one["provenance"]],
        )
        rounds = tuple(map(tuple, one.get("rounds", ())))
        return StoredSide(one["point"], reading, rounds, one.get("fingerprint", ""))

    def ring(one: dict[str, Any]) -> Ring:
        stated = Stated(**one["stated"]) if "stated" in one else None
        sides = tuple(map(side, one["sides"]))
        mark, count = one.get("company", (0, 0))
        fields = {
            "sides": sides,
            "stated": stated,
            "company": (int(mark), int(count)) if count else None,
        }
        return Ring(**{**one, "params": tuple(one["params"]), **fields})

    try:
        if data["format"] != FORMAT:
            raise OtherFormat
        origins = list(map(dict, data["provenance"]))
        run = Run(
            **{key: data[key] for key in ("command", "finished", "setup", "dates", "notes")},
            same={str(point): str(other) for point, other in data["same"].items()},
            rings=tuple(map(ring, data["rings"])),
            removed=tuple((point, benchmark) for point, benchmark in data["removed"]),
        )
        validate(run)
        return run
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"it is not a stored run ({type(error).__name__}: {error})") from None


def decode_file(data: Any, name: str) -> Run:
    """Refuses a run that is no longer the one that its file is named for."""
    run = decode(data)
    named = _NAME.match(name)
    if named and named["digest"] != (digest := _digest(data)):
        raise UserError(
            "it was edited after it was stored, so the digest in its name no longer fits. Restore"
            f" it from git, or to keep the edit, rename it to {named['time']}-{digest}.run"
        )
    return run


def validate(run: Run) -> None:
    """So that damage shows where the file's name is known, and not in a later sum."""
    if not all(isinstance(n, str) for n in (run.setup["params"]["machine"], run.setup["env_name"])):
        raise ValueError("its machine or environment is malformed")
    if not all(0 <= date < LAST_DATE for date in (run.finished, *run.dates.values())):
        raise ValueError("a date is malformed")
    for ring in run.rings:
        texts = [ring.benchmark, ring.unit, ring.version or "", *ring.params]
        numbers = []
        for side in ring.sides:
            texts += [side.point, side.fingerprint, *side.reading.provenance.values()]
            numbers += [side.reading.floor, *(x for one in side.rounds for x in one or [None])]
        if stated := ring.stated:
            positive = all(is_measurable(x) and x > 0 for x in vars(stated).values())
            if not positive or stated.risk >= 1 or len(ring.sides) != 2:
                raise ValueError(f"the ratio of {ring.benchmark} is malformed")
        if not all(isinstance(text, str) for text in texts) or not all(map(is_measurable, numbers)):
            raise ValueError(f"the results of {ring.benchmark} are malformed")


def short(name: str) -> str:
    return name[:8] if re.fullmatch(r"[0-9a-f]{40,}", name) else name
