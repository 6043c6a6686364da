"""The cases of a table's row: its costs and its error, and its answers to awkward values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Iterator

import torch

from kernelwatch.measure import compat, metrics
from kernelwatch.measure.calls.behaviours import INPUTS, Returned
from kernelwatch.measure.metrics import Metric
from kernelwatch.measure.record import Reading
from kernelwatch.workloads.checked_calls import CheckedCall, CheckedCase
from kernelwatch.workloads.recorded import awkward, forms, programs


@dataclass(frozen=True)
class TableCase(CheckedCase):
    call: str

    # A GPU's own time would double the number of timings.
    metrics = tuple(metric.name for metric in metrics.STEADY if not metric.needs_gpu)
    preset = "default"

    def kernel(self) -> CheckedCall:
        return load_checked_call(self.call, self.device)()


@dataclass(frozen=True)
class AwkwardCase:
    device: str
    call: str

    metrics = metrics.names(metrics.AWKWARD_VALUES)
    preset = "default"

    def measure(self) -> Iterator[tuple[str, Reading]]:
        found = awkward.behaviours(load_inputs_and_caller(self.call, self.device))
        refusals = sum(not isinstance(one, Returned) for one in found.by_input.values())
        yield metrics.AWKWARD_VALUES.name, Reading(refusals, details=found.as_details())

    def run_script(self, metric: Metric) -> None:
        """See `workloads/scripted.py`."""
        torch.set_num_threads(1)
        ordinary, make_call = load_inputs_and_caller(self.call, self.device)()
        print(f"torch {torch.__version__}")
        for kind, words in INPUTS.items():
            tensors = awkward.awkward_inputs(kind, ordinary)
            if tensors is not None:
                print(f"With {words}:", flush=True)  # the process may not survive it
                print("   ", awkward.answer(tensors, make_call))


def load_checked_call(name: str, device: str) -> Callable[[], CheckedCall]:
    """The `prepare` function of a case's program. It also finds out whether the call runs here."""
    prepare = _program_names(name, device)["prepare"]

    def prepare_and_try() -> CheckedCall:
        with compat.refusals_as_unsupported():
            checked: CheckedCall = prepare()
            checked.call()
        return checked

    return prepare_and_try


def load_inputs_and_caller(name: str, device: str) -> awkward.Loader:
    loader: awkward.Loader = _program_names(name, device)["inputs_and_caller"]
    return loader


def _program_names(name: str, device: str) -> dict[str, Any]:
    compat.require_torch(forms.parse(name, device).call.function.partition(".")[2])
    scope: dict[str, Any] = {}
    exec(programs.program(name, device), scope)
    return scope
