"""`fused=True`, with which an optimizer updates all parameters in one kernel."""

from __future__ import annotations

from collections.abc import Iterator

from kernelwatch.remedies.changes import Change
from kernelwatch.remedies.remedy import Offer, Remedy, Slot
from kernelwatch.remedies.script import Script
from kernelwatch.watcher.surveys.facts import Phase

_LEAST_SHARE = 0.015  # which other remedies can make a large one


def offers(script: Script) -> Iterator[Offer]:
    if not script.is_on_gpu and not script.has_torch("2.4"):
        return
    changes: list[Change] = []
    for optimizer in script.facts.optimizers:
        if optimizer.can_be_fused:
            changes += script.with_keywords(optimizer.made, {"fused": "True"})
    if changes and script.breakdown.share_of(Phase.OPTIMIZER) >= _LEAST_SHARE:
        yield Remedy("fused-optimizer", "a fused optimizer", Slot.OPTIMIZER, changes)
