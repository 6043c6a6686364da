"""`cached=True`, so that a layer normalises its graph once, and not in every call."""

from __future__ import annotations

from collections.abc import Iterator

from kernelwatch.remedies.changes import Change
from kernelwatch.remedies.remedy import Offer, Remedy, Slot
from kernelwatch.remedies.script import Script


def offers(script: Script) -> Iterator[Offer]:
    layers = script.facts.cacheable_layers
    if not layers or script.facts.loaders or not all(layer.has_one_graph for layer in layers):
        return
    changes: list[Change] = []
    for layer in layers:
        changes += script.with_keywords(layer.made, {"cached": "True"})
    yield Remedy(
        "cached",
        "cached=True",
        Slot.CACHING,
        changes,
        condition="the model never gets another graph, not even in a final test",
    )
