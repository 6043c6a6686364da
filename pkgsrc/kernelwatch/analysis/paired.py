"""Which case to measure next, on which side first, and when to stop."""

from __future__ import annotations

import dataclasses
import itertools
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from kernelwatch.analysis.evidence import Evidence
from kernelwatch.analysis.sampling import Case, Sampler, Target
from kernelwatch.results.quantities import Thresholds

_MOST_A_ROUND = 12  # pairs
_FEWEST_A_ROUND = 6  # over all cases, since starting a round's servers takes as long as several


@dataclass(frozen=True)
class Rules:
    thresholds: Thresholds = field(default_factory=Thresholds)
    risk: float | None = None  # for all of its intervals together, in place of that of each
    budget: float = 300  # seconds


@dataclass
class _Trial:
    """A case, and the evidence for each of its benchmarks."""

    case: Case
    evidence: dict[Target, Evidence]

    @property
    def open(self) -> dict[Target, Evidence]:
        return {target: found for target, found in self.evidence.items() if not found.settled}

    @property
    def suspects(self) -> dict[Target, Evidence]:
        return {target: found for target, found in self.open.items() if found.suspect}


def _pairs(evidence: dict[Target, Evidence]) -> int:
    return min((len(found.pairs) for found in evidence.values()), default=0)


class PairedCheck:
    def __init__(
        self,
        sampler: Sampler,
        cases: Sequence[Case],
        rules: Rules,
        *,
        same_stack: bool,
        shuffler: random.Random | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._sampler, self._rules, self._clock = sampler, rules, clock
        self._random = shuffler or random.Random()
        self._trials = [
            _Trial(
                case,
                {
                    target: Evidence(target, case.params, rules.thresholds, same_stack)
                    for target in case.targets
                },
            )
            for case in cases
        ]

    @property
    def evidence(self) -> list[Evidence]:
        return [found for trial in self._trials for found in trial.evidence.values()]

    def run(self, after_each_pair: Callable[[], None] = lambda: None) -> None:
        """Rounds of all open cases alternate with rounds of those that look changed."""
        self._deadline, self._after_each_pair = self._clock() + self._rules.budget, after_each_pair
        for libraries, trials in self._open_groups().items():
            self._round(trials, libraries, with_all=True)
        self._share_the_risk()
        for with_all in itertools.cycle((False, True)):
            if self._clock() >= self._deadline or not (groups := self._open_groups()):
                break
            for libraries, trials in groups.items():
                self._round(trials, libraries, with_all=with_all)

    def _share_the_risk(self) -> None:
        """Bonferroni's rule, over the benchmarks that can run here."""
        tested = [found for found in self.evidence if not found.settled]
        for found in tested if self._rules.risk else ():
            risk = (self._rules.risk or 0) / len(tested)
            found.thresholds = dataclasses.replace(found.thresholds, risk=risk)

    def _open_groups(self) -> dict[tuple[str, ...], list[_Trial]]:
        groups: dict[tuple[str, ...], list[_Trial]] = {}
        for trial in self._trials:
            if trial.open:
                groups.setdefault(trial.case.libraries, []).append(trial)
        return groups

    def _round(self, trials: list[_Trial], libraries: tuple[str, ...], *, with_all: bool) -> None:
        """A suspect gets as many pairs again, or three, so that no two servers decide alone."""
        suspects = [
            t
            for t in trials
            if t.suspects
            for _ in range(min(max(3, _pairs(t.suspects)), _MOST_A_ROUND))
        ]
        # The first round ends before any time is judged, as the risk is not yet shared out.
        fewest = max(1, _FEWEST_A_ROUND // len(trials) // (1 if _pairs(trials[0].open) else 2))
        others = [t for t in trials if with_all for _ in range(max(fewest, _pairs(t.open) // 3))]
        for order in (suspects, others):
            self._random.shuffle(order)
        if self._clock() >= self._deadline or not (suspects or others):
            return
        with self._sampler.fresh(libraries):
            for at, trial in enumerate(suspects + others):
                wanted = trial.suspects if at < len(suspects) else trial.open
                if wanted and self._clock() < self._deadline:
                    self._pair(trial, wanted)
                    self._after_each_pair()

    def _pair(self, trial: _Trial, wanted: dict[Target, Evidence]) -> None:
        found = self._sampler.pair(trial.case, list(wanted), first=self._random.randrange(2))
        for target, evidence in wanted.items():
            evidence.add(found[0][target], found[1][target])
