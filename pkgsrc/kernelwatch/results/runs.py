"""What was measured, and the file that keeps it. docs/formats.md describes that file.

A run is all that one command measured, and it is made of rings. In a ring, several sides (commits
or releases, and usually a fixed baseline) take turns at one benchmark, so that a change of the
machine's speed hits them alike. A round is one fresh process for each side, and a turn is one
number from it.

A run's file is written once and named by a digest of its content. So two branches never write the
same file, and a reader notices an edit. The order of the keys is part of that content.
"""

from __future__ import annotations

import dataclasses
import datetime
import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from kernelwatch.errors import UserError
from kernelwatch.measure.record import Outcome, Reading
from kernelwatch.results import machines

FORMAT = 2
RUN, CHECK, REMOVAL = "run", "check", "rm"  # the commands that write a run
LAST_DATE = 1e14  # in milliseconds
_LARGEST = 1e100  # its square, and its ratio to its inverse, are still numbers
PLAIN_SUFFIX, COMPRESSED_SUFFIX = ".run", ".run.gz"
_FILE_NAME = re.compile(r"(?P<time>\d{8}T\d{6}Z)-(?P<digest>[0-9a-f]{12})")
_FULL_HASH = re.compile(r"[0-9a-f]{40,}")

Params = tuple[str, ...]  # as asv writes them: the repr of each parameter
Samples = tuple[float, ...]  # one process's numbers, turn by turn
Provenance = dict[str, str]  # the versions that a process imported, its threads, and the like
_Json = dict[str, Any]


class OtherFormat(UserError):
    """A whole file, which only a newer kernelwatch can read."""

    def __init__(self) -> None:
        super().__init__("its format is not one that this kernelwatch knows; upgrade it")


class ScreenStage(StrEnum):
    """The part that a ring has in the screening of its case. See `engine/screening.py`."""

    SCREEN = "screen"  # its processes served other cases too
    CONFIRMATION = "confirmation"  # by fresh processes, of what the screen saw


@dataclass(frozen=True)
class StoredSide:
    """What one point, or the baseline, gave in a ring."""

    point: str  # a commit's hash, a release's id, or a baseline's name
    reading: Reading  # the outcome, floor, details and provenance
    rounds: tuple[Samples, ...] = ()
    fingerprint: str = ""  # only a baseline has one: a digest of what the case imported there

    @property
    def is_baseline(self) -> bool:
        return bool(self.fingerprint)


@dataclass(frozen=True)
class Stated:
    """The second side's time over the first's, where the turns behind it were not kept."""

    ratio: float
    low: float
    high: float
    risk: float  # of the interval missing the true ratio
    freedom: int  # the interval's degrees of freedom
    rounds: int
    first_seconds: float  # what the first side took


@dataclass(frozen=True)
class Ring:
    """Sides that were measured together on one metric of one case. A lone side is a ring too."""

    benchmark: str
    params: Params
    version: str | None
    unit: str
    sides: tuple[StoredSide, ...]  # a baseline comes first
    busy: bool = False  # other work disturbed these rounds
    stated: Stated | None = None
    rival_group: tuple[int, int] | None = None  # as stored; see `rival_mark` and `rival_count`
    stage: ScreenStage | None = None  # None if it is no part of a screen

    @property
    def rival_mark(self) -> int | None:
        """A number that this ring shares with those of the rival cases that took turns with it."""
        return self.rival_group[0] if self.rival_group else None

    @property
    def rival_count(self) -> int:
        """How many rival cases took turns, counting this one. Zero if it had none."""
        return self.rival_group[1] if self.rival_group else 0

    @property
    def points(self) -> list[str]:
        """The ids of its sides, less any baseline."""
        return [side.point for side in self.sides if not side.fingerprint]


@dataclass(frozen=True)
class Run:
    """All that one command measured."""

    command: str
    finished: int  # in milliseconds since 1970, like every date
    # The machine and the environment, word for word as asv's files give them, since the digest
    # covers every key. Read it through the properties below.
    setup: dict[str, Any]
    dates: dict[str, int]  # of the points
    rings: tuple[Ring, ...]
    removed: tuple[tuple[str, str], ...] = ()  # points, and their benchmarks that no longer count
    notes: dict[str, Any] = field(default_factory=dict)  # for people, such as a check's warnings
    same: dict[str, str] = field(default_factory=dict)  # commits with the code of a measured one

    @property
    def machine(self) -> str:
        return str(self.setup["params"]["machine"])

    @property
    def hardware(self) -> dict[str, str]:
        """As in the machine's `machine.json`."""
        return machines.machine_in_header(self.setup)

    @property
    def environment(self) -> str:
        return str(self.setup["env_name"])


def now() -> int:
    return int(datetime.datetime.now(datetime.UTC).timestamp() * 1000)


def short(name: str) -> str:
    """A commit's hash as people write it. Any other name stays whole."""
    return name[:8] if _FULL_HASH.fullmatch(name) else name


# From readings to a side.


def is_measurable(value: Any) -> bool:
    """False for what no measurement gives and no statistic survives."""
    return isinstance(value, (int, float)) and abs(value) <= _LARGEST


def side_of(point: str, readings: Iterable[Reading], fingerprint: str = "") -> StoredSide:
    """From a reading for each round, of which the first gives the details."""
    first, *later = readings
    rounds = []
    for reading in (first, *later):
        if reading.value is None:
            continue
        if reading.samples:
            rounds.append(tuple(map(_to_five_digits, reading.samples)))
        else:
            rounds.append((reading.value,))
    if not _are_measurable(rounds):
        return StoredSide(point, impossible(first.value, first.provenance))
    without_numbers = dataclasses.replace(first, value=None, samples=())
    return StoredSide(point, without_numbers, tuple(rounds), fingerprint)


def impossible(value: object, provenance: Provenance) -> Reading:
    """The failure that is stored in place of a value that is not measurable."""
    shown = str(value)[:40].replace("inf", "infinity")
    reason = f"the benchmark returned {shown}"
    return Reading(outcome=Outcome.WRONG, reason=reason, provenance=provenance)


def _to_five_digits(value: float) -> float:
    return float(f"{value:.5g}") if math.isfinite(value) else value


def _are_measurable(rounds: Iterable[Samples]) -> bool:
    numbers = list(itertools.chain.from_iterable(rounds))
    try:
        # A history holds millions of numbers, and one sum clears them all unless one is odd.
        if sum(map(abs, numbers)) <= _LARGEST:
            return True
    except (OverflowError, TypeError):
        return False
    return all(map(is_measurable, numbers))


# Writing.


def to_bytes(run: Run) -> bytes:
    return _compact_json(encode(run))


def path_of(run: Run, results: Path) -> Path:
    """The suffix is not `.json`, since asv would take such a file for its own."""
    time = datetime.datetime.fromtimestamp(run.finished / 1000, datetime.UTC)
    return results / run.machine / "runs" / f"{time:%Y%m%dT%H%M%SZ}-{_digest(to_bytes(run))}.run"


def _compact_json(data: Any) -> bytes:
    return json.dumps(data, separators=(",", ":")).encode() + b"\n"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def encode(run: Run) -> dict[str, Any]:
    """Each distinct provenance is listed once, and a side gives its position in that list."""
    provenances: list[Provenance] = []
    rings = [_encode_ring(ring, provenances) for ring in run.rings]
    return {
        "format": FORMAT,
        "command": run.command,
        "finished": run.finished,
        "setup": run.setup,
        "dates": run.dates,
        "rings": rings,
        "removed": run.removed,
        "notes": run.notes,
        "same": run.same,
        "provenance": provenances,
    }


def _encode_ring(ring: Ring, provenances: list[Provenance]) -> _Json:
    data: _Json = {
        "benchmark": ring.benchmark,
        "params": ring.params,
        "version": ring.version,
        "unit": ring.unit,
        "sides": [_encode_side(side, provenances) for side in ring.sides],
    }
    if ring.busy:
        data["busy"] = ring.busy
    if ring.stated:
        data["stated"] = vars(ring.stated)
    if ring.rival_group:
        data["company"] = ring.rival_group
    if ring.stage:
        data["stage"] = ring.stage.value
    return data


def _encode_side(side: StoredSide, provenances: list[Provenance]) -> _Json:
    """Adds its provenance to the list if that is new. Keys with their default are left out."""
    reading = side.reading
    if reading.provenance not in provenances:
        provenances.append(reading.provenance)
    data: _Json = {"point": side.point, "provenance": provenances.index(reading.provenance)}
    if side.fingerprint:
        data["fingerprint"] = side.fingerprint
    if side.rounds:
        data["rounds"] = side.rounds
    if reading.outcome is not Outcome.OK:
        data["outcome"] = reading.outcome.value
    if reading.reason:
        data["reason"] = reading.reason
    if reading.floor:
        data["floor"] = reading.floor
    if reading.number > 1:
        data["number"] = reading.number
    if details := reading.stored_details():
        data["details"] = details
    return data


# Reading.


def decode_file(content: bytes, name: str) -> Run:
    """Refuses a run that is no longer the one that its file is named for."""
    data = json.loads(content)
    run = decode(data)
    named = _FILE_NAME.match(name)
    if not named or named["digest"] == _digest(content):
        return run
    # Line ends and indentation may have changed, as git on Windows or a formatter changes them.
    digest = _digest(_compact_json(data))
    if named["digest"] != digest:
        suffix = COMPRESSED_SUFFIX if name.endswith(COMPRESSED_SUFFIX) else PLAIN_SUFFIX
        raise UserError(
            "it was edited after it was stored, so the checksum in its name no longer fits. Restore"
            f" it from git, or to keep the edit, rename it to {named['time']}-{digest}{suffix}"
        )
    return run


def decode(data: Any) -> Run:
    try:
        if data["format"] != FORMAT:
            raise OtherFormat
        decoder = _RingDecoder([dict(provenance) for provenance in data["provenance"]])
        run = Run(
            command=data["command"],
            finished=data["finished"],
            setup=data["setup"],
            dates=data["dates"],
            rings=tuple(map(decoder.ring, data["rings"])),
            removed=tuple((point, benchmark) for point, benchmark in data["removed"]),
            notes=data["notes"],
            same={str(commit): str(measured) for commit, measured in data["same"].items()},
        )
        validate(run)
        return run
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"it is not a stored run ({type(error).__name__}: {error})") from None


class _RingDecoder:
    """Of one file. Most cases of a grid are skipped for a few reasons, and share their sides."""

    def __init__(self, provenances: list[Provenance]) -> None:
        self._provenances = provenances
        self._sides_without_a_number: dict[str, StoredSide] = {}

    def ring(self, data: _Json) -> Ring:
        mark, rival_count = data.get("company", (0, 0))
        return Ring(
            benchmark=data["benchmark"],
            params=tuple(data["params"]),
            version=data["version"],
            unit=data["unit"],
            sides=tuple(map(self._side, data["sides"])),
            busy=data.get("busy", False),
            stated=Stated(**data["stated"]) if "stated" in data else None,
            rival_group=(int(mark), int(rival_count)) if rival_count else None,
            stage=ScreenStage(data["stage"]) if "stage" in data else None,
        )

    def _side(self, data: _Json) -> StoredSide:
        if "reason" not in data:
            return self._new_side(data)
        key = repr(data)
        if key not in self._sides_without_a_number:
            self._sides_without_a_number[key] = self._new_side(data)
        return self._sides_without_a_number[key]

    def _new_side(self, data: _Json) -> StoredSide:
        reading = Reading.from_stored_details(
            data.get("details", {}),
            floor=data.get("floor", 0.0),
            number=data.get("number", 1),
            outcome=Outcome(data["outcome"]) if "outcome" in data else Outcome.OK,
            reason=data.get("reason", ""),
            provenance=self._provenances[data["provenance"]],
        )
        rounds = tuple(map(tuple, data.get("rounds", ())))
        return StoredSide(data["point"], reading, rounds, data.get("fingerprint", ""))


def validate(run: Run) -> None:
    """Raises ValueError, so that damage shows where the file's name is known, and not in a sum."""
    if not _are_texts([run.setup["params"]["machine"], run.setup["env_name"]]):
        raise ValueError("its machine or environment is malformed")
    if not all(0 <= date < LAST_DATE for date in (run.finished, *run.dates.values())):
        raise ValueError("a date is malformed")
    provenances = {}  # by identity, as thousands of sides share each
    for ring in run.rings:
        if ring.stated and not _is_sound_ratio(ring.stated, len(ring.sides)):
            raise ValueError(f"the ratio of {ring.benchmark} is malformed")
        if not _is_sound_ring(ring):
            raise ValueError(f"the results of {ring.benchmark} are malformed")
        for side in ring.sides:
            provenances[id(side.reading.provenance)] = side.reading.provenance
    if not all(_are_texts(provenance.values()) for provenance in provenances.values()):
        raise ValueError("its list of versions is malformed")


def _is_sound_ratio(stated: Stated, side_count: int) -> bool:
    are_positive = all(is_measurable(number) and number > 0 for number in vars(stated).values())
    return are_positive and stated.risk < 1 and side_count == 2


def _is_sound_ring(ring: Ring) -> bool:
    texts = [ring.benchmark, ring.unit, ring.version or "", *ring.params]
    rounds: list[Samples] = []
    for side in ring.sides:
        texts += (side.point, side.fingerprint)
        rounds += (*side.rounds, (side.reading.floor,))
    return _are_texts(texts) and all(rounds) and _are_measurable(rounds)


def _are_texts(values: Iterable[object]) -> bool:
    return set(map(type, values)) <= {str}
