"""The libraries under test: what each is called, and which version this process has imported."""

from __future__ import annotations

import importlib
import importlib.metadata
import json
import os
import sys
from dataclasses import dataclass
from typing import Any

from kernelwatch.measure import settings
from kernelwatch.measure.record import NoNumber, Outcome


@dataclass(frozen=True)
class Library:
    module: str  # its import name, which is also its key in a result's provenance
    distribution: str  # its name for pip
    label: str  # its name in a sentence
    versions: str = ""  # those that the workloads are written for, as pip specifies them
    compiled: bool = False  # against one build of torch
    needs: str = ""  # a library that does part of its work
    wheels_only: bool = False  # its sources need more than pip to build


LIBRARIES = {
    library.module: library
    for library in [
        Library("torch", "torch", "torch", ">=1.7.1", wheels_only=True),
        Library("numpy", "numpy", "NumPy", ">=1.24", wheels_only=True),
        Library("scipy", "scipy", "SciPy", ">=1.10", needs="numpy", wheels_only=True),
        Library("dgl", "dgl", "DGL", ">=0.5.3", wheels_only=True),
        Library(
            "torch_sparse",
            "torch-sparse",
            "torch-sparse",
            ">=0.6.8",
            compiled=True,
            needs="torch_scatter",
        ),
        Library("torch_scatter", "torch-scatter", "torch-scatter", ">=2.0.6", compiled=True),
        Library("pyg_lib", "pyg-lib", "pyg-lib", compiled=True),
        Library("torch_geometric", "torch-geometric", "PyG", ">=2.3"),
        Library("cuda.bindings", "cuda-bindings", "cuda-bindings", ">=12.6"),
    ]
}
OF_OPTIMIZERS = "torch._dynamo"  # the first optimizer imports it, which takes two seconds
ANY = "*"  # in place of a module, for users' code, which may use any library


def require_library(module: str, distribution: str | None = None) -> Any:
    """Import a library that a backend or an operator runs on, and record its version.

    Where it is missing, the case's outcome is "not installed". `distribution` is its name for pip,
    which is asked for the version of a module that has no `__version__`.
    """
    LIBRARIES.setdefault(module, Library(module, distribution or module, module))
    return require_module(module)


def require_module(name: str) -> Any:
    """A module that is there but fails to import is a crash."""
    absent = json.loads(os.environ.get(settings.ABSENT_MODULES, "{}"))
    if name in absent:
        outcome, reason = absent[name]
        raise NoNumber(Outcome(outcome), reason)
    os.environ["DGLBACKEND"] = "pytorch"  # or DGL would ask, and write to the home folder
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise NoNumber(Outcome.NOT_INSTALLED, f"{name} is not in this stack") from None
        raise


def of_distribution(name: str) -> Library:
    """One that the table lacks is taken to import under its own name."""
    known = (library for library in LIBRARIES.values() if library.distribution == name)
    return next(known, Library(name.replace("-", "_"), name, name))


def of_module(module: str) -> Library:
    return LIBRARIES.get(module) or Library(module, module.replace("_", "-"), module)


def label(module: str) -> str:
    return of_module(module).label


def imported_versions() -> dict[str, str]:
    watched = {name: of_module(name) for name in os.environ.get(settings.WATCHED, "").split()}
    known = {**watched, **LIBRARIES}
    return {name: _version(library) for name, library in known.items() if name in sys.modules}


def _version(library: Library) -> str:
    try:
        stated = getattr(sys.modules[library.module], "__version__", None)
        return str(stated or importlib.metadata.version(library.distribution))
    except importlib.metadata.PackageNotFoundError:
        return "unknown"
