"""Puts into words what works with what, and writes the commands that install a set that works."""

from __future__ import annotations

import itertools
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement

from kernelwatch.analysis.compatibility_table import CompatibilityTable
from kernelwatch.measure import libraries
from kernelwatch.results.trials import PairOutcome, PairTrial

_VERBS = {
    PairOutcome.WORKS: "works",
    PairOutcome.NOT_INSTALLABLE: "cannot be installed",
    PairOutcome.NOT_IMPORTABLE: "cannot be imported",
    PairOutcome.STEP_FAILS: "fails in a training step",
    PairOutcome.WRONG: "gives a wrong result",
    PairOutcome.NOT_TRIED: "was not tried",
}


@dataclass(frozen=True)
class CompatibleSet:
    """The answer for one release. Its fields are the keys of `--json`."""

    release: str  # such as "torch-2.16.0"
    install: list[str]  # requirements for pip; empty if nothing is known to work
    compile: list[str]  # those for a second `pip install --no-build-isolation`
    works: list[PairTrial]  # the trials that the set rests on
    trials: list[PairTrial]  # every pair that the release is part of, tried or not


def for_torch(table: CompatibilityTable, torch: str) -> CompatibleSet:
    trials = [one for name in table.versions for one in table.trials_with_torch(torch, name)]
    return _compatible_set(f"torch-{torch}", table.newest_set(torch), trials)


def for_library(table: CompatibilityTable, library: str, version: str) -> CompatibleSet:
    works = table.newest_set_around(library, version)
    return _compatible_set(f"{library}-{version}", works, table.trials_of_release(library, version))


def _compatible_set(release: str, works: list[PairTrial], trials: list[PairTrial]) -> CompatibleSet:
    wanted = [f"torch=={trial.pair.torch}" for trial in works]
    wanted += [f"{trial.pair.library}=={trial.pair.version}" for trial in works]
    wanted += [need for trial in works for need in trial.needs]
    requirements = _joined_by_package(wanted)
    compiled = [one for one in requirements if _is_compiled(one)]
    plain = [one for one in requirements if one not in compiled]
    return CompatibleSet(release, plain, compiled, works, trials)


def _joined_by_package(requirements: Sequence[str]) -> list[str]:
    """`setuptools` and `setuptools<70` become one."""
    by_name: dict[str, Requirement] = {}
    for requirement in map(Requirement, requirements):
        by_name.setdefault(requirement.name, requirement).specifier &= requirement.specifier
    return [str(requirement) for requirement in by_name.values()]


def _is_compiled(requirement: str) -> bool:
    return libraries.library_by_distribution(Requirement(requirement).name).compiled


def commands(found: CompatibleSet) -> list[str]:
    """An extension's build imports torch, so it takes a second command."""
    lines = []
    if found.install:
        lines.append(shlex.join(["pip", "install", *found.install]))
    if found.compile:
        lines.append(shlex.join(["pip", "install", "--no-build-isolation", *found.compile]))
    return lines


def _label(library: str) -> str:
    return libraries.library_by_distribution(library).label


def statement(trial: PairTrial) -> str:
    """Such as "PyG 2.8.1 cannot be imported with torch 2.16.0"."""
    pair = trial.pair
    return f"{_label(pair.library)} {pair.version} {_VERBS[trial.outcome]} with torch {pair.torch}"


def ways_out(table: CompatibilityTable, trial: PairTrial) -> str:
    """For a pair that fails: a sentence with each one's newest release that suits the other."""
    pair, label = trial.pair, _label(trial.pair.library)
    ways = []
    if version := table.newest_version(pair.library, pair.torch):
        ways.append(f"the newest {label} that works with this torch is {version}")
    if torch := table.newest_torch(pair.library, pair.version):
        ways.append(f"the newest torch that works with this {label} is {torch}")
    if not ways:
        return f"{statement(trial)}."
    return f"{statement(trial)}: {', and '.join(ways)}."


def text(found: CompatibleSet) -> str:
    name, _, version = found.release.rpartition("-")
    release = f"{_label(name)} {version}"
    if found.works:
        paragraphs = [f"The newest set that works with {release}:", _indented(commands(found))]
    else:
        paragraphs = [f"Nothing is known to work with {release}."]
    if name == "torch":
        by_library = itertools.groupby(found.trials, key=lambda trial: trial.pair.library)
        for library, trials in by_library:
            lines = _outcome_lines(list(trials), of_torches=False)
            paragraphs.append(f"{_label(library)} with {release}:\n{_indented(lines)}")
    else:
        lines = _outcome_lines(found.trials, of_torches=True)
        paragraphs.append(f"{release} with each release of torch:\n{_indented(lines)}")
    paragraphs.append(method(found.trials))
    if any(trial.outcome is PairOutcome.NOT_TRIED for trial in found.trials):
        paragraphs.append(f"To try the rest: kernelwatch releases --try-pairs {found.release}")
    return "\n\n".join(filter(None, paragraphs))


def _indented(lines: Sequence[str]) -> str:
    return "\n".join(f"  {line}" for line in lines)


def _outcome_lines(oldest_first: Sequence[PairTrial], *, of_torches: bool) -> list[str]:
    """The newest first. Neighbours that fare alike share a line, with the newest one's error."""
    lines = []
    for _, alike in itertools.groupby(reversed(oldest_first), key=fate):
        trials = list(alike)
        versions = [trial.pair.torch if of_torches else trial.pair.version for trial in trials]
        newest = trials[0]
        line = f"{', '.join(versions)}: {newest.outcome}"
        if newest.outcome is PairOutcome.WORKS and newest.needs:
            line += f", if you also install {', '.join(_joined_by_package(newest.needs))}"
        lines.append(line)
        if len({trial.reason for trial in trials}) > 1:
            lines.append(f"    as with {versions[0]}: {newest.reason}")
        elif newest.reason:
            lines.append(f"    {newest.reason}")
    return lines


def fate(trial: PairTrial) -> tuple[PairOutcome, str, tuple[str, ...]]:
    """Equal for trials that fare alike, also where their errors name their own versions."""
    pair = trial.pair
    reason = trial.reason.replace(pair.torch, "").replace(pair.version, "")
    return trial.outcome, reason, trial.needs if trial.outcome is PairOutcome.WORKS else ()


def method(trials: Sequence[PairTrial]) -> str:
    """How and where these were tried, with a sentence on each line. Empty if none was."""
    tried = [trial for trial in trials if trial.outcome is not PairOutcome.NOT_TRIED]
    if not tried:
        return ""
    places = sorted({f"Python {trial.python} on {trial.platform}" for trial in tried})
    return (
        f"Each library was tried by itself beside torch, with {' or '.join(places)}.\n"
        "A trial is an import and one checked step on the CPU. No other releases were tried."
    )
