"""What a side takes over from another one, in a bisection, or what `tune` changes in it.

`watcher/startup/_kernelwatch_moves.py` carries it out in each of the side's processes.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path

from kernelwatch.environments import runtime

_VARIABLE = "KERNELWATCH_MOVES"


@dataclass
class Moves:
    module_folders: dict[str, str] = field(default_factory=dict)  # from which to import each
    metadata_folders: dict[str, str] = field(default_factory=dict)  # by the package's name
    hidden_modules: list[str] = field(default_factory=list)
    variables: dict[str, str | None] = field(default_factory=dict)  # None to unset one
    statements: list[str] = field(default_factory=list)  # to run once torch is imported
    model_statements: list[str] = field(default_factory=list)  # before a model's first call

    def applied_to(self, env: dict[str, str]) -> dict[str, str]:
        """The variables of a process that has `startup_folder` first on its PYTHONPATH."""
        changed = {**env, **self.variables, _VARIABLE: ascii(dataclasses.asdict(self))}
        return {name: value for name, value in changed.items() if value is not None}


def startup_folder() -> Path:
    return runtime.package_dir("kernelwatch") / "watcher/startup"
