"""The baselines that a case takes turns with, so that its new times connect to the stored ones."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernelwatch.analysis import cells
from kernelwatch.engine import trials
from kernelwatch.engine.cases import Side, Target
from kernelwatch.engine.trials import CaseProgress
from kernelwatch.measure.record import Reading
from kernelwatch.results.runs import Ring


@dataclass(frozen=True)
class Baselines:
    configured: Side
    side_of: Callable[[str], Side | None]  # None for an earlier one that can no longer be made
    name_at: Callable[[Side], str]  # of a point, as a baseline of its own

    def complete(self, trial: CaseProgress, target: Target, stored: Sequence[Ring]) -> None:
        """After a round. Where none can run the case, or it stands apart, add another."""
        live, tried = trial.live(target), {s.name for s, t in trial.wanted.items() if target in t}
        points = [side for side in live if not side.is_baseline]
        numbers = {
            s: r for one in trial.rounds[target] for s, r in one.items() if r.value is not None
        }
        if not numbers or not points:
            return
        working = [numbers[side] for side in live if side.is_baseline and side in numbers]
        if len(working) < len(live) - len(points):
            return  # one has yet to have its first round
        candidates = _unconnected(stored, target, working, next(iter(numbers.values())))
        # A case that cannot run at the configured baseline keeps the first point where it ran.
        for name in [*candidates, *([] if working else [self.name_at(points[0])])]:
            if name not in tried and (side := self.side_of(name)):
                trial.wanted[side] = (*trial.wanted.get(side, ()), target)
                return


def _unconnected(
    stored: Sequence[Ring], target: Target, working: Sequence[Reading], like: Reading
) -> list[str]:
    """The stored baselines that no ring connects to the working ones, the most used first."""
    known = [
        (name, fingerprint, cell.basis)
        for first in cells.fit_rings(stored, target.unit).values()
        for cell in (first, *first.others)
        if cell.pairing and cell.reading.method == like.method
        for name, fingerprint in cell.pairing.baselines
    ]
    ours = set(map(trials.fingerprint, working))
    bases = {basis for _, fingerprint, basis in known if fingerprint in ours}
    joined = {name for name, _, basis in known if basis in bases}
    apart = Counter(name for name, _, _ in known if name not in joined)
    return [name for name, _ in apart.most_common(1 if working else None)]
