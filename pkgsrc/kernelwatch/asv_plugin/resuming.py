"""Taking up a run that was killed, from the journal of each of its points."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from asv import runner

from kernelwatch.asv_plugin.environment import StackEnvironment
from kernelwatch.environments import runtime
from kernelwatch.measure import settings
from kernelwatch.project import user_files
from kernelwatch.results import machines, points
from kernelwatch.results.journal import Journal
from kernelwatch.system import files

_journals: dict[Path, Journal] = {}


def journalled(
    run_case: Callable[..., Any], env: StackEnvironment, benchmark_dir: str, quick: bool
) -> Callable[..., Any]:
    """asv's function for one case, which first looks whether an unfinished run has measured it."""
    code = files.digest(
        Path(benchmark_dir), env.project / user_files.BACKENDS, runtime.package_dir("kernelwatch")
    )
    stack = {key: value for key, value in env.runtime.env.items() if key != "PATH"}
    conditions = (env.installed_commit_hash, env.runtime.python, stack, machines.describe())
    key = hashlib.sha256(repr((code, quick, conditions, settings.conditions())).encode())
    path = env.project / ".asv/journals" / f"{key.hexdigest()[:16]}.jsonl"
    if path not in _journals:
        _journals[path] = Journal(path)
    journal = _journals[path]

    def run(benchmark: Any, spawner: Any, index: int, **options: Any) -> Any:
        params = next(itertools.islice(itertools.product(*benchmark["params"]), index, None))
        case = f"{points.case_name(benchmark['name'], params)} {options['extra_params']}"
        if not options["profile"] and (earlier := journal.take(case)):
            return runner.BenchmarkResult(*earlier)
        result = run_case(benchmark, spawner, index, **options)
        if not result.errcode:
            journal.add(case, result._replace(profile=None))
        return result

    return run


def finish() -> None:
    """The run has stored all of its points."""
    while _journals:
        _journals.popitem()[1].discard()
