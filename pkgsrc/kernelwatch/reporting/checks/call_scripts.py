"""A recorded call as a script for a bug report. It has none of the user's data, lines or paths."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import jinja2

from kernelwatch.measure.calls import sources
from kernelwatch.measure.calls.records import RecordedCall, SparseArgument
from kernelwatch.reporting import terminal

SIGNATURE = "Written by kernelwatch from a recorded call, with made-up values."
_TEMPLATE = Path(__file__).with_name("call_script.py.in")


class Symptom(StrEnum):
    """What the script shows."""

    CRASH = "crash"
    RESULT = "result"
    TIME = "time"
    MEMORY = "memory"


@dataclass(frozen=True)
class Suspect:
    symptom: Symptom
    call: RecordedCall | None  # None for an import
    with_backward: bool = False
    module: str = ""  # whose import fails

    @property
    def name(self) -> str:
        if self.call is None:
            return f"import {self.module}"
        name = sources.short_name(self.call.function)
        return f"{name} with its backward pass" if self.with_backward else name


def script(suspect: Suspect, settings: Sequence[str], remarks: Sequence[str]) -> str:
    """`settings` are statements for torch. It raises `sources.CannotBeMadeUp`."""
    call = suspect.call
    source = sources.call_source(call) if call else None
    uses_torch = source is not None and source.uses_torch
    imports = list(source.imports) if source else [f"import {suspect.module}"]
    if suspect.symptom is Symptom.TIME:
        imports.insert(0, "import timeit")
    if call and suspect.symptom is Symptom.MEMORY and call.device != "cuda":
        imports.insert(0, "import resource")
    lines = [
        line
        for remark in [*remarks, SIGNATURE]
        for line in textwrap.wrap(terminal.printable(remark), 98, subsequent_indent="  ")
    ]
    template = jinja2.Template(
        _TEMPLATE.read_text(),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    text: str = template.render(
        remarks=lines,
        imports=imports,
        source=source,
        settings=tuple(settings) if uses_torch else (),
        symptom=suspect.symptom,
        device=call.device if call else "cpu",
        autocast=call.autocast if call and uses_torch else "",
        differentiates=suspect.with_backward and source is not None and source.with_gradients,
        is_sparse=call is not None and any(isinstance(a, SparseArgument) for a in call.leaves()),
    )
    return text
