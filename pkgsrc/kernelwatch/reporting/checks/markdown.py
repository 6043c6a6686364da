"""A check as a comment for a pull request."""

from __future__ import annotations

import re
from collections.abc import Sequence

from kernelwatch.reporting import explanations, terminal
from kernelwatch.reporting.checks import cures, rankings, words
from kernelwatch.results.verdicts import Check, CheckReport, Comparison, Verdict

_MOST_ROWS = 100  # of each table; a comment on GitHub holds 65,536 characters
_FOLDED = (Verdict.INCONCLUSIVE, Verdict.SAME)


def comment(report: CheckReport) -> str:
    sections = [_section(check) for check in report.checks]
    if report.ranking:
        sections.insert(0, f"{_escaped(rankings.sentence(report.ranking))}\n")
    return "\n".join(sections)


def _section(check: Check) -> str:
    lines = [f"### kernelwatch: {_escaped(words.heading(check))}", ""]
    paragraphs = [words.headline(check), *cures.sentences(check)]
    if any(case.may_hide_a_slowdown for case in check.cases):
        paragraphs.append(words.remedy(check))
    lines += [f"{_escaped(paragraph)}\n" for paragraph in paragraphs]
    lines += [f"> **Warning:** {_escaped(warning)}\n" for warning in check.warnings]
    lines += [f"{_escaped(line)}\n" for line in cures.differences(check)]
    if check.tell_apart:
        lines.append(f"    {terminal.printable(check.tell_apart)}\n")
    lines += _table([case for case in check.cases if case.verdict.is_change])
    said = [*words.results(check), *words.first_differences(check)]
    said += [*explanations.explained(check), *words.reproducer(check)]
    lines += [*(f"- {_escaped(line)}" for line in said[:_MOST_ROWS]), ""]
    for verdict in _FOLDED:
        if cases := [case for case in check.cases if case.verdict is verdict]:
            summary = f"<details><summary>{len(cases)} {verdict}</summary>"
            lines += [summary, "", *_table(cases), "</details>", ""]
    lines += [f"- {_escaped(gap)}" for gap in words.gaps(check)]
    return "\n".join(lines).strip() + "\n"


def _table(cases: Sequence[Comparison]) -> list[str]:
    if not cases:
        return []
    rows = [list(words.HEADERS), ["---"] * len(words.HEADERS)]
    rows += [[_escaped(cell) for cell in words.row(case)] for case in cases[:_MOST_ROWS]]
    lines = [*(f"| {' | '.join(cells)} |" for cells in rows), ""]
    if len(cases) > _MOST_ROWS:
        lines += [f"And {len(cases) - _MOST_ROWS} more.", ""]
    return lines


def _escaped(text: str) -> str:
    """No markup, and no mention of a user either."""
    markup = r"[\\`*\[\]<>|&#~$!]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(markup, r"\\\g<0>", " ".join(text.split())).replace("@", "@\u200b")
