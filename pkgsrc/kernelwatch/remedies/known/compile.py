"""`torch.compile`, by itself and with its own CUDA graphs."""

from __future__ import annotations

from collections.abc import Iterator

from kernelwatch.analysis.tuning.records import NotTried
from kernelwatch.remedies.remedy import Offer, Remedy, Slot
from kernelwatch.remedies.script import Script
from kernelwatch.watcher.surveys.facts import Phase

_LEAST_SHARE = 0.2  # of a step, in the model
_LEAST_RUN_SECONDS = 15.0  # compiling takes about as long, even for a small model


def offers(script: Script) -> Iterator[Offer]:
    breakdown = script.breakdown
    has_network = any(model.called_parts for model in script.facts.models)
    if script.facts.is_compiled or not has_network or not script.has_torch("2.2"):
        return
    if breakdown.share_of(Phase.FORWARD, Phase.BACKWARD, Phase.VALIDATION) < _LEAST_SHARE:
        return
    if breakdown.run_seconds is not None and breakdown.run_seconds < _LEAST_RUN_SECONDS:
        yield NotTried("torch.compile", "compiling would take longer than this whole run")
        return
    yield _remedy(script, "compile", "torch.compile", [])
    if script.gpu_waits_for_host and not script.batches_vary:
        label = "torch.compile with CUDA graphs"
        yield _remedy(script, "compile-cuda-graphs", label, ['mode="reduce-overhead"'])


def _remedy(script: Script, name: str, label: str, arguments: list[str]) -> Remedy:
    changes = []
    if script.batches_vary:
        arguments = [*arguments, "dynamic=True"]
    if script.has_dropout and not script.may_draw_otherwise:
        # Or else the compiled code would draw random numbers in a way of its own.
        code = (
            "from torch._inductor import config as inductor_config\n"
            "inductor_config.fallback_random = True"
        )
        changes.append(script.before_training(code))
    template = f"{{model}}.compile({', '.join(arguments)})"
    for model in script.facts.models:
        changes += [script.on_model(model, template, part=part) for part in model.called_parts]
    return Remedy(name, label, Slot.LAUNCH, changes, compiles=True)
