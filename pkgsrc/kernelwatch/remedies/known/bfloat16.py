"""The forward pass and the loss under autocast to bfloat16."""

from __future__ import annotations

from collections.abc import Iterator

from kernelwatch.analysis.tuning.records import NotTried
from kernelwatch.remedies.changes import FileChange
from kernelwatch.remedies.remedy import Offer, Randomness, Remedy, Slot
from kernelwatch.remedies.script import Script
from kernelwatch.remedies.sources.edits import Wrapping
from kernelwatch.watcher.messages import Precision

_LABEL = "bfloat16 autocast"
_LEAST_SHARE = 0.15  # of a CPU's step, in dense products


def offers(script: Script) -> Iterator[Offer]:
    facts = script.facts
    if facts.uses_autocast or not facts.device.has_fast_bfloat16 or not script.has_torch("1.10"):
        return
    if script.is_on_gpu:
        could_help = not script.gpu_waits_for_host
    else:
        could_help = sum(call.share_in_products for call in script.calls) >= _LEAST_SHARE
    if not could_help:
        return
    if not script.step or not script.step.forward_pass:
        yield NotTried(_LABEL, "no block of your own code has the forward pass and `backward`")
        return
    header = f'with torch.autocast("{script.device}", dtype=torch.bfloat16):'
    yield Remedy(
        "bfloat16",
        _LABEL,
        Slot.PRECISION,
        [FileChange(script.step.file, Wrapping(script.step.forward_pass, header), ("torch",))],
        lowers_to=Precision.BFLOAT16,
        randomness=Randomness.SPREAD_OTHERWISE if script.has_dropout else Randomness.SAME,
    )
