"""What a run has measured so far, case by case, so that the next one can take it up."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from kernelwatch.engine.passes import Order, Report
from kernelwatch.measure.record import Outcome, Reading
from kernelwatch.system import commands

FORMAT = 3
_LIFETIME = 24 * 3600  # after that the machine may be another, for all that it has the same name


class Journal:
    """Its file's name must cover all that a measurement depends on."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._earlier: dict[str, list[Any]] = defaultdict(list)
        path.parent.mkdir(parents=True, exist_ok=True)
        for other in path.parent.iterdir():
            if other.stat().st_mtime < time.time() - _LIFETIME:
                other.unlink()
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with contextlib.suppress(LookupError, TypeError, ValueError):  # cut short by a kill
                entry = json.loads(line)
                if entry["format"] == FORMAT and entry["time"] > time.time() - _LIFETIME:
                    self._earlier[entry["case"]].append(entry["result"])
        if self._earlier:
            count = sum(map(len, self._earlier.values()))
            commands.announce(
                f"resuming with {count} measurements of an unfinished run, kept in {path}"
            )

    def replayed(
        self, orders: Sequence[Order], measure: Callable[[Sequence[Order]], list[Report]]
    ) -> list[Report]:
        """Each earlier result is handed out once, so that a further round measures afresh."""
        name = repr(
            [(o.side.name, o.case.name, [t.metric for t in o.targets], o.request) for o in orders]
        )
        if self._earlier[name]:
            return [
                Report(
                    **{
                        **one,
                        "readings": {k: Reading.from_dict(v) for k, v in one["readings"].items()},
                    }
                )
                for one in self._earlier[name].pop(0)
            ]
        reports = measure(orders)
        if not any(r.outcome is Outcome.CRASHED for one in reports for r in one.readings.values()):
            result = [dataclasses.asdict(dataclasses.replace(one, output="")) for one in reports]
            entry = {"format": FORMAT, "time": time.time(), "case": name, "result": result}
            with self._path.open("a") as file:
                file.write("\n" + json.dumps(entry))
        return reports

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
