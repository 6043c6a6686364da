"""Before a run: which machine this is, whether its stacks can be made, and which cases to try."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from asv.machine import Machine
from asv.repo import get_repo

from kernelwatch.asv_plugin.environment import StackEnvironment
from kernelwatch.environments import runtime
from kernelwatch.errors import UserError
from kernelwatch.measure import settings
from kernelwatch.results import machines
from kernelwatch.system import files


def plan_run(stock: Callable[..., Any], conf: Any, range_spec: Any = None, **options: Any) -> Any:
    if range_spec == "TAGS":  # asv would store the results under the tags' names
        range_spec = list(get_repo(conf).get_tags().values())[::-1]
    if "rounds" in (attributes := options.get("attribute") or {}):
        # Each round is to be one more set of pairs, all in one pass over the points.
        options["attribute"] = {**attributes, "rounds": 1, "pair_rounds": int(attributes["rounds"])}
    return stock(conf, range_spec=range_spec, **options)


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
    for environment in environments:
        if isinstance(environment, StackEnvironment):
            points = [repo.get_hash_from_name(point) for point in points]
            for point in points:
                runtime.check_prerequisites(repo.project, point)
            environment.cases_were_chosen = bool(options.get("regex"))
            # Here a failure ends the run; in asv's loop it would go on to make other stacks.
            environment.select(points[0])
    benchmarks = stock(conf, repo, environments, points, **options)
    if benchmarks:
        _keep_preset(benchmarks, settings.preset(), chosen=bool(options.get("regex")))
    for benchmark in benchmarks.values():
        if "rounds" in benchmark:
            benchmark["rounds"] = 1  # pairs of processes take their place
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
