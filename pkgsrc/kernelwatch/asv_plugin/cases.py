"""asv's selection of benchmarks, as the engine's cases."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernelwatch.engine.cases import Case, StackFunction, Target
from kernelwatch.errors import UserError
from kernelwatch.measure import libraries
from kernelwatch.measure.serving import request
from kernelwatch.project import user_files
from kernelwatch.project.releases import Release
from kernelwatch.results import points

_IN_THE_STACK = "kernelwatch.measure.serving.asv_benchmarks"
_NOT_PRELOADED = (libraries.ANY, "numpy")  # which every worker has
_DEFAULT_TIMEOUT = 60.0  # asv's


def cases_of(
    benchmarks: Any, attributes: Mapping[str, Any] | None = None, launch_method: str | None = None
) -> list[Case]:
    """Regrouped into what one process measures. `attributes` are those of `asv run -a`."""
    conf, folder = benchmarks._conf, Path(benchmarks.benchmark_dir).absolute()
    users_name_helpers = user_files.import_pyg_helpers(user_files.sources(Path(conf.repo), folder))
    attributes = dict(attributes or {})
    limit = attributes.get("timeout") or conf.default_benchmark_timeout or _DEFAULT_TIMEOUT
    found: dict[str, Case] = {}
    for name, entry in sorted(benchmarks.items()):
        grid = list(itertools.product(*entry["params"]))
        target = Target(name, entry["version"], entry["unit"], entry.get("metric", request.PLAIN))
        chosen = benchmarks.benchmark_selection.get(name)
        for index in range(len(grid)) if chosen is None or not entry["params"] else chosen:
            key = points.case_name(
                points.suite_of(name) if "metric" in entry else name, grid[index]
            )
            if key not in found:
                identity = f"{name}-{index}" if entry["params"] else name
                make = StackFunction.with_arguments(
                    f"{_IN_THE_STACK}:case_of", str(folder), identity, attributes
                )
                load = StackFunction.with_arguments(
                    f"{_IN_THE_STACK}:load", str(folder), _module(entry)
                )
                case = Case(
                    key, grid[index], (), make, load, imports_itself=launch_method == "spawn"
                )
                found[key] = _described(case, entry, users_name_helpers, float(limit))
            found[key] = dataclasses.replace(found[key], targets=(*found[key].targets, target))
    return list(found.values())


def _module(entry: Mapping[str, Any]) -> str | None:
    """Users' benchmarks may lean on each other's imports, so those are loaded together."""
    return str(entry["name"]).rsplit(".", 2)[0] if entry.get("built_in") else None


def _described(case: Case, entry: Mapping[str, Any], sees_helpers: bool, limit: float) -> Case:
    is_suite, is_built_in = "metric" in entry, bool(entry.get("built_in"))
    named = dict(zip(entry["param_names"], points.plain(case.params), strict=False))
    by_value = entry.get("libraries", {}) if is_suite else {}
    modules = " ".join(by_value.get(value, "") for value in named.values()).split()
    uses = [*libraries.with_needs(modules), *[libraries.ANY] * (not is_built_in)]
    slow = [module for module in modules if module not in _NOT_PRELOADED]
    slow = ["scipy.sparse" if module == "scipy" else module for module in slow]
    if not slow and is_built_in and any(value.startswith("tunedops") for value in named.values()):
        slow.append("tunedops")  # beside a library, it would take a second worker for that too
    if libraries.ANY in uses and sees_helpers:
        slow.append(libraries.ANY)
    if entry.get("has_optimizer") and "torch_geometric" not in slow:
        slow.append(libraries.OF_OPTIMIZERS)  # which PyG imports itself
    suite, rivals = points.suite_of(entry["name"]), entry.get("rivals", ()) if is_suite else ()
    groups = {value: group for group in entry.get("equivalents", ()) for value in group}
    shared = (groups.get(value, [value])[0] for key, value in named.items() if key not in rivals)
    # Rivals are in a ring together, so no process can serve two of them.
    own = [value for key, value in named.items() if key in rivals]
    own += [str(groups[value].index(value)) for value in named.values() if value in groups]
    on_cuda = is_suite and named.get("device") == "cuda"
    serves_many = on_cuda and libraries.ANY not in uses and not entry.get("forks")
    timeout = (entry.get("timeout") or limit) + (entry.get("setup_cache_timeout") or 0)
    return dataclasses.replace(
        case,
        libraries=tuple(slow),
        uses=tuple(uses),
        needs_cuda=on_cuda,
        compiles=bool(entry.get("compiles")),
        is_built_in=is_built_in,
        is_users_code=not is_built_in,
        rivalry=(entry.get("family") or suite, *shared) if is_suite else (),
        session=(suite, *slow, *own) if serves_many else (),
        timeout=None if is_suite else timeout,
    )


def using(cases: list[Case], release: Release | None) -> list[Case]:
    """At a library's release, only the cases that may use it."""
    if not release or not release.overlay:
        return cases
    if kept := [case for case in cases if case.may_use(release.module)]:
        return kept
    raise UserError(f"None of the selected cases uses {release.overlay.library.label}.")
