"""The calls that the published history advises in place of those that have become slow."""

from __future__ import annotations

from collections.abc import Iterator

from kernelwatch.analysis.tuning.breakdown import CostlyCall
from kernelwatch.remedies.changes import FileChange
from kernelwatch.remedies.remedy import Offer, Remedy, Slot
from kernelwatch.remedies.script import KnownWayRound, Script
from kernelwatch.remedies.sources import edits, patterns

_LEAST_SHARE = 0.02


def offers(script: Script) -> Iterator[Offer]:
    changes = []
    for call in script.calls:
        if call.share < _LEAST_SHARE or "dropout" in call.function:  # which has its own remedy
            continue
        rewrites = (_rewrite(script, call, way) for way in script.ways_round)
        if change := next(filter(None, rewrites), None):
            changes.append(change)
    if changes:
        yield Remedy("ways-round", "faster equivalents of slow calls", Slot.WAYS_ROUND, changes)


def _rewrite(script: Script, call: CostlyCall, way: KnownWayRound) -> FileChange | None:
    file = script.source(call.line.path)
    method = call.function.rpartition(".")[2]
    is_that_call = way.original.endswith("]") if method == "__getitem__" else method in way.original
    if not file or not is_that_call or ("index" in way.original and not call.takes_row_numbers):
        return None
    found = []
    for expression in file.expressions_at(call.line.number):
        if code := patterns.rewritten(expression, way.original, way.replacement):
            found.append(FileChange(file, edits.replaced(expression, code), ("torch",)))
    return found[0] if len(found) == 1 else None
