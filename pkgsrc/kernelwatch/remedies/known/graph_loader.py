"""tunedops' loader in place of PyG's. It gathers batches from graphs that it has joined once."""

from __future__ import annotations

from collections.abc import Iterator

from kernelwatch.remedies.changes import Change, FileChange
from kernelwatch.remedies.remedy import Offer, Remedy, Slot
from kernelwatch.remedies.script import Script
from kernelwatch.remedies.sources import edits
from kernelwatch.watcher.surveys.facts import LoaderFacts, Phase

_LEAST_SHARE = 0.03


def offers(script: Script) -> Iterator[Offer]:
    changes = []
    for loader in script.facts.loaders:
        if loader.batches_graphs:
            changes += _changes(script, loader)
    if changes and script.breakdown.share_of(Phase.DATA, Phase.VALIDATION) >= _LEAST_SHARE:
        yield Remedy("tunedops-loader", "tunedops.DataLoader", Slot.LOADER, changes)


def _changes(script: Script, loader: LoaderFacts) -> list[Change]:
    line = loader.made.line
    file = script.source(line.path) if line else None
    call = file.only_call(line.number, "DataLoader") if file and line else None
    if not file or not call:
        return []
    found: list[edits.Edit] = [edits.replaced(call.func, "tunedops.DataLoader")]
    # Only by the user's own name for it, so that the script still runs on any other.
    device, names = script.facts.device, loader.device_variables
    variable = names.get(device.name) or names.get(device.type)
    if script.is_on_gpu and variable:
        found += edits.with_keywords(file, call, {"device": variable}) or []
    return [FileChange(file, edit, ("tunedops",)) for edit in found]
