"""What asv does before it measures: naming the machine, and discovering the benchmarks.

Discovery imports the benchmarks, and so needs a stack, which may take gigabytes to download. So all
that can be checked without one is checked first. Afterwards the selection is cut to the preset.
"""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from asv.machine import Machine

from kernelwatch.asv_plugin import early_errors
from kernelwatch.asv_plugin.definitions import BenchmarkDefinition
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
    definitions = json.loads(json.dumps(benchmarks._all_benchmarks))  # as plain lists and dicts
    path = Path(benchmarks.get_benchmark_file_path(benchmarks._conf.results_dir))
    files.write_json(path, {**definitions, "version": benchmarks.api_version})


def discover(
    stock: Callable[..., Any], conf: Any, repo: Any, environments: Any, points: Any, **options: Any
) -> Any:
    settings.validate()
    early_errors.check_syntax(Path(conf.benchmark_dir))
    patterns = early_errors.as_list(options.get("regex"))
    with_stacks = [env for env in environments if isinstance(env, StackEnvironment)]
    if with_stacks:
        first = _first_point_once_all_are_checked(conf, repo, points, patterns)
        for environment in with_stacks:
            environment.cases_were_chosen = bool(patterns)
            environment.install_project(conf, repo, first)
        # After an error in a benchmark asv would try other points, and so make their stacks.
        points = [first]
        conf = copy.copy(conf)
        conf.branches = []
    else:
        _expose_working_tree(Path(conf.repo).absolute())

    benchmarks = stock(conf, repo, environments, points, **options)
    if benchmarks:
        _keep_preset(benchmarks, settings.preset(), were_chosen=bool(patterns))
    for entry in benchmarks.values():
        if "rounds" in entry:
            entry["rounds"] = 1  # the engine's rounds take their place
    return benchmarks


def _first_point_once_all_are_checked(
    conf: Any, repo: Any, names: Sequence[str], patterns: list[str]
) -> str:
    points: list[str] = []
    for name in names or ["HEAD"]:  # `asv check` names none
        points.append(name if runtime.is_interpreter(name) else repo.get_hash_from_name(name))
    for point in points:
        runtime.check_prerequisites(repo.project, point)
    selects_cases = patterns not in ([], ["just-discover"])
    if selects_cases and runtime.stack_to_make(repo.project, points[0]):
        early_errors.check_selection(repo.project, Path(conf.benchmark_dir), patterns)
    return points[0]


def _expose_working_tree(project: Path) -> None:
    """`-E existing` runs the working tree's code, in processes that inherit our variables."""
    if (project / releases.FILE_NAME).exists():
        os.environ.update(runtime.for_working_tree(project))


def _keep_preset(benchmarks: Any, preset: str, *, were_chosen: bool) -> None:
    initials = {name[0] for name in _included_presets(preset, were_chosen=were_chosen)}
    for name, entry in list(benchmarks.items()):
        definition = BenchmarkDefinition.from_asv(entry)
        if not definition.presets or not definition.params:
            continue
        indices = benchmarks.benchmark_selection[name]
        indices[:] = [index for index in indices if definition.presets[index] in initials]
        if not indices:
            del benchmarks[name]
    if not benchmarks:
        raise UserError(
            f"None of the selected cases is in the {preset} preset."
            " Set KERNELWATCH_PRESET=full to select among all of them."
        )


def _included_presets(preset: str, *, were_chosen: bool) -> list[str]:
    included = list(settings.PRESETS[: settings.PRESETS.index(preset) + 1])
    if preset == "full" or (preset == "default" and were_chosen):
        included.append(settings.ON_REQUEST)
    return included
