"""An asv history of PyTorch sparse and GPU performance.

These names are what benchmarks and backends are written with; docs/extending.md has examples. They
import on the host and in every stack (Python 3.8+), and torch is imported only once a case runs.
"""

from kernelwatch.measure.libraries import require_library
from kernelwatch.measure.record import NoNumber, Outcome, Reading
from kernelwatch.measure.suite import StandardSuite, Suite, metric
from kernelwatch.workloads.operators import Operator
from kernelwatch.workloads.own_graphs import Graph, own_graphs
from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.spmm.prepared import Prepared

__all__ = [
    "Graph",
    "Matrix",
    "NoNumber",
    "Operator",
    "Outcome",
    "Prepared",
    "Reading",
    "StandardSuite",
    "Suite",
    "metric",
    "own_graphs",
    "require_library",
]
