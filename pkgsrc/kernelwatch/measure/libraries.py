"""The libraries under test: what each is called, and which version this process has imported."""

from __future__ import annotations

import functools
import importlib
import importlib.machinery
import importlib.metadata
import json
import os
import sys
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Callable, Collection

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
    uses_torch: bool = True  # if not, a suite of this library says nothing of torch's releases


LIBRARIES = {
    library.module: library
    for library in [
        Library("torch", "torch", "torch", ">=1.7.1", wheels_only=True),
        Library("numpy", "numpy", "NumPy", ">=1.24", wheels_only=True, uses_torch=False),
        Library(
            "scipy", "scipy", "SciPy", ">=1.10", needs="numpy", wheels_only=True, uses_torch=False
        ),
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
OPTIMIZER_IMPORT = "torch._dynamo"  # the first optimizer imports it, which takes two seconds
ANY = "*"  # in place of a module, for users' code, which may use any library
# PyG takes other paths, many times faster or slower, wherever it can import one of these.
PYG_HELPERS = ("torch_scatter", "torch_sparse", "pyg_lib")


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


def with_needs(modules: Collection[str]) -> list[str]:
    """These modules, and after them those that do part of their work."""
    needed = [library_by_module(module).needs for module in modules]
    return [*modules, *(module for module in needed if module)]


def hide_helpers_from_pyg(named: Collection[str]) -> None:
    """When this process imports PyG, that finds only the helpers that the case has named.

    With ANY it finds all. Other code can still import them.
    """
    hidden = [name for name in PYG_HELPERS if name not in with_needs(named)]
    if ANY not in named and not any(isinstance(one, _PygFinder) for one in sys.meta_path):
        sys.meta_path.insert(0, _PygFinder(hidden))


class _PygFinder:
    """An import hook. While PyG itself is being imported, the hidden modules fail to import."""

    def __init__(self, hidden: list[str]) -> None:
        self._hidden = hidden

    def find_spec(self, name: str, *where: Any) -> importlib.machinery.ModuleSpec | None:
        if name != "torch_geometric":
            return None
        for finder in sys.meta_path:
            spec = None if finder is self else finder.find_spec(name, *where)
            if spec:
                loader: Any = spec.loader
                if loader:
                    loader.exec_module = functools.partial(self._execute, loader.exec_module)
                return spec
        return None

    def _execute(self, execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        modules: dict[str, Any] = sys.modules
        loaded = {name: modules[name] for name in self._hidden if name in modules}
        modules.update(dict.fromkeys(self._hidden))  # None makes an import fail
        try:
            execute(module)
        finally:
            for name in self._hidden:
                del modules[name]
            modules.update(loaded)


def library_by_distribution(name: str) -> Library:
    """One that the table lacks is taken to import under its own name."""
    known = (library for library in LIBRARIES.values() if library.distribution == name)
    return next(known, Library(name.replace("-", "_"), name, name))


def library_by_module(module: str) -> Library:
    return LIBRARIES.get(module) or Library(module, module.replace("_", "-"), module)


def label(module: str) -> str:
    return library_by_module(module).label


def imported_versions() -> dict[str, str]:
    watched = {
        name: library_by_module(name) for name in os.environ.get(settings.WATCHED, "").split()
    }
    known = {**watched, **LIBRARIES}
    return {name: _version(library) for name, library in known.items() if name in sys.modules}


def _version(library: Library) -> str:
    try:
        stated = getattr(sys.modules[library.module], "__version__", None)
        return str(stated or importlib.metadata.version(library.distribution))
    except importlib.metadata.PackageNotFoundError:
        return "unknown"
