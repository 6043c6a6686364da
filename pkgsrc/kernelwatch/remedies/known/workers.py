"""Processes that prepare batches while the step runs, started for each epoch or kept."""

from __future__ import annotations

from collections.abc import Iterator

from kernelwatch.remedies.changes import Change
from kernelwatch.remedies.remedy import Offer, Randomness, Remedy, Slot
from kernelwatch.remedies.script import Script
from kernelwatch.watcher.surveys.facts import Phase

_LEAST_SHARE = 0.08
_USUAL_WORKERS = 4


def offers(script: Script) -> Iterator[Offer]:
    loaders = script.facts.loaders
    if not loaders or script.breakdown.share_of(Phase.DATA) < _LEAST_SHARE:
        return
    present = max(loader.workers for loader in loaders)
    more = min(max(_USUAL_WORKERS, 2 * present), script.cores - 1)
    # Workers have seeds of their own, and those that are kept get no new ones for a new epoch.
    draws = script.facts.draws_random_numbers
    for count in _counts_to_try(present, more):
        label = f"{count} loader workers" if count != 1 else "1 loader worker"
        values = {"num_workers": str(count)}
        if count == 0 and any(loader.has_persistent_workers for loader in loaders):
            values["persistent_workers"] = "False"
        yield Remedy(f"workers-{count}", label, Slot.LOADER, _changes(script, values))
    kept = max(present, more)
    if kept and not all(loader.has_persistent_workers for loader in loaders):
        yield Remedy(
            "persistent-workers",
            f"{kept} persistent workers" if kept != 1 else "1 persistent worker",
            Slot.LOADER,
            _changes(script, {"num_workers": str(kept), "persistent_workers": "True"}),
            randomness=Randomness.DIFFERS_LATER if draws else Randomness.SAME,
        )


def _counts_to_try(present: int, more: int) -> list[int]:
    """Workers cost more than they save where batches are cheap, or epochs short."""
    counts = [0] if present else []
    if more > present:
        counts.append(more)
    return counts


def _changes(script: Script, values: dict[str, str]) -> list[Change]:
    changes = []
    for loader in script.facts.loaders:
        changes += script.with_keywords(loader.made, values)
    return changes
