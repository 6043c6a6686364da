"""A time as a ratio to its baseline, as it is stored. docs/method.md explains it."""

from __future__ import annotations

import dataclasses
import statistics
from dataclasses import dataclass
from typing import Any

from kernelwatch.measure.record import Reading

KEY = "paired"  # in a reading's details


@dataclass(frozen=True)
class Bridge:
    """Ties a baseline to another that the case has been paired with."""

    baseline: str
    fingerprint: str
    ratio: float  # the pairing's own baseline's time over this one's


@dataclass(frozen=True)
class Pairing:
    baseline: str  # as `project.baselines` names it
    fingerprint: str  # of all that the case imported there, and its threads
    ratio: float
    interval: tuple[float, float]  # of the ratio, at 99%
    ratios: tuple[float, ...]  # for each pair
    times: tuple[float, ...]  # as measured, for each pair
    baseline_times: tuple[float, ...]
    reference: float  # the baseline's time on this machine
    scale: str  # the fingerprint that `reference` goes back to; only equal scales are compared
    busy: bool = False
    bridges: tuple[Bridge, ...] = ()

    @property
    def seconds(self) -> float:
        return self.ratio * self.reference

    @property
    def raw_seconds(self) -> float:
        return statistics.median(self.times)

    @property
    def band(self) -> float:
        """The factor by which two times as sure as this one must differ to be told apart."""
        return self.interval[1] / self.interval[0]

    def statistics(self, number: int, *, with_samples: bool = False) -> dict[str, Any]:
        """asv's columns."""
        samples = [ratio * self.reference for ratio in self.ratios]
        low, _, high = statistics.quantiles(samples, method="inclusive")
        return {
            "stats_ci_99_a": self.interval[0] * self.reference,
            "stats_ci_99_b": self.interval[1] * self.reference,
            "stats_q_25": low,
            "stats_q_75": high,
            "stats_number": number,
            "stats_repeat": len(samples),
            **({"samples": samples} if with_samples else {}),
        }

    def encode(self) -> dict[str, Any]:
        """As it comes back from a file, so that equal pairings compare equal."""
        fields = dataclasses.asdict(self)
        return {key: list(v) if isinstance(v, tuple) else v for key, v in fields.items()}

    @classmethod
    def decode(cls, data: dict[str, Any]) -> Pairing:
        fields: dict[str, Any] = {
            key: tuple(v) if isinstance(v, list) else v for key, v in data.items()
        }
        fields["bridges"] = tuple(Bridge(**bridge) for bridge in data["bridges"])
        return cls(**fields)


def of(reading: Reading) -> Pairing | None:
    stored = reading.details.get(KEY)
    return Pairing.decode(stored) if stored else None
