"""TF32, in which a GPU's matrix products round their inputs to 10 bits."""

from __future__ import annotations

from collections.abc import Iterator

from kernelwatch.remedies.remedy import Offer, Remedy, Slot
from kernelwatch.remedies.script import Script
from kernelwatch.watcher.messages import Precision


def offers(script: Script) -> Iterator[Offer]:
    if script.facts.device.could_use_tf32 and not script.facts.uses_autocast:
        change = script.before_training('torch.set_float32_matmul_precision("high")')
        yield Remedy("tf32", "TF32", Slot.PRECISION, [change], lowers_to=Precision.TF32)
