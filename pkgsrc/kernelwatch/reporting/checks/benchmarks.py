"""The check of benchmarks, as it is printed."""

from __future__ import annotations

from kernelwatch.reporting import explanations, terminal
from kernelwatch.reporting.checks import cures, words
from kernelwatch.results.verdicts import Check, Verdict


def show(check: Check, *, shows_all: bool) -> None:
    hidden = {Verdict.NOT_COMPARABLE} if shows_all else {Verdict.NOT_COMPARABLE, Verdict.SAME}
    rows = (words.row(case) for case in check.cases if case.verdict not in hidden)
    terminal.print_table("", words.HEADERS, rows)
    lines = [*explanations.explained(check), *words.gaps(check), *cures.differences(check)]
    if check.tell_apart:
        lines.append(f"  {check.tell_apart}")
    lines += [words.headline(check), f"Verdict: {words.heading(check)}.", *cures.sentences(check)]
    terminal.print_lines(lines)
