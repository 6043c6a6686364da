"""Lets a run that was killed go on where it stopped.

A run is stored only when its ring is finished, which can take an hour. Until then the reports of
each pass are appended to a journal. The next run makes the same orders in the same sequence, and is
handed those reports in place of measuring again.
"""

from __future__ import annotations

import dataclasses
import json
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.engine.passes import Order, Report
from kernelwatch.measure.record import Outcome, Reading
from kernelwatch.system import commands

_LIFETIME = 24 * 3600  # after that the machine may be another, for all that it has the same name

Measure = Callable[[Sequence[Order]], list[Report]]


@dataclass(frozen=True)
class _JournalLine:
    time: float
    orders: str  # as `_key` describes them
    reports: list[Report]

    def to_json(self) -> str:
        return json.dumps(self, default=vars)

    @classmethod
    def from_json(cls, text: bytes) -> _JournalLine:
        fields = json.loads(text)
        reports = []
        for report in fields["reports"]:
            readings = {name: Reading.from_dict(one) for name, one in report["readings"].items()}
            reports.append(Report(**{**report, "readings": readings}))
        return cls(fields["time"], fields["orders"], reports)


class Journal:
    """Its file's name must cover all that a measurement depends on, kernelwatch's code included."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_expired_files(path.parent)
        lines = _usable_lines(path)
        self._earlier: dict[str, list[list[Report]]] = defaultdict(list)
        for line in lines:
            self._earlier[line.orders].append(line.reports)
        if lines:
            commands.announce(
                f"resuming with {len(lines)} measurements of an unfinished run, kept in {path}"
            )

    def replay_or_measure(self, orders: Sequence[Order], measure: Measure) -> list[Report]:
        """Each earlier result is handed out once, so that a further round measures afresh."""
        key = _key(orders)
        if self._earlier[key]:
            return self._earlier[key].pop(0)
        reports = measure(orders)
        # Whatever kills the run may have crashed this pass, so a crash is tried again.
        if not any(report.has_outcome(Outcome.CRASHED) for report in reports):
            self._append(key, reports)
        return reports

    def _append(self, key: str, reports: Sequence[Report]) -> None:
        without_output = [dataclasses.replace(report, output="") for report in reports]
        with self._path.open("a") as file:
            # The line break comes first, since a kill may have cut the last line short.
            file.write("\n" + _JournalLine(time.time(), key, without_output).to_json())

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)


def _key(orders: Sequence[Order]) -> str:
    described = []
    for order in orders:
        metric_names = [target.metric_name for target in order.targets]
        # A case's name has its parameters in it.
        described.append((order.side.name, order.case.name, metric_names, order.request))
    return repr(described)


def _has_expired(written: float) -> bool:
    return written < time.time() - _LIFETIME


def _remove_expired_files(folder: Path) -> None:
    for path in folder.iterdir():
        if _has_expired(path.stat().st_mtime):
            path.unlink()


def _usable_lines(path: Path) -> list[_JournalLine]:
    if not path.exists():
        return []
    lines = []
    for text in path.read_bytes().splitlines():
        try:
            line = _JournalLine.from_json(text)
            if not _has_expired(line.time):
                lines.append(line)
        except (AttributeError, LookupError, TypeError, ValueError):
            continue  # cut short by a kill, or damaged since
    return lines
