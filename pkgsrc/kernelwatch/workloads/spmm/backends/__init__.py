"""The ways to multiply by a sparse matrix: one module for each, named as it is in the results.

To add a backend, add a module here, and change nothing else. It
- imports its library at the top, with `require_library`;
- sets `USAGE`, the lines that `kernelwatch advise` prints if it wins;
- sets `BACKEND`, its record (see `workloads/backend_records.py`);
- defines `prepare(matrix) -> Prepared`, which does all the work that can be done once for a graph.

A history's own `backends/` folder adds more modules, which need only `prepare`.
"""

from __future__ import annotations

import importlib
import os
import pkgutil
from typing import Callable

from kernelwatch.measure import libraries, settings
from kernelwatch.workloads import backend_records
from kernelwatch.workloads.spmm.matrix import Matrix
from kernelwatch.workloads.spmm.prepared import Prepared as Prepared

Prepare = Callable[[Matrix], Prepared]

if _own_folder := os.environ.get(settings.OWN_BACKENDS):
    __path__.append(_own_folder)

NAMES = sorted(module.name for module in pkgutil.iter_modules(__path__))


def _libraries_by_backend() -> dict[str, str]:
    records = backend_records.spmm_backends()
    found = {}
    for name in NAMES:
        if name not in records:
            found[name] = libraries.ANY  # it is the user's
        elif records[name].libraries:
            found[name] = " ".join(records[name].libraries)
    return found


# As a `Suite` takes them.
LIBRARIES = _libraries_by_backend()
LEGEND = {name: backend.call for name, backend in backend_records.spmm_backends().items()}


def load(name: str) -> Prepare:
    prepare: Prepare = importlib.import_module(f"{__name__}.{name}").prepare
    return prepare
