"""What is known about each backend: its name for people, its libraries, and how it is called.

A built-in backend is one file, in `spmm/backends/` or in `training/backends/`, that sets
`BACKEND = Backend(...)`. Nothing else lists the backends. The record is read from the file's source
without running it, so its arguments must be literals, or constants that are.
"""

from __future__ import annotations

import functools
import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import Mapping

from kernelwatch.workloads.source_files import source_file

SPMM_PACKAGE = "kernelwatch.workloads.spmm.backends"
LAYERS_PACKAGE = "kernelwatch.workloads.training.backends"


@dataclass(frozen=True)
class Backend:
    label: str  # its name in a sentence, such as "DGL's gspmm"
    call: str  # as users type it; asv's explorer shows it beside the suite
    # The modules that it needs beside torch and tunedops, with the one that it calls last.
    libraries: tuple[str, ...] = ()
    is_tunedops: bool = False
    usage: str = ""  # the lines that `kernelwatch advise` prints if it wins
    # One expression, in `x` and in `coo` or `csr`. Backends that have one are advised in place of
    # each other when one of them regresses.
    drop_in: str = ""
    built_on: str = ""  # of layers: the spmm backend that they call, and are wrong with

    @property
    def library(self) -> str:
        """The module that its numbers are put down to."""
        if self.is_tunedops:
            return "tunedops"
        if self.libraries:
            return self.libraries[-1]
        return "torch"


def spmm_backends() -> Mapping[str, Backend]:
    """The built-in ways to multiply by a sparse matrix, by name."""
    return _read(SPMM_PACKAGE)


def layer_backends() -> Mapping[str, Backend]:
    """The libraries' own layers, which only the training suite runs, by name."""
    return _read(LAYERS_PACKAGE)


def built_in_backends() -> Mapping[str, Backend]:
    return {**spmm_backends(), **layer_backends()}


@functools.lru_cache(maxsize=None)
def _read(package: str) -> dict[str, Backend]:
    folder = Path(__file__).parent.joinpath(*package.split(".")[2:])
    records = {}
    for module in pkgutil.iter_modules([str(folder)]):
        declarations = source_file(f"{package}.{module.name}").declarations
        if "BACKEND" not in declarations:
            raise TypeError(f"{package}.{module.name} must set BACKEND = Backend(...)")
        records[module.name] = declarations["BACKEND"].value(Backend=Backend)
    return records
