"""Which case to measure next, on which side first, and when to stop."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from kernelwatch.timeline.sampling import Case, Sampler, Target
from kernelwatch.verdict.evidence import Evidence
from kernelwatch.verdict.quantities import Thresholds
from kernelwatch.verdict.records import Comparison, Verdict

# Slow to import, so the cases that share them share the processes that they are forked from.
_LIBRARIES = ("tunedops", "dgl", "torch_sparse", "torch_geometric")


@dataclass(frozen=True)
class Rules:
    thresholds: Thresholds = field(default_factory=Thresholds)
    risk: float = 0.05  # that any interval of the whole check misses its true ratio
    budget: float = 300  # seconds


@dataclass
class _Trial:
    """A case, and the evidence for each of its benchmarks."""

    case: Case
    evidence: dict[Target, Evidence]
    libraries: tuple[str, ...] | None = None  # known once it has run

    @property
    def open(self) -> dict[Target, Evidence]:
        return {target: found for target, found in self.evidence.items() if not found.settled}

    @property
    def quota(self) -> int:
        """Pairs for the next round. A suspect's at most double, so that no round decides alone."""
        pairs = max(len(found.pairs) for found in self.open.values())
        if not pairs:
            return 1
        suspect = any(found.suspect for found in self.open.values())
        return max(3, pairs) if suspect or pairs == 1 else max(1, pairs // 4)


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
                    target: Evidence(
                        *(target.benchmark, case.params, target.version, target.unit),
                        *(rules.thresholds.factor(target.unit), rules.risk, same_stack),
                    )
                    for target in case.targets
                },
            )
            for case in cases
        ]

    @property
    def evidence(self) -> list[Evidence]:
        return [found for trial in self._trials for found in trial.evidence.values()]

    def run(self, after_each_pair: Callable[[], None] = lambda: None) -> list[Comparison]:
        """The first round tries every case, and each later one the open cases of one group."""
        deadline = self._clock() + self._rules.budget
        self._round(self._trials, (), deadline, after_each_pair)
        self._share_the_risk()
        while self._clock() < deadline and (groups := self._open_groups()):
            for libraries, trials in groups.items():
                self._round(trials, libraries, deadline, after_each_pair)
        order = list(Verdict)
        return sorted(
            (found.conclude() for found in self.evidence),
            key=lambda case: (order.index(case.verdict), -(case.ratio or 0), case.name),
        )

    def _share_the_risk(self) -> None:
        """Bonferroni's rule, over the benchmarks that can run here."""
        tested = [found for found in self.evidence if not found.settled]
        for found in tested:
            found.risk = self._rules.risk / len(tested)

    def _open_groups(self) -> dict[tuple[str, ...], list[_Trial]]:
        groups: dict[tuple[str, ...], list[_Trial]] = {}
        for trial in self._trials:
            if trial.open:
                groups.setdefault(trial.libraries or (), []).append(trial)
        return groups

    def _round(
        self,
        trials: list[_Trial],
        libraries: tuple[str, ...],
        deadline: float,
        after_each_pair: Callable[[], None],
    ) -> None:
        if self._clock() >= deadline:
            return
        order = [trial for trial in trials for _ in range(trial.quota)]
        self._random.shuffle(order)
        with self._sampler.fresh(libraries):
            for trial in order:
                if trial.open and self._clock() < deadline:
                    self._pair(trial)
                    after_each_pair()

    def _pair(self, trial: _Trial) -> None:
        wanted = trial.open
        found = self._sampler.pair(trial.case, list(wanted), first=self._random.randrange(2))
        for target, evidence in wanted.items():
            evidence.add(found[0][target], found[1][target])
        if trial.libraries is None:
            imported = {key for side in found for r in side.values() for key in r.provenance}
            # Importing a library may touch CUDA, after which a process cannot be forked.
            on_cpu = "cuda" not in imported
            trial.libraries = tuple(name for name in _LIBRARIES if on_cpu and name in imported)
