"""The paths that modules had in earlier releases, which users' code and configuration may name."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# Within `kernelwatch`: each old path, and the modules that now hold its contents.
MOVED: dict[str, tuple[str, ...]] = {
    "cli.terminal": ("reporting.terminal", "cli.arguments"),
    "measure.paper": ("measure.theoretical_peaks",),
    "measure.turns": ("measure.interleaved",),
    "site.check_reports": ("reporting.check_reports",),
    "site.text": ("reporting.text",),
    "timeline": (),
    "timeline.asv_plugin": ("asv_plugin",),
    "timeline.asv_plugin.environment": ("asv_plugin.environment",),
    "timeline.asv_plugin.explorer": ("asv_plugin.explorer",),
    "timeline.asv_plugin.hooks": ("asv_plugin.hooks",),
    "timeline.asv_plugin.publisher": ("asv_plugin.publisher",),
    "timeline.asv_plugin.recording": ("asv_plugin.recording",),
    "timeline.asv_plugin.reporting": ("asv_plugin.reporting",),
    "timeline.asv_plugin.repository": ("asv_plugin.repository",),
    "timeline.asv_plugin.resuming": ("asv_plugin.resuming",),
    "timeline.asv_plugin.sampler": ("asv_plugin.sampler", "asv_plugin.history"),
    "timeline.asv_plugin.selection": ("asv_plugin.selection",),
    "timeline.asv_plugin.storage": ("asv_plugin.storage",),
    "timeline.build_wheel": ("environments.build_wheel",),
    "timeline.bundles": ("results.bundles",),
    "timeline.changes": ("results.provenance_diff",),
    "timeline.commands": ("system.commands",),
    "timeline.conductor": ("asv_plugin.interleaving",),
    "timeline.costs": ("project.costs",),
    "timeline.exclusive": ("system.machine_lock",),
    "timeline.explorer_scripts": ("site.explorer_scripts",),
    "timeline.extensions": ("environments.extensions",),
    "timeline.files": ("system.files",),
    "timeline.interpreter": ("environments.interpreter",),
    "timeline.journal": ("results.journal",),
    "timeline.machines": ("results.machines",),
    "timeline.manifest": ("project.manifest",),
    "timeline.merging": ("results.merging",),
    "timeline.newest": ("environments.new_rows",),
    "timeline.own_files": ("project.user_files",),
    "timeline.packing": ("jobs.packing",),
    "timeline.points": ("results.points",),
    "timeline.pythons": ("environments.installer",),
    "timeline.releases": ("project.releases",),
    "timeline.runtime": ("environments.runtime",),
    "timeline.salvage": ("results.quarantine",),
    "timeline.sampling": ("analysis.sampling",),
    "timeline.spreading": ("jobs.slurm",),
    "timeline.stacks": ("environments.stacks",),
    "timeline.starting": ("project.new_history",),
    "timeline.subjects": ("project.vcs", "environments.source_builds"),
    "timeline.unpack": ("cli.pack_main",),
    "verdict": (),
    "verdict.accepted": ("results.accepted",),
    "verdict.advice": ("jobs.advice", "results.quantities"),
    "verdict.bisection": ("jobs.bisection",),
    "verdict.checking": ("jobs.checking",),
    "verdict.conditions": ("jobs.conditions",),
    "verdict.derived": ("analysis.derived",),
    "verdict.evidence": ("analysis.evidence",),
    "verdict.paired": ("analysis.paired",),
    "verdict.quantities": ("results.quantities",),
    "verdict.records": ("results.check_records",),
    "verdict.regressions": ("analysis.regressions",),
    "verdict.series": ("analysis.series", "results.axes"),
    "verdict.standings": ("analysis.best_values",),
    "verdict.steps": ("analysis.steps",),
    "verdict.upgrades": ("analysis.upgrades",),
}


class MovedModules:
    """A finder and loader for `sys.meta_path`. It must come first: the folder of a moved package
    would otherwise yield a second copy of each module in it.
    """

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, inner = name.partition(".")
        if package != "kernelwatch" or inner not in MOVED:
            return None
        return ModuleSpec(name, self, is_package=not MOVED[inner])  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        paths = MOVED[module.__name__.partition(".")[2]]
        homes = [importlib.import_module(f"kernelwatch.{path}") for path in paths]
        if len(homes) == 1:
            sys.modules[module.__name__] = homes[0]
            return
        for home in homes:
            vars(module).update({k: v for k, v in vars(home).items() if not k.startswith("__")})
