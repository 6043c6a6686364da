"""PyG's message-passing layers on tunedops' kernels."""

from __future__ import annotations

from collections.abc import Iterator

from kernelwatch.remedies.remedy import Offer, Randomness, Remedy, Slot
from kernelwatch.remedies.script import Script


def offers(script: Script) -> Iterator[Offer]:
    models = [model for model in script.facts.models if model.has_plain_graph_layers]
    if not models:
        return
    draws_own_masks = script.is_on_gpu and any(model.drops_attention for model in models)
    yield Remedy(
        "accelerate",
        "tunedops.accelerate",
        Slot.LAYERS,
        [script.on_model(one, "tunedops.accelerate({model})", ("tunedops",)) for one in models],
        randomness=Randomness.SPREAD_OTHERWISE if draws_own_masks else Randomness.SAME,
    )
