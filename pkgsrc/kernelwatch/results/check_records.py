"""The verdicts of a paired check, and the files that keep them."""

from __future__ import annotations

import dataclasses
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from kernelwatch.errors import UserError
from kernelwatch.results import points
from kernelwatch.results.operators import OperatorChange
from kernelwatch.results.quantities import Quantity
from kernelwatch.system import files

FORMAT = 1


class Verdict(StrEnum):
    """In the order of a report. For memory and error, `slower` is more and `faster` is less."""

    BROKEN = "broken"
    SLOWER = "slower"
    INCONCLUSIVE = "inconclusive"
    FIXED = "fixed"
    FASTER = "faster"
    SAME = "same"
    NOT_COMPARED = "not compared"


_WORDS = {
    (Quantity.MEMORY, Verdict.SLOWER): "more memory",
    (Quantity.MEMORY, Verdict.FASTER): "less memory",
    (Quantity.ERROR, Verdict.SLOWER): "less accurate",
    (Quantity.ERROR, Verdict.FASTER): "more accurate",
    (Quantity.OTHER, Verdict.SLOWER): "higher",
    (Quantity.OTHER, Verdict.FASTER): "lower",
}


@dataclass(frozen=True)
class Comparison:
    """One benchmark at one point of its grid."""

    benchmark: str
    params: tuple[str, ...]
    version: str | None
    unit: str
    verdict: Verdict
    pairs: int
    before: float | None = None
    after: float | None = None
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    note: str = ""
    accepted: str | None = None  # the reason
    first_bad: tuple[str, ...] = ()  # from a bisection; several if it could not tell them apart
    checked: bool = True  # its result was compared with a reference
    operators: tuple[OperatorChange, ...] = ()  # from `--explain`, the largest part first

    @property
    def name(self) -> str:
        return points.case_name(self.benchmark, self.params)

    @property
    def added(self) -> float:
        """By the ratio of the pairs, which is surer than the two medians."""
        if self.before is None or self.after is None:
            return 0.0
        if self.ratio and Quantity.of(self.unit) is Quantity.TIME:
            return self.before * (self.ratio - 1)
        return self.after - self.before

    @property
    def conclusive(self) -> bool:
        return self.verdict not in (Verdict.INCONCLUSIVE, Verdict.NOT_COMPARED)

    @property
    def regressed(self) -> bool:
        return self.verdict in (Verdict.BROKEN, Verdict.SLOWER)

    @property
    def fails_the_gate(self) -> bool:
        return self.regressed and self.accepted is None

    @property
    def word(self) -> str:
        return _WORDS.get((Quantity.of(self.unit), self.verdict), self.verdict.value)


@dataclass(frozen=True)
class Side:
    id: str  # a commit's hash or a release's id
    name: str  # the hash again, or the release's name
    provenance: dict[str, str]

    @property
    def label(self) -> str:
        return short(self.name)


@dataclass(frozen=True)
class Check:
    before: Side
    after: Side
    machine: dict[str, str]
    finished: str  # UTC, as 20261225T081500Z
    seconds: float
    settings: dict[str, float]
    warnings: list[str]
    cases: list[Comparison]
    packages: list[str] = dataclasses.field(default_factory=list)  # that differ, with both versions
    tell_apart: str | None = None  # the command in which only the first of several does

    def tally(self) -> str:
        counts = Counter(case.word + " (accepted)" * bool(case.accepted) for case in self.cases)
        return ", ".join(f"{count} {word}" for word, count in counts.items())

    def path(self, results: Path) -> Path:
        # Not `.json`, which asv would take for a result.
        name = f"{self.before.id[:8]}-{self.after.id[:8]}-{self.finished}.check"
        return results / self.machine["machine"] / "checks" / name


def short(name: str) -> str:
    return name[:8] if re.fullmatch(r"[0-9a-f]{40,}", name) else name


def encode(check: Check) -> dict[str, Any]:
    return {"format": FORMAT, **dataclasses.asdict(check)}


def decode(data: Any) -> Check:
    try:
        fields = dict(data)
        if fields.pop("format") != FORMAT:
            raise UserError("its format is not one that this kernelwatch knows; upgrade it")
        sides = {key: Side(**fields[key]) for key in ("before", "after")}
        check = Check(**{**fields, **sides, "cases": list(map(_comparison, fields["cases"]))})
        # These become a file's name.
        if not re.fullmatch(
            r"[0-9a-f]+ \d+T\d+Z", f"{check.before.id}{check.after.id} {check.finished}"
        ):
            raise ValueError("its points or its time are malformed")
        if not all(isinstance(v, str) for v in (check.machine["machine"], *check.machine.values())):
            raise ValueError("its machine is not described in text")
        return check
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"it is not a stored check ({type(error).__name__}: {error})") from None


def _comparison(data: dict[str, Any]) -> Comparison:
    lists = {key: tuple(value) for key, value in data.items() if isinstance(value, list)}
    lists["operators"] = tuple(map(OperatorChange.decode, data.get("operators", ())))
    return Comparison(**{**data, **lists, "verdict": Verdict(data["verdict"])})


def write(check: Check, results: Path) -> None:
    files.write_atomically(check.path(results), json.dumps(encode(check)).encode() + b"\n")


def read_all(results: Path) -> Iterator[Check | UserError]:
    """Oldest first, with an error in place of each file that cannot be read."""
    for path in sorted(results.glob("*/checks/*.check"), key=lambda path: path.name[18:]):
        try:
            yield decode(json.loads(path.read_bytes()))
        except (ValueError, UserError) as error:
            yield UserError(f"{path} cannot be read, and was left as it is: {error}")
