"""What works with what: each release of a library, across the releases of torch."""

from __future__ import annotations

import itertools
import shlex
from collections import defaultdict
from dataclasses import dataclass, field

from kernelwatch.analysis.compatibility_table import CompatibilityTable
from kernelwatch.measure import libraries
from kernelwatch.reporting import compatible_sets, names
from kernelwatch.reporting.checks import known_breaks
from kernelwatch.reporting.text import listed
from kernelwatch.results.trials import PairOutcome, PairTrial
from kernelwatch.site import terms

_LETTERS_IN_A_COLUMN = 7


@dataclass(frozen=True)
class Band:
    """Neighbouring releases of torch with which a library's release fares alike."""

    outcome: PairOutcome
    torches: list[str]
    needs: tuple[str, ...]
    reason: int | None  # its position among the page's

    @property
    def span(self) -> str:
        return _span(self.torches)

    @property
    def text(self) -> str:
        if self.outcome.is_failure:
            return f"fails: {self.outcome}"
        if self.needs:
            return f"{self.outcome} if you also pip install {shlex.join(self.needs)}"
        return self.outcome

    @property
    def short_text(self) -> str:
        """As much as fits into its columns."""
        if len(self.text) <= _LETTERS_IN_A_COLUMN * len(self.torches):
            return self.text
        if self.outcome is PairOutcome.NOT_TRIED:
            return "?"
        if self.outcome.is_failure:
            return "fails"
        return f"{self.outcome}*" if self.needs else self.outcome


@dataclass(frozen=True)
class LibraryRow:
    release: str
    starts_library: bool
    bands: list[Band]


@dataclass(frozen=True)
class FailureReason:
    outcome: PairOutcome
    error: str  # of the newest pair that has it
    cure: str
    library: str  # such as "PyG"
    versions: dict[str, list[str]] = field(default_factory=dict)  # by the span of torches

    @property
    def title(self) -> str:
        """Such as "PyG 2.8.1 and 2.7.0 with torch 2.16.0"."""
        parts = [f"{listed(own)} with torch {span}" for span, own in self.versions.items()]
        return f"{self.library} {'; '.join(parts)}"


@dataclass(frozen=True)
class CompatibilityPage:
    headline: str
    lead: str
    torches: list[str]
    rows: list[LibraryRow]
    reasons: list[FailureReason]
    commands: dict[str, list[str]]  # by torch, the newest first
    method: str
    abbreviations: str


def build(table: CompatibilityTable) -> CompatibilityPage:
    rows = []
    reasons: dict[tuple[object, ...], FailureReason] = {}
    every_trial = []
    for library, versions in table.versions.items():
        for version in reversed(versions):
            trials = table.trials_of_release(library, version)
            every_trial += trials
            runs = itertools.groupby(trials, key=compatible_sets.fate)
            bands = [_band(list(alike), reasons) for _, alike in runs]
            rows.append(LibraryRow(_release(trials[0]), version == versions[-1], bands))
    commands = {
        torch: compatible_sets.commands(compatible_sets.for_torch(table, torch))
        for torch in reversed(table.torches)
    }
    headline, lead = _finding(table)
    return CompatibilityPage(
        headline,
        lead,
        table.torches,
        rows,
        list(reasons.values()),
        {torch: lines for torch, lines in commands.items() if lines},
        compatible_sets.method(every_trial),
        _abbreviations(table),
    )


def _label(library: str) -> str:
    return libraries.library_by_distribution(library).label


def _abbreviations(table: CompatibilityTable) -> str:
    short = [label for label in map(_label, table.versions) if label in terms.FULL_NAMES]
    meanings = [f"{label} stands for {terms.FULL_NAMES[label]}" for label in short]
    return f"{listed(meanings)}." if meanings else ""


def _newest(trials: list[PairTrial]) -> str:
    return f"The newest {listed([_label(trial.pair.library) for trial in trials])}"


def _release(trial: PairTrial) -> str:
    return names.point(f"{trial.pair.library}-{trial.pair.version}")


def _span(torches: list[str]) -> str:
    return torches[0] if len(torches) == 1 else f"{torches[0]} to {torches[-1]}"


def _band(trials: list[PairTrial], reasons: dict[tuple[object, ...], FailureReason]) -> Band:
    """A failure's reason is added to `reasons`, unless another band has brought it."""
    newest, torches = trials[-1], [trial.pair.torch for trial in trials]
    if not newest.outcome.is_failure:
        return Band(newest.outcome, torches, newest.needs, None)
    key = (newest.pair.library, *compatible_sets.fate(newest))
    library = _label(newest.pair.library)
    new = FailureReason(newest.outcome, newest.reason, known_breaks.cure(newest.reason), library)
    reason = reasons.setdefault(key, new)
    reason.versions.setdefault(_span(torches), []).append(newest.pair.version)
    return Band(newest.outcome, torches, (), list(reasons).index(key))


def _finding(table: CompatibilityTable) -> tuple[str, str]:
    """Of each library's newest release, with the newest torch that any of them was tried with."""
    newest = {library: versions[-1] for library, versions in table.versions.items()}
    for torch in reversed(table.torches):
        trials = [table.trial(torch, library, version) for library, version in newest.items()]
        failing = [trial for trial in trials if trial.outcome.is_failure]
        working = [trial for trial in trials if trial.outcome is PairOutcome.WORKS]
        if failing:
            verb = "does" if len(failing) == 1 else "do"
            return f"{_newest(failing)} {verb} not work with torch {torch}", _limits(table, failing)
        if working:
            verb = "works" if len(working) == 1 else "work"
            return f"{_newest(working)} {verb} with torch {torch}", ""
    return "The newest releases have not been tried together", ""


def _limits(table: CompatibilityTable, failing: list[PairTrial]) -> str:
    """The two ways out: an older torch, or an older release of the library."""
    by_torch = defaultdict(list)
    older = []
    for trial in failing:
        pair = trial.pair
        if torch := table.newest_torch(pair.library, pair.version):
            by_torch[torch].append(_release(trial))
        if version := table.newest_version(pair.library, pair.torch):
            older.append(_release(table.trial(pair.torch, pair.library, version)))
    sentences = []
    if by_torch:
        limits = [f"on torch {torch} for {listed(own)}" for torch, own in by_torch.items()]
        sentences.append(f"Stay {', and '.join(limits)}.")
    if older:
        sentences.append(f"With torch {failing[0].pair.torch}, go back to {listed(older)}.")
    return " ".join(sentences)
