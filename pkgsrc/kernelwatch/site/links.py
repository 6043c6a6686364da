"""Where a case's page is."""

from __future__ import annotations

import re
from urllib.parse import urlencode

from kernelwatch.results import points
from kernelwatch.results.points import Params, suite_of
from kernelwatch.site.histories import MachineHistory


def case_link(history: MachineHistory, benchmark: str, params: Params) -> str:
    """There are thousands, so it leaves out what static/cases.js can do without."""
    suite, words = suite_of(benchmark), points.plain(params)
    simple = all(re.fullmatch(r"[\w.-]+", word) for word in words)
    fields = {
        "case": " ".join([suite, *words]) if simple else points.case_name(suite, params),
        "machine": history.machine,
    }
    if not history.on_releases:
        fields["axis"] = history.axis
    fields["metric"] = benchmark.rpartition(".")[2]
    return "cases.html#" + urlencode(fields, safe="(),'")
