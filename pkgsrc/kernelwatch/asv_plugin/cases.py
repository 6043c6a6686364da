"""Turns asv's selection of benchmarks into the engine's cases.

To asv, each metric of a suite is a benchmark of its own, with its own process and setup. The engine
measures all of a suite's metrics at one point of its grid in one process, and calls that a case. A
plain asv benchmark has one metric, and so is one case for each point of its grid.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelwatch import suites
from kernelwatch.asv_plugin.definitions import BenchmarkDefinition
from kernelwatch.engine.cases import Case, CaseKind, StackFunction
from kernelwatch.errors import UserError
from kernelwatch.measure import libraries
from kernelwatch.project import user_files
from kernelwatch.project.releases import Release
from kernelwatch.results import points
from kernelwatch.results.runs import Params

_IN_THE_STACK = "kernelwatch.measure.serving.asv_benchmarks"
_NO_CALL = StackFunction.with_arguments("")
_DEFAULT_TIMEOUT = 60.0  # asv's


@dataclass(frozen=True)
class _CaseSettings:
    """What holds for all the cases of one command."""

    folder: Path  # of the benchmarks
    attributes: Mapping[str, Any]
    timeout: float  # of a plain benchmark that has none of its own
    spawns: bool
    users_import_pyg_helpers: bool  # such as torch-sparse; otherwise those are hidden from PyG


def selected_cases(
    benchmarks: Any, attributes: Mapping[str, Any] | None = None, launch_method: str | None = None
) -> list[Case]:
    """`benchmarks` is asv's `Benchmarks`, and `attributes` are those of `asv run -a`."""
    settings = _case_settings(benchmarks, attributes or {}, launch_method)
    cases: dict[str, Case] = {}
    for name, entry in sorted(benchmarks.items()):
        definition = BenchmarkDefinition.from_asv(entry)
        grid = definition.grid
        indices = benchmarks.benchmark_selection.get(name)
        if indices is None or not definition.params:
            indices = range(len(grid))
        for index in indices:
            point = _GridPoint(definition, index, grid[index])
            case = cases.get(point.case_name) or _case_without_targets(point, settings)
            cases[case.name] = dataclasses.replace(case, targets=(*case.targets, definition.target))
    return list(cases.values())


def cases_for_release(cases: list[Case], release: Release | None) -> list[Case]:
    """At a release, only the cases that may use its library. At a commit, all."""
    if not release:
        return cases
    kept = [case for case in cases if case.may_use(release.module)]
    if not kept:
        raise UserError(f"None of the selected cases uses {libraries.label(release.module)}.")
    return kept


def _case_settings(
    benchmarks: Any, attributes: Mapping[str, Any], launch_method: str | None
) -> _CaseSettings:
    conf = benchmarks._conf
    folder = Path(benchmarks.benchmark_dir).absolute()
    timeout = attributes.get("timeout") or conf.default_benchmark_timeout or _DEFAULT_TIMEOUT
    users_sources = user_files.sources(Path(conf.repo), folder)
    return _CaseSettings(
        folder=folder,
        attributes=dict(attributes),
        timeout=float(timeout),
        spawns=launch_method == "spawn",
        users_import_pyg_helpers=user_files.import_pyg_helpers(users_sources),
    )


@dataclass(frozen=True)
class _GridPoint:
    """One benchmark at one combination of its parameters."""

    definition: BenchmarkDefinition
    index: int
    params: Params

    @property
    def case_name(self) -> str:
        """The same for all the metrics of a suite."""
        owner = self.definition.name if self.definition.is_plain else self.definition.suite
        return points.case_name(owner, self.params)

    @property
    def name_for_asv_runner(self) -> str:
        if not self.definition.params:
            return self.definition.name
        return f"{self.definition.name}-{self.index}"

    @property
    def values(self) -> dict[str, str]:
        """By the parameter's name, without the quotes of a repr."""
        return dict(zip(self.definition.param_names, points.plain(self.params), strict=False))

    @property
    def modules(self) -> list[str]:
        """Those that the suite names for these values."""
        named = []
        for value in self.values.values():
            named += self.definition.libraries.get(value, "").split()
        return named

    @property
    def calls_tunedops(self) -> bool:
        """As the record of its backend, or its built-in suite, declares."""
        suite = suites.built_in_suite(self.definition.suite)
        if not suite or self.definition.kind is not CaseKind.BUILT_IN:
            return False
        return suite.library_for(points.plain(self.params)) == "tunedops"

    @property
    def uses_torch(self) -> bool:
        suite = suites.built_in_suite(self.definition.suite)
        if not suite or self.definition.kind is not CaseKind.BUILT_IN:
            return True
        return libraries.library_by_module(suite.library).uses_torch

    def equivalents(self, value: str) -> Sequence[str]:
        """The values that are this one's rivals, with itself; empty if it has none."""
        return next((group for group in self.definition.equivalents if value in group), ())


def _case_without_targets(point: _GridPoint, settings: _CaseSettings) -> Case:
    definition, folder = point.definition, str(settings.folder)
    if definition.kind is CaseKind.COMMAND:
        return Case(
            point.case_name, (), (), _NO_CALL, _NO_CALL, definition.kind, uses=(libraries.ANY,)
        )
    uses = list(libraries.with_needs(point.modules))
    if definition.kind.is_users_code:
        uses.append(libraries.ANY)
    preloaded = _preloaded_modules(point, uses, settings)
    device = None if definition.is_plain else point.values.get("device")
    needs_cuda = device == "cuda"
    may_share_a_process = needs_cuda and libraries.ANY not in uses and not definition.forks
    return Case(
        name=point.case_name,
        params=point.params,
        targets=(),
        make=StackFunction.with_arguments(
            f"{_IN_THE_STACK}:make_case", folder, point.name_for_asv_runner, settings.attributes
        ),
        load=StackFunction.with_arguments(
            f"{_IN_THE_STACK}:load", folder, _module_to_load(definition)
        ),
        kind=definition.kind,
        preloaded=preloaded,
        uses=tuple(uses),
        needs_cuda=needs_cuda,
        names_cpu=device == "cpu",
        compiles=definition.compiles,
        rivalry=_rivalry(point),
        session=_session(point, preloaded) if may_share_a_process else (),
        screen=_screen(point, preloaded) if _can_be_screened(point, uses, settings) else (),
        uses_torch=point.uses_torch,
        imports_itself=settings.spawns,
        time_limit=_time_limit(definition, settings),
    )


def _module_to_load(definition: BenchmarkDefinition) -> str | None:
    """None for all of them, since users' benchmarks may lean on each other's imports."""
    if definition.kind is not CaseKind.BUILT_IN:
        return None
    return definition.suite.rpartition(".")[0]


def _preloaded_modules(
    point: _GridPoint, uses: Sequence[str], settings: _CaseSettings
) -> tuple[str, ...]:
    """Each different answer costs a worker, so only modules that are slow to import are named."""
    modules = []
    for module in point.modules:
        if module == "scipy":
            modules.append("scipy.sparse")
        elif module not in (libraries.ANY, "numpy"):  # every worker has NumPy
            modules.append(module)
    if point.calls_tunedops and not modules:
        modules.append("tunedops")  # beside a library, it would take a second worker for that too
    if libraries.ANY in uses and settings.users_import_pyg_helpers:
        modules.append(libraries.ANY)
    if point.definition.has_optimizer and "torch_geometric" not in modules:
        modules.append(libraries.OPTIMIZER_IMPORT)  # which PyG imports itself
    return tuple(modules)


def _rivalry(point: _GridPoint) -> tuple[str, ...]:
    """What a case has in common with its rivals."""
    definition = point.definition
    if definition.is_plain:
        return ()
    common = [definition.family or definition.suite]
    for name, value in point.values.items():
        if name not in definition.rivals:
            group = point.equivalents(value)
            common.append(group[0] if group else value)
    return tuple(common)


def _session(point: _GridPoint, preloaded: Sequence[str]) -> tuple[str, ...]:
    return (point.definition.suite, *preloaded, *_place_among_rivals(point))


def _can_be_screened(point: _GridPoint, uses: Sequence[str], settings: _CaseSettings) -> bool:
    """Users' code may leave anything behind in its process."""
    definition = point.definition
    forks_on_a_gpu = definition.forks and point.values.get("device") == "cuda"
    is_ours = definition.kind is CaseKind.BUILT_IN and libraries.ANY not in uses
    needs_its_own_process = forks_on_a_gpu or definition.compiles or settings.spawns
    return definition.screened and is_ours and not needs_its_own_process


def _screen(point: _GridPoint, preloaded: Sequence[str]) -> tuple[str, ...]:
    """The first of any rivals shares its process with the cases that have none."""
    device = point.values.get("device", "")
    places = [place for place in _place_among_rivals(point) if place != "0"]
    return ("screen", point.definition.suite, device, *preloaded, *places)


def _place_among_rivals(point: _GridPoint) -> list[str]:
    """Rivals are in a ring together, so no process can serve two: this is what parts them."""
    key = []
    for name, value in point.values.items():
        if name in point.definition.rivals:
            key.append(value)
        if group := point.equivalents(value):
            key.append(str(group.index(value)))
    return key


def _time_limit(definition: BenchmarkDefinition, settings: _CaseSettings) -> float | None:
    """A plain benchmark has asv's limit, and a suite the engine's usual one."""
    if not definition.is_plain:
        return None
    return (definition.timeout or settings.timeout) + definition.setup_cache_timeout
