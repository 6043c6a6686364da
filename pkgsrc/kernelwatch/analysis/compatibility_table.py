"""What works with what: each release of torch against each of PyG, DGL and torch-sparse."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.version import Version

from kernelwatch.project.releases import Release, Releases
from kernelwatch.results import trials
from kernelwatch.results.trials import Pair, PairOutcome, PairTrial

LIBRARIES = ("torch-geometric", "dgl", "torch-sparse")  # by their names for pip
FIRST_TORCH = Version("2.0")


def torch_rows(rows: Releases) -> list[Release]:
    """Those that are tried. A build with a label is none that `pip install` would find."""
    return [row for row in rows.rows if not row.label and Version(row.torch) >= FIRST_TORCH]


def library_rows(rows: Releases) -> list[Release]:
    """Those that are tried, again without builds of the user's own."""
    listed = [row for row in rows.libraries if row.axis in LIBRARIES]
    return [row for row in listed if not Version(row.version).local]


class CompatibilityTable:
    """It has each release that has a row or a trial. Of a pair's trials, the latest counts."""

    def __init__(self, stored: Iterable[PairTrial], rows: Releases | None = None) -> None:
        oldest_first = sorted(stored, key=lambda trial: trial.finished)
        self._latest = {trial.pair: trial for trial in oldest_first}
        torches = {pair.torch for pair in self._latest}
        releases = {(pair.library, pair.version) for pair in self._latest}
        if rows:
            torches.update(str(Version(row.torch)) for row in torch_rows(rows))
            releases.update((row.axis, row.version) for row in library_rows(rows))
        self.torches = sorted(torches, key=Version)
        self.versions: dict[str, list[str]] = {}  # by library, and oldest first like `torches`
        for library in LIBRARIES:
            if found := [version for name, version in releases if name == library]:
                self.versions[library] = sorted(found, key=Version)

    @property
    def has_trials(self) -> bool:
        return bool(self._latest)

    def trial(self, torch: str, library: str, version: str) -> PairTrial:
        pair = Pair(torch, library, version)
        return self._latest.get(pair) or PairTrial(pair, PairOutcome.NOT_TRIED)

    def trials_with_torch(self, torch: str, library: str) -> list[PairTrial]:
        """One for each release of the library, oldest first."""
        return [self.trial(torch, library, version) for version in self.versions.get(library, [])]

    def trials_of_release(self, library: str, version: str) -> list[PairTrial]:
        """One for each release of torch, oldest first."""
        return [self.trial(torch, library, version) for torch in self.torches]

    def newest_torch(self, library: str, version: str) -> str | None:
        """That this release works with."""
        found = _newest_working(self.trials_of_release(library, version))
        return found.pair.torch if found else None

    def newest_version(self, library: str, torch: str) -> str | None:
        """Of the library, that works with this torch."""
        found = _newest_working(self.trials_with_torch(torch, library))
        return found.pair.version if found else None

    def newest_set(self, torch: str) -> list[PairTrial]:
        """The trial of each library's newest release that works with this torch, if one does."""
        newest = (_newest_working(self.trials_with_torch(torch, name)) for name in self.versions)
        return [trial for trial in newest if trial]

    def newest_set_around(self, library: str, version: str) -> list[PairTrial]:
        """That of the newest torch that this release works with, and with this release in it."""
        torch = self.newest_torch(library, version)
        if not torch:
            return []
        others = [trial for trial in self.newest_set(torch) if trial.pair.library != library]
        return [self.trial(torch, library, version), *others]


def _newest_working(oldest_first: Sequence[PairTrial]) -> PairTrial | None:
    """A release candidate is taken only where no final release works."""
    working = [trial for trial in oldest_first if trial.outcome is PairOutcome.WORKS]
    final = [trial for trial in working if not _has_prerelease(trial.pair)]
    return next(reversed(final or working), None)


def _has_prerelease(pair: Pair) -> bool:
    return Version(pair.torch).is_prerelease or Version(pair.version).is_prerelease


def load(results: Path, rows: Releases | None = None) -> CompatibilityTable:
    """A history's own trials. With `rows`, it also has the releases that are yet to be tried."""
    return CompatibilityTable(trials.read(results), rows)


def load_with_published(results: Path, rows: Releases | None = None) -> CompatibilityTable:
    """As `load`, with the trials that come with kernelwatch."""
    return CompatibilityTable([*trials.published(), *trials.read(results)], rows)
