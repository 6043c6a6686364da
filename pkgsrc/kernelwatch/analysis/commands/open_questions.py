"""What a further round of a command could settle, over all of its sides."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kernelwatch.analysis.commands.findings import Findings
from kernelwatch.watcher.messages import StepKind


@dataclass(frozen=True)
class OpenQuestions:
    open_sides: tuple[int, ...] = ()  # the later sides whose verdict can still change
    kind: StepKind = StepKind.NONE  # by which the positions are counted
    positions_in_doubt: tuple[int, ...] = ()  # a round that goes as far as one of them would help
    doubts_an_end: bool = False  # a side has ended early, which may have been chance
    looks_changed: bool = False
    wants_profiles: bool = False
    wants_timed_start: bool = False
    wants_call_memory: bool = False
    wants_draws: bool = False


def open_questions(
    against_first: Mapping[int, Findings], against_fastest: Sequence[Findings] = ()
) -> OpenQuestions:
    """Each later side has its findings against the first. Those against the fastest rank them."""
    still_open = {side: found for side, found in against_first.items() if not found.is_final}
    findings = list(still_open.values())
    if not findings:
        return OpenQuestions()
    in_doubt = [*findings, *(found for found in against_fastest if not found.faulty)]
    return OpenQuestions(
        open_sides=tuple(still_open),
        kind=min(found.longest.kind for found in findings),
        positions_in_doubt=tuple(one for found in in_doubt for one in found.positions_in_doubt),
        doubts_an_end=any(found.faulty for found in findings),
        looks_changed=any(found.looks_changed for found in findings),
        wants_profiles=any(found.wants_profiles for found in findings),
        wants_timed_start=any(found.wants_timed_start for found in findings),
        wants_call_memory=any(found.wants_call_memory for found in findings),
        wants_draws=any(found.wants_draws for found in findings),
    )
