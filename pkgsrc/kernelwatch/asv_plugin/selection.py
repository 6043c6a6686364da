"""Before a run: which machine this is, whether its stacks can be made, and which cases to try."""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from asv.machine import Machine

from kernelwatch.asv_plugin import early_errors
from kernelwatch.asv_plugin.environment import StackEnvironment
from kernelwatch.environments import runtime
from kernelwatch.errors import UserError
from kernelwatch.measure import settings
from kernelwatch.project import releases
from kernelwatch.results import machines
from kernelwatch.system import files


def load_machine(stock: Callable[..., Any], machine_name: str | None = None, **_: Any) -> Any:
    """No prompt and no file in the home folder, which a cluster's nodes would share."""
    machine = Machine()
    vars(machine).update(machines.describe(machine_name))
    return machine


def save_machine(stock: Callable[..., Any], machine: Any, results_dir: str) -> None:
    machines.register(vars(machine), Path(results_dir))


def save_definitions(stock: Callable[..., Any], benchmarks: Any) -> None:
    definitions = json.loads(json.dumps(benchmarks._all_benchmarks))
    path = Path(benchmarks.get_benchmark_file_path(benchmarks._conf.results_dir))
    files.write_json(path, {**definitions, "version": benchmarks.api_version})


def discover(
    stock: Callable[..., Any], conf: Any, repo: Any, environments: Any, points: Any, **options: Any
) -> Any:
    settings.validate()
    patterns = options.get("regex") or []
    patterns = [patterns] if isinstance(patterns, str) else patterns
    stacks = [env for env in environments if isinstance(env, StackEnvironment)]
    project = repo.project if stacks else Path(conf.repo).absolute()
    early_errors.check_syntax(Path(conf.benchmark_dir))
    if stacks:
        points = [p if runtime.is_interpreter(p) else repo.get_hash_from_name(p) for p in points]
        points = points or [repo.get_hash_from_name("HEAD")]  # `asv check` names none
        for point in points:
            runtime.check_prerequisites(project, point)
        if patterns not in ([], ["just-discover"]) and runtime.stack_to_make(project, points[0]):
            early_errors.check_selection(project, Path(conf.benchmark_dir), patterns)
        for environment in stacks:
            environment.cases_were_chosen = bool(patterns)
            environment.install_project(conf, repo, points[0])
        # After an error in a benchmark asv would try other points, and so make their stacks.
        conf, points = copy.copy(conf), points[:1]
        conf.branches = []
    elif (project / releases.FILE_NAME).exists():
        os.environ.update(runtime.for_working_tree(project))
    benchmarks = stock(conf, repo, environments, points, **options)
    if benchmarks:
        _keep_preset(benchmarks, settings.preset(), chosen=bool(patterns))
    for benchmark in benchmarks.values():
        if "rounds" in benchmark:
            benchmark["rounds"] = 1  # the engine's rounds take their place
    return benchmarks


def _keep_preset(benchmarks: Any, preset: str, *, chosen: bool) -> None:
    initials = [name[0] for name in settings.PRESETS[: settings.PRESETS.index(preset) + 1]]
    if preset == "full" or (chosen and preset == "default"):
        initials.append(settings.ON_REQUEST[0])
    for name, benchmark in list(benchmarks.items()):
        if (presets := benchmark.get("presets")) and benchmark["params"]:
            indices = benchmarks.benchmark_selection[name]
            indices[:] = [index for index in indices if presets[index] in initials]
            if not indices:
                del benchmarks[name]
    if not benchmarks:
        raise UserError(
            f"None of the selected cases is in the {preset} preset."
            " Set KERNELWATCH_PRESET=full to select among all of them."
        )
