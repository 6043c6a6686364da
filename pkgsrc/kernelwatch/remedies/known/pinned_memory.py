"""Batches in pinned memory, from which they reach a GPU sooner."""

from __future__ import annotations

from collections.abc import Iterator

from kernelwatch.remedies.changes import Change
from kernelwatch.remedies.remedy import Offer, Remedy, Slot
from kernelwatch.remedies.script import Script


def offers(script: Script) -> Iterator[Offer]:
    changes: list[Change] = []
    for loader in script.facts.loaders:
        if not loader.pins_memory:
            changes += script.with_keywords(loader.made, {"pin_memory": "True"})
    if changes and script.is_on_gpu:
        yield Remedy("pinned-memory", "pinned memory", Slot.PINNING, changes)
