"""Where a case's page is."""

from __future__ import annotations

import re
from urllib.parse import urlencode

from kernelwatch.analysis.steps import Step
from kernelwatch.results import points
from kernelwatch.results.points import Params, suite_of
from kernelwatch.site.histories import MachineHistory


def case_link(
    history: MachineHistory, benchmark: str, params: Params, *, before: str = "", after: str = ""
) -> str:
    """There are thousands, so it leaves out what static/cases.js can do without.

    `before` and `after` are the ends of the step that the page is to repeat.
    """
    suite, words = suite_of(benchmark), points.plain(params)
    simple = all(re.fullmatch(r"[\w.-]+", word) for word in words)
    fields = {
        "case": " ".join([suite, *words]) if simple else points.case_name(suite, params),
        "machine": history.machine,
    }
    if not history.on_releases:
        fields["axis"] = history.axis
    fields["metric"] = benchmark.rpartition(".")[2]
    if after:
        fields["at"] = after
    if before:
        fields["from"] = before
    return "cases.html#" + _query(**fields)


def upgrade_link(history: MachineHistory, before: str, after: str) -> str:
    return "upgrade.html#" + _query(**{"machine": history.machine, "from": before, "to": after})


def step_link(history: MachineHistory, step: Step) -> str:
    """Two steps of a case can end at one point, so it names both ends."""
    series = step.series
    return case_link(
        history, series.benchmark, series.params, before=step.before.name, after=step.after.name
    )


def _query(**fields: str) -> str:
    return urlencode(fields, safe="(),'")
