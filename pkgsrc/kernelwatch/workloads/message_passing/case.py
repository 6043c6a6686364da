"""One of `calls.py` at one size, and the import of a library."""

from __future__ import annotations

import json
import subprocess
import sys
from dataclasses import dataclass
from typing import Any, Callable, Iterator

from kernelwatch.measure import compat, metrics
from kernelwatch.measure.libraries import require_library
from kernelwatch.measure.record import NoNumber, Outcome, Reading, publishable
from kernelwatch.workloads.checked_calls import CheckedCall, CheckedCase
from kernelwatch.workloads.message_passing import calls, loading

METRICS = metrics.names(*metrics.STEADY)


@dataclass(frozen=True)
class CallCase(CheckedCase):
    call: str
    size: str

    metrics = METRICS

    @property
    def preset(self) -> str:
        return calls.CALLS[self.call].preset_at(self.size)

    def kernel(self) -> CheckedCall:
        compat.allow_tf32(False)
        return load_call(self.call, self.size)(self.device)


def load_call(name: str, size: str) -> Callable[[str], CheckedCall]:
    """The `prepare` function of a call's source, if this stack has what the call needs."""
    call = calls.CALLS[name]
    if call.needs:
        compat.require_torch(call.needs)
    for module in call.libraries.split():
        require_library(module)
    scope: dict[str, Any] = {}
    exec(call.source(size), scope)
    prepare: Callable[[str], CheckedCall] = scope["prepare"]
    return prepare


@dataclass(frozen=True)
class ImportCase:
    device: str
    library: str = "torch"

    metrics = metrics.names(metrics.ONLY_CALL.time, metrics.ONLY_CALL.peak)
    preset = "default"

    def measure(self) -> Iterator[tuple[str, Reading]]:
        require_library(self.library)
        report = "import json; print(json.dumps([seconds, memory, torch.ones(3).sum().item()]))"
        done = subprocess.run(
            [sys.executable, "-c", loading.importing(self.library) + report],
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise NoNumber(Outcome.CRASHED, publishable(done.stderr.strip().rpartition("\n")[2]))
        seconds, memory, total = json.loads(done.stdout.splitlines()[-1])
        if total != 3:
            raise NoNumber(Outcome.WRONG, f"after the import, three ones add up to {total}")
        yield metrics.ONLY_CALL.time.name, Reading(seconds)
        yield metrics.ONLY_CALL.peak.name, Reading(memory, method="resident pages")
