"""The whole step as one CUDA graph, by `tunedops.capture`."""

from __future__ import annotations

from collections.abc import Iterator

from kernelwatch.analysis.tuning.records import NotTried
from kernelwatch.remedies.changes import FileChange
from kernelwatch.remedies.remedy import Offer, Randomness, Remedy, Slot
from kernelwatch.remedies.script import Script
from kernelwatch.remedies.sources.edits import Extraction
from kernelwatch.remedies.sources.steps import StepBlock

_LABEL = "a CUDA graph"


def offers(script: Script) -> Iterator[Offer]:
    facts = script.facts
    # Even if the GPU is the limit now, it may not be once other remedies have shortened its work.
    if not script.is_on_gpu or facts.is_distributed or not script.has_torch("2.6"):
        return
    if not script.step or not facts.optimizers:
        reason = "no block of your own code has the forward pass, `backward` and `step` in a row"
        yield NotTried(_LABEL, reason)
        return
    if not script.step.always_sets_outputs(script.step.work_on_tensors):
        yield NotTried(_LABEL, "the step sets a variable only under a condition")
        return
    pads_dropout = script.batches_vary and script.has_dropout
    yield Remedy(
        "cuda-graph",
        _LABEL,
        Slot.LAUNCH,
        [FileChange(script.step.file, as_captured_function(script.step), ("tunedops",))],
        randomness=Randomness.SPREAD_OTHERWISE if pads_dropout else Randomness.SAME,
        companions=("accelerate",),
        refusal=r"tunedops runs this step plainly, because (.+)",
    )


def as_captured_function(step: StepBlock) -> Extraction:
    statements = step.work_on_tensors
    name = "captured_step"
    while name in step.file.text:
        name += "_"
    signature = f"{name}({', '.join(step.inputs_of(statements))})"
    outputs = ", ".join(step.outputs_of(statements))
    return Extraction(
        statements,
        header=f"@tunedops.capture\ndef {signature}:",
        footer=f"return {outputs}" if outputs else "",
        call=f"{outputs} = {signature}" if outputs else signature,
        call_at=step.statements[step.forward],
    )
