"""What must be equal for two numbers of a command to be compared: its steps and its packages.

Both go into a reading's `variant`, across which the judge compares nothing. A run takes them over
from the stored rings where it can, so that its numbers continue their series.

The user's own environment changes without a commit. It gets a label, which stays for as long as the
packages that the command imports keep their versions. Installing any other changes nothing.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from kernelwatch.engine.commands.extents import Extent
from kernelwatch.engine.commands.launches import PreparedSide
from kernelwatch.environments import distributions
from kernelwatch.measure.record import Reading
from kernelwatch.results import provenance_diff
from kernelwatch.results.runs import Ring
from kernelwatch.watcher.messages import Origin, StepKind

# Details of a stored number.
STEPS, KIND, ENVIRONMENT = "steps", "step_kind", "environment"
_OF_THE_CODE = ("subject", "tunedops")

Provenance = dict[str, str]


def details(extent: Extent, label: str) -> dict[str, object]:
    found: dict[str, object] = {ENVIRONMENT: label} if label else {}
    if not extent.is_whole_script:
        found |= {STEPS: extent.position, KIND: extent.kind.name.lower()}
    return found


def variant(extent: Extent, label: str) -> str:
    return f"{extent.in_words} in the environment {label}" if label else extent.in_words


def stored_extent(rings: Sequence[Ring]) -> Extent | None:
    """That of the newest number."""
    for reading in _newest_first(rings):
        steps, kind = reading.details.get(STEPS), str(reading.details.get(KIND)).upper()
        if isinstance(steps, int) and kind in StepKind.__members__:
            return Extent(StepKind[kind], steps)
    return None


def imported_versions(side: PreparedSide, origin: Origin) -> Provenance:
    """Of each installed package that it has imported, by the name of one of its modules."""
    found = {}
    for package in distributions.installed_in(side.package_folders).values():
        imported = package.modules & origin.package_folders.keys()
        if imported and package.name != "kernelwatch":  # which only the watcher imports
            plainest = min(imported, key=lambda name: (name.startswith("_"), len(name), name))
            found[plainest] = package.version
    return found


def environment_label(seen: Sequence[Provenance], rings: Sequence[Ring]) -> str:
    """The newest stored one whose results agree with all that was `seen`, or else a new one."""
    stored: dict[str, list[Provenance]] = {}
    for reading in _newest_first(rings):
        if label := reading.details.get(ENVIRONMENT):
            stored.setdefault(label, []).append(reading.provenance)
    now = provenance_diff.in_brief(seen)
    for key in _OF_THE_CODE:
        now.pop(key, None)
    for label, provenances in stored.items():
        if all(provenance_diff.agree(now, earlier) for earlier in provenances):
            return label
    return hashlib.sha256(repr(now).encode()).hexdigest()[:6]


def _newest_first(rings: Sequence[Ring]) -> list[Reading]:
    return [side.reading for ring in reversed(rings) for side in ring.sides]
