"""`kernelwatch releases --compatible` and `--try-pairs`: what works with what, and finding out."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from kernelwatch.analysis import compatibility_table
from kernelwatch.analysis.compatibility_table import FIRST_TORCH, LIBRARIES, CompatibilityTable
from kernelwatch.cli import project
from kernelwatch.cli.json_output import print_json
from kernelwatch.errors import UserError
from kernelwatch.jobs import pair_trials
from kernelwatch.project import release_names, releases
from kernelwatch.reporting import compatible_sets
from kernelwatch.results.trials import Pair, PairOutcome
from kernelwatch.system import commands


def print_newest_set(root: Path, name: str, *, as_json: bool) -> int:
    """The exit status is 1 if nothing is known to work with that release."""
    table = compatibility_table.load_with_published(_results_dir(root), releases.load(root))
    distribution, version = _release_in(table, name)
    if distribution == "torch":
        found = compatible_sets.for_torch(table, version)
    else:
        found = compatible_sets.for_library(table, distribution, version)
    if as_json:
        print_json(found)
    else:
        print(compatible_sets.text(found))
    return 0 if found.works else 1


def try_pairs(root: Path, names: Sequence[str], *, again: bool) -> None:
    rows, results = releases.load(root), _results_dir(root)
    table = compatibility_table.load_with_published(results, rows)
    wanted = _narrowed(pair_trials.listed_pairs(rows), names, CompatibilityTable([], rows))
    if not again:
        wanted = [pair for pair in wanted if _is_untried(table, pair)]
    if not wanted:
        commands.announce("no pair is left to try.")
    untried = len(wanted)
    for trial in pair_trials.run(root, results, wanted):
        untried -= 1
        line = compatible_sets.statement(trial)
        print(f"{line}: {trial.reason}" if trial.reason else line, flush=True)
    if untried:
        raise UserError(
            f"{untried} of {len(wanted)} pairs could not be tried, for the reasons above."
        )


def _results_dir(root: Path) -> Path:
    """Outside a history, trials are kept in the cache, beside the rows."""
    return project.results_dir(root) if project.find_root() else root / "results"


def _is_untried(table: CompatibilityTable, pair: Pair) -> bool:
    return table.trial(pair.torch, pair.library, pair.version).outcome is PairOutcome.NOT_TRIED


def _narrowed(pairs: list[Pair], names: Sequence[str], listed: CompatibilityTable) -> list[Pair]:
    """To the named releases of torch, if there are any, and to the named libraries' likewise."""
    torches: set[str] = set()
    others: set[tuple[str, str]] = set()  # each a library and its version
    for name in names:
        if name in listed.versions:
            others.update((name, version) for version in listed.versions[name])
            continue
        distribution, version = _release_in(listed, name)
        if distribution == "torch":
            torches.add(version)
        else:
            others.add((distribution, version))
    if torches:
        pairs = [pair for pair in pairs if pair.torch in torches]
    if others:
        pairs = [pair for pair in pairs if (pair.library, pair.version) in others]
    return pairs


def _release_in(table: CompatibilityTable, name: str) -> tuple[str, str]:
    """Its name for pip, and its version as the table spells it."""
    wanted = release_names.parse(name)
    if not wanted:
        raise UserError(f"{name} is not a package and a version, such as torch-2.14.1.")
    if wanted.distribution == "torch":
        known = table.torches
    elif wanted.distribution in LIBRARIES:
        known = table.versions.get(wanted.distribution, [])
    else:
        raise UserError(
            f"{wanted.distribution} is not among the packages that are tried with each other:"
            f" torch, {', '.join(LIBRARIES)}."
        )
    for version in known:
        if Version(version) == wanted.version:
            return wanted.distribution, version

    message = f"{wanted.name} is not among the releases that are tried."
    if nearest := release_names.nearest(wanted.version, set(map(Version, known))):
        message += f" The nearest that are: {nearest}."
    if wanted.version.local:
        message += f" Name it without +{wanted.version.local}, as only the index's build is tried."
    elif wanted.distribution == "torch" and wanted.version < FIRST_TORCH:
        message += f" They begin with torch {FIRST_TORCH}."
    else:
        message += (
            f" To try it, run `kernelwatch releases --add {wanted.name}`, and then"
            f" `kernelwatch releases --try-pairs {wanted.name}`."
        )
    raise UserError(message)
