"""One of `calls.py` at one size, and the import of a library."""

from __future__ import annotations

import json
import subprocess
import sys
from dataclasses import dataclass
from typing import Any, Iterator

import numpy as np
import torch
from torch import Tensor

from kernelwatch.measure import accuracy, compat
from kernelwatch.measure.libraries import require_library
from kernelwatch.measure.record import NoNumber, Outcome, Reading, publishable
from kernelwatch.workloads.checked_calls import CheckedCall, CheckedCase
from kernelwatch.workloads.message_passing import calls, loading, references

_LIMIT = 1e-4  # float32 rounding stays under 1e-5
METRICS = ("relative_error", "peak_memory", "held_memory", "time", "device_time")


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
        call = calls.CALLS[self.call]
        if call.needs:
            compat.require_torch(call.needs)
        for module in call.libraries.split():
            require_library(module)
        scope: dict[str, Any] = {"torch": torch, "F": torch.nn.functional, "device": self.device}
        exec(call.source(self.size).replace("return call", "return call, locals()"), scope)
        timed, inputs = scope["prepare"](lambda tensor: tensor.to(self.device))

        def error_of(out: Any) -> accuracy.Error:
            parts = _as_tuple(eval(call.checked, {**scope, **inputs, "out": out}))
            used = (name for name in inputs if name in call.reference)
            arrays = {name: _as_array(inputs[name]) for name in used}
            if "out[" in call.reference:
                arrays["out"] = list(map(_as_array, parts))
            expected = _as_tuple(eval(call.reference, {**vars(references), **arrays}))
            errors = [
                accuracy.finite_error("the result", part, torch.from_numpy(np.asarray(wanted)))
                for part, wanted in zip(parts, expected)
            ]
            for part, error in zip(parts, errors):
                if not part.is_floating_point():
                    error.require_within(0, "an index")
            return max(errors, key=lambda error: max(error.relative, error.worst))

        return CheckedCall(
            timed, None, _LIMIT, torch.float32, 0, error_of=error_of, has_workers=call.has_workers
        )


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _as_array(value: Any) -> Any:
    if not isinstance(value, Tensor) or value.layout != torch.strided:
        return value
    tensor = value.detach().cpu()
    return (tensor.double() if tensor.is_floating_point() else tensor).numpy()


@dataclass(frozen=True)
class ImportCase:
    device: str
    library: str = "torch"

    metrics = ("time", "peak_memory")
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
        yield "time", Reading(seconds)
        yield "peak_memory", Reading(memory, method="resident pages")
