"""Processes that prepare batches while the step runs, started for each epoch or kept."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from kernelwatch.analysis.tuning.records import NotTried
from kernelwatch.remedies.changes import Change
from kernelwatch.remedies.remedy import Offer, Randomness, Remedy, Slot
from kernelwatch.remedies.script import Script
from kernelwatch.remedies.sources.files import last_name
from kernelwatch.watcher.surveys.facts import Phase

_LEAST_SHARE = 0.08
_USUAL_WORKERS = 4


def offers(script: Script) -> Iterator[Offer]:
    loaders = script.facts.loaders
    if not loaders or any(loader.has_iterable_dataset for loader in loaders):
        return
    present = max(loader.workers for loader in loaders)
    are_kept = any(loader.has_persistent_workers for loader in loaders)
    if script.breakdown.share_of(Phase.DATA) < _LEAST_SHARE:
        return
    if present:  # they cost more than they save where batches are cheap, or epochs short
        values = {"num_workers": "0"}
        if are_kept:
            values["persistent_workers"] = "False"
        yield Remedy("workers-0", "no loader workers", Slot.LOADER, _changes(script, values))
    count = max(present, min(max(_USUAL_WORKERS, 2 * present), script.cores - 1))
    workers = "worker" if count == 1 else "workers"
    values = {"num_workers": str(count)}
    if count > present:
        label = f"{count} loader {workers}"
        yield Remedy(f"workers-{count}", label, Slot.LOADER, _changes(script, values))
    if not count or are_kept:
        return
    label = f"{count} persistent {workers}"
    if _may_change_its_data(script):
        yield NotTried(label, "they would miss what the script changes in its data set")
        return
    yield Remedy(
        "persistent-workers",
        label,
        Slot.LOADER,
        _changes(script, {**values, "persistent_workers": "True"}),
        randomness=Randomness.DIFFERS,  # they get no new seeds for a new epoch
        condition="the data set is not changed between epochs",
    )


def _changes(script: Script, values: dict[str, str]) -> list[Change]:
    changes = []
    for loader in script.facts.loaders:
        changes += script.with_keywords(loader.made, values)
    return changes


def _may_change_its_data(script: Script) -> bool:
    """Whether a loop calls a data set's method or sets its attribute, as `dataset.resample()`."""
    for file in filter(None, map(script.source, script.users_files)):
        loops = [node for node in ast.walk(file.tree) if isinstance(node, ast.For | ast.While)]
        for node in (inner for loop in loops for inner in ast.walk(loop)):
            match node:
                case ast.Expr(ast.Call(ast.Attribute(owner))) | ast.Attribute(
                    owner, _, ast.Store()
                ):
                    if last_name(owner).lower().endswith(("set", "data", "ds")):
                        return True
    return False
