"""Finding the first bad commit or release, with the paired check as the test."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.version import Version

from kernelwatch.environments import package_index
from kernelwatch.environments.installer import Places
from kernelwatch.errors import UserError
from kernelwatch.project import manifest, releases, vcs
from kernelwatch.results.verdicts import Check, Comparison, Verdict
from kernelwatch.system import commands

# Compares these benchmarks between two points.
Compare = Callable[[str, str, Sequence[Comparison]], Sequence[Comparison]]

# For each kind of regression, the verdicts against the first point that clear a later one.
_GOOD = {
    Verdict.SLOWER: (Verdict.SAME, Verdict.FASTER),
    # It gave a number, and that is enough, however little the number says.
    Verdict.BROKEN: (
        Verdict.SAME,
        Verdict.FASTER,
        Verdict.SLOWER,
        Verdict.INCONCLUSIVE,
        Verdict.FIXED,
    ),
}


def path_between(project: Path, before: str, after: str) -> list[str] | None:
    """Both ends, and each point between them at which the code under test changed.

    None for sides that no history leads between, such as two environments: see `cures.py`.
    """
    rows = releases.load(project)
    for ids in ([row.id for row in axis] for axis in rows.axes.values()):
        if before in ids and after in ids and ids.index(before) < ids.index(after):
            return ids[ids.index(before) : ids.index(after) + 1]
    if manifest.load(project):
        raise UserError("A pack has no history to bisect. Check its commits pair by pair.")
    if not all(vcs.knows(project, point) for point in (before, after)):
        return None
    if before == after or not vcs.has(project, after, before):
        raise UserError("--bisect between two commits needs the earlier one first.")
    span = ("--first-parent", "--ancestry-path", "--reverse", f"{before}..{after}")
    path, last = [before], vcs.tree_of(project, before)
    for commit in vcs.git(project, "rev-list", *span).split() or [after]:
        if (tree := vcs.tree_of(project, commit)) != last:
            path.append(commit)
            last = tree
    return path if len(path) > 1 else [before, after]


def with_patch_releases(project: Path, path: list[str]) -> list[str]:
    """Between releases of torch, the names of all that the index has and `releases.toml` lacks."""
    rows = map(releases.load(project).find, path)
    known = {Version(row.torch): row for row in rows if row and not (row.label or row.overlay)}
    if len(known) < len(path):
        return path
    versions = set(known)
    for python in {row.python for row in known.values()}:
        try:
            listing = package_index.versions("torch", python, Places.usual())
            listing.require_complete()
        except UserError as failure:  # which must not cost the comparison that has been made
            commands.announce(
                f"warning: only the releases in {releases.FILE_NAME} are bisected. {failure}"
            )
            return path
        versions |= {Version(one.public) for one in listing.versions if not one.is_prerelease}
    between = sorted(one for one in versions if min(known) <= one <= max(known))
    return [known[one].id if one in known else f"torch-{one}" for one in between]


def with_first_bad(
    check: Check, path: Sequence[str], compare: Compare, name_of: Callable[[str], str]
) -> Check:
    culprits = bisect(path, check.regressions(), compare)

    def first_bad(case: Comparison) -> tuple[str, ...]:
        return tuple(map(name_of, culprits.get(case.name, ())))

    cases = [dataclasses.replace(case, first_bad=first_bad(case)) for case in check.cases]
    results = [
        dataclasses.replace(one, first_bad=first_bad(one.as_comparison())) for one in check.results
    ]
    return dataclasses.replace(check, cases=cases, results=results)


def bisect(
    path: Sequence[str], regressions: Sequence[Comparison], compare: Compare
) -> dict[str, list[str]]:
    """For each regression between the ends of the path, the points that may be its first bad one.

    That is one point, unless some could not be told to be good or bad.
    """
    spans = {case.name: (0, len(path) - 1) for case in regressions}  # the last good, the first bad
    tried: dict[str, set[int]] = {case.name: set() for case in regressions}

    def untried(case: Comparison) -> list[int]:
        good, bad = spans[case.name]
        return [at for at in range(good + 1, bad) if at not in tried[case.name]]

    while choices := next(filter(None, map(untried, regressions)), None):
        at = choices[len(choices) // 2]
        cases = [case for case in regressions if at in untried(case)]
        for case in cases:
            tried[case.name].add(at)
        for name, is_bad in _classify(path, at, cases, compare).items():
            good, bad = spans[name]
            spans[name] = (good, at) if is_bad else (at, bad)
    return {name: list(path[good + 1 : bad + 1]) for name, (good, bad) in spans.items()}


def _classify(
    path: Sequence[str], at: int, cases: list[Comparison], compare: Compare
) -> dict[str, bool]:
    """Whether each case is bad at this point. Those that cannot be told are left out."""
    sought = {case.name: case.verdict for case in cases}
    is_bad, unsure = {}, []
    for found in compare(path[0], path[at], cases):
        if found.verdict is sought[found.name]:
            is_bad[found.name] = True
        elif found.verdict in _GOOD[sought[found.name]]:
            is_bad[found.name] = False
        elif found.verdict is not Verdict.BROKEN:
            unsure.append(found)
    if not unsure:
        return is_bad
    # A point is also good if the regression lies in the rest of the way. That takes fewer rounds
    # to show than "same", and is the only sign where an error has turned into a wrong result.
    for found in compare(path[at], path[-1], unsure):
        if found.verdict is sought[found.name]:
            is_bad[found.name] = False
    return is_bad
