"""Every change that kernelwatch makes to asv and its runner, and every internal that it reads.

asv has plugin classes for repositories and environments, and no fitting hook for the rest. That is
why both packages are pinned exactly. tests/asv_plugin/test_patches.py checks these lists.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kernelwatch.asv_plugin import (
    asv_results,
    comparing,
    environment,
    graphs,
    publisher,
    running,
    selection,
    storage,
)
from kernelwatch.asv_plugin.hooks import wrap


@dataclass(frozen=True)
class Patch:
    target: str  # as `pkgutil.resolve_name` reads it
    wrapper: Callable[..., Any]  # is given the original, and then its arguments
    reason: str


@dataclass(frozen=True)
class Internal:
    owner: str  # a module or a class
    name: str  # of an attribute of it, or of its instances
    reason: str


_MEASURING = ("continuous:Continuous", "find:Find", "asv_profiling:Profile", "run:Run")

# Of two patches of one target, the later runs first.
PATCHES = [
    Patch(
        "asv.environment:get_environment_class_by_name",
        environment.class_by_name,
        "`-E virtualenv` means the stacks, since asv's own would have no torch",
    ),
    Patch(
        "asv.commands.compare:Compare.run",
        comparing.compare,
        "give the judge's verdicts, on the machine with the best evidence",
    ),
    Patch(
        "asv.commands.run:Run.run",
        running.run,
        "measure the points together once asv has chosen them, and end with a summary",
    ),
    Patch(
        "asv.machine:Machine.load",
        selection.load_machine,
        "name a machine by its hardware, with no prompt",
    ),
    Patch(
        "asv.machine:Machine.save", selection.save_machine, "refuse a name that other hardware has"
    ),
    Patch(
        "asv.benchmarks:Benchmarks.discover",
        selection.discover,
        "find mistakes before a stack is made, add the commands, and apply the preset",
    ),
    Patch(
        "asv.benchmarks:Benchmarks.save",
        selection.save_definitions,
        "write benchmarks.json atomically",
    ),
    Patch("asv.commands.run:run_benchmarks", running.take_down, "take down what is to be measured"),
    Patch("asv.commands.find:run_benchmarks", running.measure_now, "measure with the engine"),
    Patch(
        "asv.results:Results.load_data",
        asv_results.note_results_folder,
        "learn whether a run is to be saved, and where",
    ),
    Patch(
        "asv.commands.publish:Publish.run",
        publisher.publish,
        "add our pages; an OutputPublisher runs before asv has written its index",
    ),
    Patch(
        "asv.graph:GraphSet.detect_steps",
        publisher.detect_steps,
        "the explorer is to show the judge's steps",
    ),
    Patch(
        "asv.graph:Graph.get_steps",
        graphs.steps_as_given,
        "asv goes through all of a graph's cases for each one of them",
    ),
    Patch(
        "asv.plugins.regressions:Regressions._process_regression",
        publisher.list_regressions,
        "the explorer is to list the judge's regressions",
    ),
    *(
        Patch(
            f"{module}:iter_results",
            publisher.results_read_once,
            "publishing would read every file three times",
        )
        for module in ("asv.commands.publish", "asv.plugins.regressions")
    ),
    Patch("asv.results:Results.save", storage.save, "store a removal, and write no file"),
    Patch("asv.results:Results.rm", storage.remove, "`asv rm` must outlast the next export"),
    Patch("asv.commands.find:Find.run", comparing.find, "end with the judge's verdict"),
    *(
        Patch(
            f"asv.commands.{command}.run",
            storage.around_measuring,
            "one measurement on a machine at a time, of any release, and saved on a signal",
        )
        for command in _MEASURING
    ),
    Patch(
        "asv.commands.compare:Compare.print_table",
        comparing.print_table,
        "give `continuous` the judge's verdicts",
    ),
]

INTERNALS = [
    Internal("asv.graph:Graph", "scalar_series", "whether it has one list of steps or several"),
    Internal("asv.graph:Graph", "_steps", "where the judge's steps go"),
    Internal("asv.benchmarks:Benchmarks", "_all_benchmarks", "what benchmarks.json holds"),
    Internal("asv.benchmarks:Benchmarks", "_conf", "where benchmarks.json goes"),
    Internal("asv.results:Results", "_python", "stored with a run"),
    Internal("asv.results:Results", "_requirements", "stored with a run"),
    Internal(
        "asv.environment:Environment", "_requirements", "read by asv before a subclass is set up"
    ),
    Internal("asv.environment:Environment", "_global_env_vars", "passed on to each process"),
    Internal("asv.environment:ExistingEnvironment", "_executable", "what `-E existing` measures"),
    Internal("asv_runner.discovery", "list_benchmarks", "names the cases before there is a stack"),
    # Inside a stack, by measure/serving/asv_benchmarks.py.
    Internal("asv_runner._aux", "update_sys_path", "makes the benchmarks importable"),
    Internal("asv_runner.benchmarks._base:Benchmark", "_setups", "whether each call needs one"),
    Internal("asv_runner.benchmarks._base:Benchmark", "_build_params", "a call's arguments"),
    Internal("asv_runner.benchmarks._base:Benchmark", "_current_params", "those of the case"),
    Internal("asv_runner.benchmarks._base:Benchmark", "_skip_tuples", "from `skip_for_params`"),
    Internal("asv_runner.benchmarks.time:TimeBenchmark", "_get_timer", "times the calls of a turn"),
]


def apply() -> None:
    for patch in PATCHES:
        owner, name = owner_and_name(patch.target)
        wrap(owner, name, patch.wrapper)


def owner_and_name(target: str) -> tuple[Any, str]:
    """The module or class that holds a target, and the target's name in it."""
    module, _, path = target.partition(":")
    holder, _, name = path.rpartition(".")
    return pkgutil.resolve_name(f"{module}:{holder}"), name
