"""In which releases the faults that users have reported to torch show."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto

from kernelwatch.analysis.judge import compare
from kernelwatch.measure import metrics
from kernelwatch.reporting import names
from kernelwatch.reporting.text import counted, percent, quantity, times
from kernelwatch.results.axes import RELEASES
from kernelwatch.results.points import Params
from kernelwatch.results.quantities import SECONDS, Thresholds
from kernelwatch.results.verdicts import Verdict
from kernelwatch.site import links
from kernelwatch.site.histories import MachineHistory, Site

_TIME = f"reports.Report.{metrics.TIME.method_name}"
_HELD = f"reports.Report.{metrics.HELD_MEMORY.method_name}"
_ERROR = f"reports.Report.{metrics.RELATIVE_ERROR.method_name}"
_LEAK = 16e6  # bytes; twice the floor
_MOST_ERROR = 1e-3
_MUCH_SLOWER = 3

# By release, the size of the fault, or 0 if it is free of it. One that is not known is left out.
_Sizes = Mapping[str, float]


class ReportOutcome(Enum):
    """In the order of the page."""

    NOT_FIXED = auto()
    FIXED = auto()
    REPRODUCED = auto()  # but it is not known whether the newest release has it
    NOT_REPRODUCED = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class _PublicReport:
    issue: int  # its number in torch's tracker
    claim: str
    benchmark: str
    case: str
    sizes: Callable[[MachineHistory], _Sizes]
    in_words: Callable[[float], str]  # of a size
    remark: Callable[[MachineHistory], str] = lambda _: ""


@dataclass(frozen=True)
class ReleaseRun:
    """Neighbouring releases that all have a fault, or are all free of it, or are all not known."""

    versions: list[str]
    has_fault: bool | None
    text: str


@dataclass(frozen=True)
class ReportStatus:
    issue: int
    claim: str
    outcome: ReportOutcome
    tag: str  # the outcome in words
    remark: str
    machine: str
    link: str
    runs: list[ReleaseRun]


@dataclass(frozen=True)
class ReportsPage:
    headline: str
    versions: list[str]  # of torch, the oldest first
    reports: list[ReportStatus]


def build(site: Site) -> ReportsPage | None:
    """Each report is judged on the machine that knows it for the most releases."""
    histories = site.release_histories.get(RELEASES, [])
    chosen = {}
    for report in _REPORTS:
        having = [one for one in histories if _values(one, report.benchmark, report.case)]
        known = {one: len(report.sizes(one)) for one in having}
        if known:
            chosen[report] = max(known, key=known.__getitem__)
    if not chosen:
        return None
    measured = {name for history in chosen.values() for name in history.points}
    releases = [row.name for row in site.rows.axes[RELEASES] if row.name in measured]
    found = [_status(report, history, releases) for report, history in chosen.items()]
    found.sort(key=lambda status: list(ReportOutcome).index(status.outcome))
    return ReportsPage(_headline(found), list(map(names.version, releases)), found)


def _headline(found: list[ReportStatus]) -> str:
    outcomes = [status.outcome for status in found]
    live, fixed = outcomes.count(ReportOutcome.NOT_FIXED), outcomes.count(ReportOutcome.FIXED)
    reported = f"{counted(len(found), 'fault')} that users reported to PyTorch"
    reproduced = live + fixed + outcomes.count(ReportOutcome.REPRODUCED)
    headline = f"We reproduced {reproduced} of {reported}"
    if live:
        return f"{headline}, and the newest torch still has {live}"
    return headline


def _status(report: _PublicReport, history: MachineHistory, releases: list[str]) -> ReportStatus:
    sizes = report.sizes(history)
    outcome, tag = _outcome(sizes, newest=releases[-1])
    return ReportStatus(
        report.issue,
        report.claim,
        outcome,
        tag,
        report.remark(history),
        history.label,
        links.case_link(history, report.benchmark, _params(report.case)),
        _runs(report, sizes, releases),
    )


def _outcome(sizes: _Sizes, newest: str) -> tuple[ReportOutcome, str]:
    if not sizes:
        return ReportOutcome.UNKNOWN, "cannot tell"
    if not any(sizes.values()):
        return ReportOutcome.NOT_REPRODUCED, "not reproduced"
    free_since = list(itertools.takewhile(lambda name: not sizes[name], reversed(list(sizes))))
    if free_since:
        return ReportOutcome.FIXED, f"fixed in {names.version(free_since[-1])}"
    if newest in sizes:
        return ReportOutcome.NOT_FIXED, "not fixed"
    return ReportOutcome.REPRODUCED, f"seen in {names.version(list(sizes)[-1])}"


def _runs(report: _PublicReport, sizes: _Sizes, releases: list[str]) -> list[ReleaseRun]:
    has_it = {name: size > 0 for name, size in sizes.items()}
    runs = []
    for has_fault, alike in itertools.groupby(releases, has_it.get):
        own = list(alike)
        if has_fault is None:
            text = "not known"
        elif not has_fault:
            text = "no fault"
        else:
            worst = report.in_words(max(sizes[name] for name in own))
            text = f"up to {worst}" if len(own) > 1 else worst
        runs.append(ReleaseRun(list(map(names.version, own)), has_fault, text))
    return runs


# The rule of each report.


def _params(case: str) -> Params:
    return repr("cpu"), repr(case)


def _values(history: MachineHistory, benchmark: str, case: str) -> dict[str, float]:
    cells = {name: history.cell(name, benchmark, _params(case)) for name in history.points}
    return {name: cell.value for name, cell in cells.items() if cell and cell.value is not None}


def _beyond(limit: float, values: Mapping[str, float]) -> _Sizes:
    return {name: value if value > limit else 0 for name, value in values.items()}


def _slower_product(history: MachineHistory) -> _Sizes:
    """Against 1.9.0. The releases after the reported one only say whether the fault has lasted."""
    case, good, reported = "74167-csr-product", "torch-1.9.0", "torch-1.11.0"
    timed = list(_values(history, _TIME, case))
    if good not in timed or reported not in timed:
        return {}
    sizes = {}
    for name in timed[timed.index(reported) :]:
        old, new = (history.cell(point, _TIME, _params(case)) for point in (good, name))
        judged = compare(old, new, _TIME, SECONDS, Thresholds())
        if judged.ratio and judged.verdict is Verdict.SLOWER:
            sizes[name] = judged.ratio - 1
        elif judged.verdict in (Verdict.SAME, Verdict.FASTER):
            sizes[name] = 0
        if not sizes.get(reported):
            break
    return sizes


def _leak(history: MachineHistory, gradient: str = "accumulated") -> _Sizes:
    return _beyond(_LEAK, _values(history, _HELD, f"109445-backward-{gradient}"))


def _leak_with_a_cleared_gradient(history: MachineHistory) -> str:
    sizes = _leak(history, "cleared")
    if not sizes:
        return ""
    verb = "also grows" if any(sizes.values()) else "does not grow"
    return f"It {verb} if you clear the gradient after each pass."


def _wrong_norm(history: MachineHistory) -> _Sizes:
    return _beyond(_MOST_ERROR, _values(history, _ERROR, "68326-long-norm"))


def _slow_row_norm(history: MachineHistory) -> _Sizes:
    norm, by_hand = (_values(history, _TIME, f"120229-row-norm{end}") for end in ("", "-by-hand"))
    ratios = {name: norm[name] / by_hand[name] for name in norm if name in by_hand}
    return _beyond(_MUCH_SLOWER, ratios)


_REPORTS = [
    _PublicReport(
        109445,
        "Memory grows as the gradient of a CSR parameter accumulates through `torch.sparse.mm`",
        _HELD,
        "109445-backward-accumulated",
        _leak,
        lambda size: f"{quantity(size, 'bytes')} left allocated",
        _leak_with_a_cleared_gradient,
    ),
    _PublicReport(
        68326,
        "`torch.norm` of 100 million float32 values is inaccurate",
        _ERROR,
        "68326-long-norm",
        _wrong_norm,
        lambda error: f"{percent(error)} off",
    ),
    _PublicReport(
        120229,
        "`torch.norm` of one-element rows is far slower than `x.square().sum(1).sqrt()`",
        _TIME,
        "120229-row-norm",
        _slow_row_norm,
        lambda ratio: f"{times(ratio)} slower",
    ),
    _PublicReport(
        74167,
        "`torch.mm` on a CSR matrix became slower after torch 1.9",
        _TIME,
        "74167-csr-product",
        _slower_product,
        lambda share: f"{share:.0%} slower",
    ),
]
