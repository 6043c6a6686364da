"""Tries rows before `kernelwatch record` adds them, since made-up values do not suit every call.

It is started with a file that lists each row's device and text, and writes their outcomes beside
that, one on each line. After a crash it ends, since a GPU may then be of no use.
"""

from __future__ import annotations

import contextlib
import json
import sys
from pathlib import Path

from kernelwatch.measure import compat
from kernelwatch.measure.record import NoNumber, Outcome
from kernelwatch.workloads.checked_calls import Uncheckable
from kernelwatch.workloads.recorded.case import TableCase


def _failure(device: str, row: str) -> NoNumber | None:
    try:
        with contextlib.suppress(Uncheckable):
            TableCase(device, row).kernel().error_in(None)
    except Exception as error:
        return compat.explain(error)
    return None


def main(listing: Path) -> None:
    with listing.with_suffix(".outcomes").open("w") as outcomes:
        for device, row in json.loads(listing.read_text()):
            failure = _failure(device, row)
            answer = [failure.outcome, failure.reason] if failure else [Outcome.OK, ""]
            print(json.dumps(answer), file=outcomes, flush=True)
            if failure and failure.outcome is Outcome.CRASHED:
                return


if __name__ == "__main__":
    main(Path(sys.argv[1]))
