"""kernelwatch's own `benchmarks/`: for other histories to import, and for reports to describe.

Those modules import torch, which the host does not have. So `built_in_suite` reads what a class
declares from its source. `measure/suite.py` explains each attribute.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Mapping, Sequence

from kernelwatch.workloads import backend_records
from kernelwatch.workloads.message_passing.calls import CALLS
from kernelwatch.workloads.source_files import Declaration, SourceFile

FOLDER = Path(__file__).resolve().parent
if not (FOLDER / "spmm.py").exists():  # a checkout; building a wheel copies them here
    FOLDER = FOLDER.parents[2] / "benchmarks"
    __path__.append(str(FOLDER))

BACKEND, CALL = "backend", "call"  # the parameters whose values have records of their own


@dataclass(frozen=True)
class BuiltInSuite:
    param_names: Sequence[str]
    topic: str
    topic_by_value: Mapping[str, str]
    library: str
    library_by_value: Mapping[str, str]
    has_script: bool
    make_case: Declaration

    def topic_for(self, values: Sequence[str]) -> str:
        """With the {parameters} still in it."""
        for value in values:
            if value in self.topic_by_value:
                return self.topic_by_value[value]
        return self.topic

    def library_for(self, values: Sequence[str]) -> str:
        """The module that a case's numbers are put down to."""
        for value in values:
            if value in self.library_by_value:
                return self.library_by_value[value]
        if backend := self._backend(values):
            return backend.library
        modules = self.libraries_named_by(values)
        return modules[-1] if modules else self.library

    def libraries_named_by(self, values: Sequence[str]) -> Sequence[str]:
        """The modules that a case's backend or call declares."""
        if backend := self._backend(values):
            return backend.libraries
        call = CALLS.get(self._value(CALL, values))
        return call.libraries.split() if call else ()

    def has_users_backend(self, values: Sequence[str]) -> bool:
        return BACKEND in self.param_names and self._backend(values) is None

    def _backend(self, values: Sequence[str]) -> backend_records.Backend | None:
        return backend_records.built_in_backends().get(self._value(BACKEND, values))

    def _value(self, parameter: str, values: Sequence[str]) -> str:
        return dict(zip(self.param_names, values)).get(parameter, "")


@functools.lru_cache(maxsize=None)
def built_in_suite(name: str) -> BuiltInSuite | None:
    """`name` is such as "spmm.Spmm". None for a user's suite."""
    module, _, class_name = name.rpartition(".")
    file = _source_files().get(module)
    if file is None or class_name not in file.declarations:
        return None
    members = file.declarations[class_name].members()
    if "param_names" not in members:  # a base of suites
        return None

    def literal(attribute: str) -> Any:
        return members[attribute].value()

    return BuiltInSuite(
        param_names=literal("param_names"),
        topic=literal("topic"),
        topic_by_value=literal("topic_by_value"),
        library=literal("library"),
        library_by_value=literal("library_by_value"),
        has_script=literal("has_script"),
        make_case=members["make_case"],
    )


@functools.lru_cache(maxsize=None)
def _source_files() -> dict[str, SourceFile]:
    return {
        path.stem: SourceFile(f"{__name__}.{path.stem}", path.read_text(encoding="utf-8"))
        for path in FOLDER.glob("[a-z]*.py")
    }
