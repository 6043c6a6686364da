"""What differs between the sides of a check, and the cures that a bisection has found."""

from __future__ import annotations

from collections import defaultdict

from kernelwatch.reporting.checks import words
from kernelwatch.reporting.text import counted, listed, quantity, ratio
from kernelwatch.results.verdicts import Check, Comparison, Cure, Verdict


def differences(check: Check) -> list[str]:
    """The last line leads up to `check.tell_apart`, if there is one."""
    lines = []
    if check.packages:
        lines.append(f"Packages that differ: {', '.join(check.packages)}.")
    if check.other_differences:
        lines.append(f"Settings that differ: {', '.join(check.other_differences)}.")
    if check.tell_apart and "--bisect" in check.tell_apart.split():
        lines.append("To find which of them is to blame, run:")
    elif check.tell_apart:
        first = check.packages[0].partition(" ")[0]
        lines.append(f"To see whether a change comes from {first}, hold the others at one version:")
    return lines


def sentences(check: Check) -> list[str]:
    """One for each cure, with all that it cures."""
    by_changes: dict[tuple[str, ...], list[Cure]] = defaultdict(list)
    for cure in check.cures:
        by_changes[cure.changes].append(cure)
    return [
        _found(check, cures) if changes else _not_found(cures)
        for changes, cures in by_changes.items()
    ]


def _found(check: Check, cures: list[Cure]) -> str:
    changes = listed(list(cures[0].changes))
    if cures[0].companions:
        changes += f" (and {listed(list(cures[0].companions))}, to go with it)"
    effects = dict.fromkeys(_effect(cure, check.before.label) for cure in cures)
    return f"Cure: with {changes}, {check.after.label} {listed(list(effects))}."


def _effect(cure: Cure, earlier: str) -> str:
    regression, measured = cure.regression, cure.measured
    if not regression.unit:
        return f"gives the same results as {earlier}"
    if regression.verdict is Verdict.BROKEN:
        return "works again" if regression.label else f"runs {words.label(regression)} again"
    if measured and measured.verdict.is_worse:
        return f"is much nearer to {earlier} ({_figure(measured)})"
    if measured and measured.may_hide_a_slowdown:
        return f"is no longer found worse than {earlier}, within wide limits ({_figure(measured)})"
    claims = {"seconds": "is as fast as", "bytes": "needs no more memory than"}
    claim = f"{claims.get(regression.unit, 'is no worse than')} {earlier}"
    return f"{claim} ({_figure(measured)})" if measured and measured.ratio else claim


def _figure(measured: Comparison) -> str:
    if not measured.ratio:
        return f"{words.label(measured)}: {quantity(measured.after or 0, measured.unit)}"
    text = f"{words.label(measured)}: {ratio(measured.ratio)}×"
    if measured.interval and measured.unit == "seconds":
        text += f", from {' to '.join(map(ratio, measured.interval))}"
    return text


def _not_found(cures: list[Cure]) -> str:
    subject = listed([words.label(cure.regression) for cure in cures])
    if not any(cure.is_repeatable for cure in cures):
        return (
            f"No cure was found for {subject}, as the change did not show again in the bisection."
        )
    tried = "The sides differ in no package or setting that can be moved."
    if cures[0].suspects:
        tried = f"It stays with {counted(cures[0].suspects, 'difference')} undone."
    if cures[0].unmovable:
        tried += f" That leaves {listed(list(cures[0].unmovable))}."
    return f"No cure was found for {subject}. {tried}"
