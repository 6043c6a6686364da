"""Words for what to do about a finding."""

from __future__ import annotations

from kernelwatch.analysis.ways_round import WayRound
from kernelwatch.reporting import names
from kernelwatch.reporting.text import times


def way_round(way: WayRound, unit: str) -> str:
    call = names.backend(way.name)
    call = f"`{call}`" if call == way.name else call
    if not way.factor:
        return f"{call} gives the right result"
    gain = (
        f"{times(way.factor)} faster"
        if unit == "seconds"
        else f"in {times(way.factor)} less memory"
    )
    return f"{call} gives the same result {gain}"
