"""A check as JUnit XML, which CI services show as test results."""

from __future__ import annotations

import re
from xml.etree import ElementTree

from kernelwatch.reporting import explanations
from kernelwatch.reporting.checks import cures, rankings, words
from kernelwatch.results.verdicts import Agreement, Check, CheckReport, Comparison, Verdict


def document(report: CheckReport, *, strict: bool) -> str:
    suites = [_suite(check, strict=strict) for check in report.checks]
    if report.ranking:
        _add_text(suites[0], "system-out", rankings.sentence(report.ranking))
    root = suites[0]
    if len(suites) > 1:
        root = ElementTree.Element("testsuites")
        root.extend(suites)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _suite(check: Check, *, strict: bool) -> ElementTree.Element:
    suite = ElementTree.Element("testsuite", name=_legal(f"kernelwatch {words.headline(check)}"))
    for case in check.cases:
        element = _add_case(suite, case.owner, case.name.removeprefix(f"{case.owner}."))
        if tag := _tag_unless_passed(case, strict=strict):
            ElementTree.SubElement(element, tag, message=_legal(_described(case)))
        else:
            _add_text(element, "system-out", _described(case))
    for result in check.results:
        if result.fails_the_gate and result.agreement is Agreement.DIFFERENT:
            element = _add_case(suite, result.name, "results")
            ElementTree.SubElement(element, "failure", message=_legal(result.note))
    suite.set("tests", str(len(suite)))
    for total, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(total, str(len(suite.findall(f"testcase/{tag}"))))
    suite.set("time", str(check.seconds))
    said = [words.heading(check), *words.results(check), *words.first_differences(check)]
    said += [*words.reproducer(check), *cures.differences(check)]
    said += filter(None, [check.tell_apart, *cures.sentences(check)])
    _add_text(suite, "system-out", "\n".join(said))
    _add_text(suite, "system-err", "\n".join(check.warnings))
    return suite


def _tag_unless_passed(case: Comparison, *, strict: bool) -> str | None:
    """An inconclusive case never passes. It is an error where the check exits 2 for it."""
    if case.fails_the_gate:
        return "failure"
    if case.may_hide_a_slowdown or (case.verdict is Verdict.INCONCLUSIVE and strict):
        return "error"
    if case.verdict in (Verdict.INCONCLUSIVE, Verdict.NOT_COMPARABLE):
        return "skipped"
    return None


def _described(case: Comparison) -> str:
    cells = dict(zip(words.HEADERS, words.row(case), strict=True))
    cells["operators:"] = explanations.explanation(case)
    return ", ".join(f"{name} {cell}" for name, cell in cells.items() if cell)


def _add_case(suite: ElementTree.Element, owner: str, name: str) -> ElementTree.Element:
    return ElementTree.SubElement(suite, "testcase", classname=_legal(owner), name=_legal(name))


def _add_text(parent: ElementTree.Element, tag: str, text: str) -> None:
    ElementTree.SubElement(parent, tag).text = _legal(text)


def _legal(text: str) -> str:
    """XML has no way to write most control characters."""
    return re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)
