"""Another number of threads. Small tensors lose more time in sharing work than they gain."""

from __future__ import annotations

from collections.abc import Iterator

from kernelwatch.remedies.remedy import Offer, Remedy, Slot
from kernelwatch.remedies.script import Script
from kernelwatch.watcher.surveys.facts import Phase

_LEAST_SHARE = 0.15  # of a GPU's step, in work that may use the CPU's threads


def offers(script: Script) -> Iterator[Offer]:
    present = script.facts.threads
    counts = {1}
    if script.is_on_gpu:
        if script.breakdown.share_of(Phase.DATA, Phase.OTHER) < _LEAST_SHARE:
            return
    elif not script.facts.is_distributed:
        counts |= {max(script.cores // 2, 1), script.cores}
    for count in sorted(counts - {present}):
        label = "1 thread" if count == 1 else f"{count} threads"
        change = script.before_training(f"torch.set_num_threads({count})")
        yield Remedy(f"threads-{count}", label, Slot.THREADS, [change])
