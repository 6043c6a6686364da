"""What an upgrade's answer says of libraries that do not work with a release of torch."""

from __future__ import annotations

from kernelwatch.measure import libraries
from kernelwatch.project import compatibility
from kernelwatch.project.releases import Release
from kernelwatch.reporting import compatible_sets, names
from kernelwatch.reporting.text import capitalised
from kernelwatch.results.axes import RELEASES
from kernelwatch.site.data.scripts import Json
from kernelwatch.site.histories import Site


def with_torch(site: Site, row: Release) -> dict[str, Json]:
    """By library, where its newest release that was tried fails. That is the one pip installs."""
    if row.axis != RELEASES or row.label:
        return {}
    table, found = site.compatibility, {}
    for library in table.versions:
        trials = table.trials_with_torch(row.torch, library)
        newest = trials[-1]
        if not newest.outcome.is_failure:
            continue
        label = libraries.library_by_distribution(library).label
        failing = [f"{library}=={one.pair.version}" for one in trials if one.outcome.is_failure]
        statement = compatible_sets.statement(newest)
        ways_out = compatible_sets.ways_out(table, newest).removeprefix(statement).lstrip(":. ")
        found[label] = {
            "library": label,
            "statement": statement,
            "waysOut": capitalised(ways_out),
            "explainsErrors": any(one in (*row.packages, *row.extensions) for one in failing),
        }
    return found


def newest_torch_for(site: Site, row: Release) -> str:
    """A sentence for a library's release, unless that runs with the newest torch."""
    if row.axis == RELEASES:
        return ""
    torches = [one.torch for one in site.rows.axes[RELEASES] if not one.label]
    usable = [torch for torch in torches if compatibility.runs(row.axis, row.version, torch)]
    newest = site.compatibility.newest_torch(row.axis, row.version)
    trials = site.compatibility.trials_of_release(row.axis, row.version)
    if not newest or not trials[-1].outcome.is_failure:  # then only the rules know
        newest = usable[-1] if usable else None
    if not newest or newest == torches[-1]:
        return ""
    return f"The newest torch that works with {names.point(row.name)} is {newest}."
