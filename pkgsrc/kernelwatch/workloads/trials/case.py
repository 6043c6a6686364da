"""Imports a library, and takes one step of an ordinary case with it, checked against float64."""

from __future__ import annotations

import importlib
import sys
from dataclasses import dataclass
from typing import Iterator, Sequence

from kernelwatch.measure import accuracy, libraries, metrics
from kernelwatch.measure.record import Reading
from kernelwatch.workloads.spmm.case import SpmmCase
from kernelwatch.workloads.training.case import TrainingCase
from kernelwatch.workloads.trials import IMPORT, STEP


def load() -> None:
    """For a worker, whose forks then find this module imported."""


def _training_error(backend: str) -> accuracy.Error:
    checked = TrainingCase("cpu", "gcn", "synthetic-small", backend).kernel()
    error = checked.error_in(checked.call())
    error.require_within(checked.limit, "the gradient")
    return error


def _product_error(backend: str) -> accuracy.Error:
    """It raises unless the product and both of its gradients are right."""
    case = SpmmCase("cpu", "uniform-n5k-e40k-w64", backend)
    return case.measured_error(metrics.FORWARD_BACKWARD.error)


_STEPS = {
    "torch_geometric": lambda: _training_error("pyg_layers_edge_index"),
    "dgl": lambda: _product_error("dgl"),
    "torch_sparse": lambda: _product_error("torch_sparse_tensor"),
}


@dataclass(frozen=True)
class TrialCase:
    module: str
    folders: Sequence[str]  # go before the stack's own packages

    metrics = (IMPORT, STEP)
    preset = None

    def measure(self) -> Iterator[tuple[str, Reading]]:
        sys.path[:0] = self.folders
        importlib.invalidate_caches()
        libraries.require_module(self.module)
        yield IMPORT, Reading(1.0)
        yield STEP, Reading(_STEPS[self.module]().relative)
