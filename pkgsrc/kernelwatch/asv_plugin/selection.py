"""What asv does before it measures: naming the machine, and discovering the benchmarks.

Discovery imports the benchmarks, and so needs a stack, which may take gigabytes to download. So all
that can be checked without one is checked first. Afterwards the selection is cut to the preset.
The entries of `commands.toml` join what is discovered, and by themselves need no discovery.
"""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from asv.benchmarks import Benchmarks
from asv.machine import Machine

from kernelwatch.asv_plugin import early_errors, followed_commands
from kernelwatch.asv_plugin.definitions import COMMAND_KEY, BenchmarkDefinition
from kernelwatch.asv_plugin.environment import StackEnvironment
from kernelwatch.engine.commands import readings
from kernelwatch.environments import runtime
from kernelwatch.errors import UserError
from kernelwatch.measure import hardware, settings
from kernelwatch.project import command_entries, releases
from kernelwatch.results import machines, selections, store
from kernelwatch.results.points import suite_of
from kernelwatch.system import commands, files

_Definition = dict[str, Any]  # of one benchmark, as asv has it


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
    project = Path(conf.repo).absolute()
    of_commands = followed_commands.definitions(project)
    with_stacks = [env for env in environments if isinstance(env, StackEnvironment)]
    for environment in with_stacks:
        environment.cases_were_chosen = bool(patterns)

    if wants_only_commands(conf, of_commands, patterns):
        benchmarks = _with_commands(conf, _known_definitions(conf), of_commands, patterns)
        for name in benchmarks.keys() - {entry["name"] for entry in of_commands}:
            del benchmarks[name]
    else:
        # A pattern that selects a command need not match anything else.
        to_match = [] if _selects_any(of_commands, patterns) else patterns
        folder_conf, points = _ready_to_discover(conf, repo, with_stacks, points, to_match)
        discovered = stock(folder_conf, repo, environments, points, **options)._all_benchmarks
        benchmarks = _with_commands(conf, discovered.values(), of_commands, patterns)

    _leave_out_commands_that_cannot_run(benchmarks, has_commits=bool(with_stacks))
    if benchmarks:
        _keep_preset(benchmarks, settings.preset(), were_chosen=bool(patterns))
    for entry in benchmarks.values():
        if "rounds" in entry:
            entry["rounds"] = 1  # the engine's rounds take their place
    return benchmarks


def _ready_to_discover(
    conf: Any, repo: Any, with_stacks: Sequence[StackEnvironment], points: Any, patterns: list[str]
) -> tuple[Any, Any]:
    """The configuration and the points to give asv."""
    if not with_stacks:
        _expose_working_tree(Path(conf.repo).absolute())
        return conf, points
    first = _first_point_once_all_are_checked(conf, repo, points, patterns)
    for environment in with_stacks:
        environment.install_project(conf, repo, first)
    # After an error in a benchmark asv would try other points, and so make their stacks.
    without_branches = copy.copy(conf)
    without_branches.branches = []
    return without_branches, [first]


def _selects_any(definitions: Sequence[_Definition], patterns: Sequence[str]) -> bool:
    return any(selections.matches(patterns, entry["name"]) for entry in definitions)


def wants_only_commands(
    conf: Any, of_commands: Sequence[_Definition], patterns: Sequence[str]
) -> bool:
    """Then nothing need be imported, and so no stack be made."""
    folder = Path(conf.benchmark_dir)
    if of_commands and early_errors.has_no_code(folder):
        return True
    if not patterns or not _selects_any(of_commands, patterns):
        return False
    return early_errors.selects_none(Path(conf.repo).absolute(), folder, patterns)


def _known_definitions(conf: Any) -> list[_Definition]:
    """Of the folder's benchmarks, from the last discovery. benchmarks.json must keep them."""
    if early_errors.has_no_code(Path(conf.benchmark_dir)):
        return []
    stored = store.definitions(Path(conf.repo) / conf.results_dir)
    return [entry for entry in stored.values() if COMMAND_KEY not in entry]


def _with_commands(
    conf: Any,
    of_folder: Iterable[_Definition],
    of_commands: Sequence[_Definition],
    patterns: list[str],
) -> Any:
    """asv's `Benchmarks`, of both."""
    definitions = list(of_folder)
    suites = {suite_of(entry["name"]) for entry in definitions}
    for entry in of_commands:
        if entry[COMMAND_KEY] in suites:
            raise UserError(
                f"{command_entries.FILE_NAME}: benchmarks in {conf.benchmark_dir} have the name"
                f" {entry[COMMAND_KEY]!r} too. Rename the command."
            )
    return Benchmarks(conf, [*definitions, *of_commands], regex=patterns)


def _leave_out_commands_that_cannot_run(benchmarks: Any, *, has_commits: bool) -> None:
    of_commands = [name for name, entry in benchmarks.items() if COMMAND_KEY in entry]
    if of_commands and not has_commits:
        commands.announce("commands are left out, since `-E existing` measures no commit")
    for name in of_commands:
        is_for_gpus = benchmarks[name]["metric"] == readings.HOST_PEAK.key
        if not has_commits or (is_for_gpus and not hardware.detect().gpu):
            del benchmarks[name]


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
