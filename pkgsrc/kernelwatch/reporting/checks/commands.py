"""The check of a user's command or script, as it is printed: within 100 columns."""

from __future__ import annotations

import re

from tabulate import tabulate

from kernelwatch.reporting import explanations, terminal
from kernelwatch.reporting.checks import cures, words
from kernelwatch.results.verdicts import Agreement, Check, Comparison, Verdict

_HEADERS = ("verdict", "", "before", "after", "ratio", "interval")
_WIDEST_LABEL = 40
_LEAST_SHOWN = 1e4  # bytes


def text(check: Check) -> str:
    said = [_note_and_cause(case) for case in check.cases]
    # A wrong result has its note already.
    results = zip(check.results, words.results(check), strict=True)
    said += [line for one, line in results if one.ignored or one.agreement is not Agreement.WRONG]
    said += [*words.first_differences(check), *words.reproducer(check), *cures.differences(check)]
    lines = [terminal.wrapped(line) for line in said if line]
    if check.tell_apart:
        lines.append(_continued(check.tell_apart))
    lines += [terminal.wrapped(f"Warning: {warning}") for warning in check.warnings]
    title = terminal.wrapped(f"{check.before.label} → {check.after.label}")
    verdict = terminal.wrapped(f"Verdict: {words.heading(check)}.")
    ending = "\n".join([verdict, *map(terminal.wrapped, cures.sentences(check))])
    return "\n\n".join(filter(None, [title, _table(check), "\n".join(lines), ending]))


def _table(check: Check) -> str:
    rows = [
        [terminal.printable(cell) for cell in words.row(case)[: len(_HEADERS)]]
        for case in check.cases
        if _has_a_row(case)
    ]
    if not rows:
        return ""
    widths = [None, _WIDEST_LABEL, None, None, None, None]
    return str(tabulate(rows, _HEADERS, "plain", disable_numparse=True, maxcolwidths=widths))


def _has_a_row(case: Comparison) -> bool:
    """Not a failure, which has no figures, nor memory that neither side takes."""
    is_nothing = case.unit == "bytes" and max(case.before or 0, case.after or 0) < _LEAST_SHOWN
    return case.verdict not in (Verdict.BROKEN, Verdict.NOT_COMPARABLE) and not is_nothing


def _note_and_cause(case: Comparison) -> str:
    note, cause = _note(case), explanations.explanation(case)
    if not note or not cause:
        return f"{case.label}: {cause}" if cause else note
    if "\n" in note:
        return f"{note}\n{cause}"
    return f"{note.removesuffix('.')}. {cause}"


def _note(case: Comparison) -> str:
    notes = [case.note] if case.note else []
    if case.first_bad:
        notes.insert(0, f"first bad: {words.any_of(case.first_bad)}")
    subject = case.label
    if case.verdict in (Verdict.BROKEN, Verdict.NOT_COMPARABLE):
        subject += f" is {case.verdict}"
    return f"{subject}: {'; '.join(notes)}" if notes else ""


def _continued(command: str) -> str:
    """Broken before an option, as a shell can read it."""
    lines = [" "]
    for part in re.split(r" (?=--)", terminal.printable(command)):
        is_quoted = "".join(lines).count("'") % 2
        if len(lines[-1]) + len(part) + 3 > terminal.WIDTH and lines[-1].strip() and not is_quoted:
            lines[-1] += " \\"
            lines.append("   ")
        lines[-1] += f" {part}"
    return "\n".join(lines)
