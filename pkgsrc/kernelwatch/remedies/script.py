"""A user's script as a remedy sees it: what it is made of, and the ways to change it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from kernelwatch.analysis.tuning.breakdown import CostlyCall
from kernelwatch.analysis.tuning.records import StepBreakdown
from kernelwatch.remedies.changes import Change, FileChange, LinesToPaste
from kernelwatch.remedies.sources import edits, steps
from kernelwatch.remedies.sources.edits import Insertion
from kernelwatch.remedies.sources.files import ScriptFile
from kernelwatch.remedies.sources.steps import StepBlock
from kernelwatch.watcher.surveys.facts import (
    Construction,
    ModelFacts,
    ScriptFacts,
    SourceLine,
    SparseMatrix,
)

_HOST_IS_THE_LIMIT = 0.7  # of a step, at most, for which the GPU is busy
# From outside, the keywords must win over those that the script passes.
_FORCING_KEYWORDS = """
import functools, importlib
kind = importlib.import_module("{module}").{name}
stock = kind.__init__
kind.__init__ = functools.wraps(stock)(lambda *a, **k: stock(*a, **{{**k, **dict({keywords})}}))
"""


class KnownWayRound(NamedTuple):
    """Two expressions in the same variables, of which the published history advises the second."""

    original: str
    replacement: str


@dataclass(frozen=True)
class Script:
    facts: ScriptFacts
    breakdown: StepBreakdown
    calls: Sequence[CostlyCall]  # of torch, by the user's lines
    users_files: Sequence[str]  # that it imports
    cores: int
    ways_round: Sequence[KnownWayRound]  # for its release of torch and its device
    may_draw_otherwise: bool  # as the user has allowed
    _sources: dict[str, ScriptFile | None] = field(default_factory=dict)

    @property
    def device(self) -> str:
        return self.facts.device.type

    @property
    def is_on_gpu(self) -> bool:
        return self.device == "cuda"

    @property
    def gpu_waits_for_host(self) -> bool:
        return self.is_on_gpu and (self.breakdown.gpu_busy or 0) < _HOST_IS_THE_LIMIT

    @property
    def has_dropout(self) -> bool:
        return self.facts.draws_random_numbers and any(
            "dropout" in call.function or "attention" in call.function for call in self.calls
        )

    @property
    def batches_vary(self) -> bool:
        """In their shapes, as batches and samples of graphs do."""
        return any(one.made.module.startswith("torch_geometric") for one in self.facts.loaders)

    def has_torch(self, version: str) -> bool:
        """That one, or a later one."""
        return Version(self.facts.torch_version).release >= Version(version).release

    def source(self, path: str) -> ScriptFile | None:
        """None for a notebook, and for a file in a newer Python than kernelwatch's own."""
        if path not in self._sources:
            try:
                self._sources[path] = ScriptFile(Path(path)) if path.endswith(".py") else None
            except (SyntaxError, OSError):
                self._sources[path] = None
        return self._sources[path]

    @property
    def multiplied_matrices(self) -> list[SparseMatrix]:
        shapes = {call.coo_shape for call in self.calls}
        return [matrix for matrix in self.facts.sparse_matrices if matrix.shape in shapes]

    @functools.cached_property
    def step(self) -> StepBlock | None:
        lines = self.facts.step_lines
        if lines and (file := self.source(lines.path)):
            return steps.step_block(file, lines)
        return None

    def before_training(self, code: str) -> Change:
        """`code` may name `torch`."""
        loop = self.facts.loop
        inserted = self.inserted_before(loop, code, ("torch",)) if loop else None
        return inserted or LinesToPaste("Before training", code, code)

    def on_model(
        self, model: ModelFacts, template: str, modules: tuple[str, ...] = (), part: str = ""
    ) -> Change:
        """`{model}` in the template stands for the model, or for that part of it."""
        if model.variable:
            name, line = model.variable
            code = template.format(model=_with_part(name, part))
            if inserted := self.inserted_before(line, code, modules, variable=name):
                return inserted
        imports = "".join(f"import {module}\n" for module in modules)
        name = model.variable.name if model.variable else "model"
        lines = imports + template.format(model=_with_part(name, part))
        statement = lines
        if not model.variable or name.startswith("self."):  # which many frames have
            statement = imports + template.format(model="first_called_model")
        return LinesToPaste(f"Once `{name}` is made", lines, statement, is_about_model=True)

    def with_keywords(self, made: Construction, values: Mapping[str, str]) -> list[Change]:
        """For the call that has made an object. The values are code."""
        if made.line and (file := self.source(made.line.path)):
            call = file.only_call(made.line.number, made.class_name)
            if call and (found := edits.with_keywords(file, call, values)):
                return [FileChange(file, edit) for edit in found]
        keywords = ", ".join(f"{name}={value}" for name, value in values.items())
        forcing = _FORCING_KEYWORDS.format(
            module=made.module, name=made.class_name, keywords=keywords
        )
        where = f"Wherever you make a {made.class_name}"
        if not made.line:
            where = f"A library makes your {made.class_name}. Use its options to have it call"
        return [LinesToPaste(where, f"{made.class_name}(..., {keywords})", forcing)]

    def converted(self, matrix: SparseMatrix, method: str) -> FileChange | None:
        """Once, before training."""
        name, line = matrix.variable
        return self.inserted_before(line, f"{name} = {name}.{method}()", variable=name)

    def inserted_before(
        self, line: SourceLine, code: str, modules: tuple[str, ...] = (), variable: str = ""
    ) -> FileChange | None:
        """Before the loop around that line, at a place where `variable` is what it is there."""
        file = self.source(line.path)
        statement = file.statement_before_loop(line.number, variable) if file else None
        if file is None or statement is None:
            return None
        return FileChange(file, Insertion(statement, code), modules)


def _with_part(model: str, path: str) -> str:
    """As `model.layers[0]` for the path "layers.0"."""
    for name in filter(None, path.split(".")):
        if name.isidentifier():
            model += f".{name}"
        else:
            model += f"[{name}]" if name.isdecimal() else f"[{name!r}]"
    return model
