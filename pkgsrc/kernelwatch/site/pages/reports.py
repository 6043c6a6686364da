"""Which of the faults that users have reported to torch show in this history."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from kernelwatch.analysis.judge import compare
from kernelwatch.measure import metrics
from kernelwatch.reporting.text import counted, listed, quantity, times
from kernelwatch.results.axes import RELEASES
from kernelwatch.results.points import Params
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.verdicts import Verdict
from kernelwatch.site import links
from kernelwatch.site.data import series
from kernelwatch.site.data.scripts import Json
from kernelwatch.site.histories import MachineHistory, Site

_TIME = f"reports.Report.{metrics.TIME.method_name}"
_HELD = f"reports.Report.{metrics.HELD_MEMORY.method_name}"
_ERROR = f"reports.Report.{metrics.RELATIVE_ERROR.method_name}"
_LEAK = 16e6  # bytes; twice the floor
_MUCH_SLOWER = 3
_Answer = tuple[str, str]  # yes, no or unknown, and why


@dataclass(frozen=True)
class _PublicReport:
    issue: int  # its number in torch's tracker
    claim: str
    benchmark: str
    case: str
    answer: Callable[[Site, MachineHistory], _Answer]


@dataclass(frozen=True)
class ReportStatus:
    issue: int
    claim: str
    answer: str  # yes, no or unknown
    why: str
    machine: str
    link: str
    chart: Json  # the address of its series


@dataclass(frozen=True)
class ReportsPage:
    headline: str
    reports: list[ReportStatus]  # those that reproduce come first
    chart: Json  # of the report whose benchmark has changed most


def build(site: Site) -> ReportsPage | None:
    found = [status for report in _REPORTS if (status := _status(site, report))]
    if not found:
        return None
    found.sort(key=lambda status: status.answer != "yes")
    confirmed = sum(status.answer == "yes" for status in found)
    reported = counted(len(found), "fault")
    verb = "reproduces" if confirmed == 1 else "reproduce"
    headline = f"Of {reported} that users reported to PyTorch, {confirmed} {verb}"
    charts = [status.chart for status in found]
    sized = sorted((step for step in site.steps if step.judged.ratio), key=lambda step: -step.size)
    changed = (series.address_of(site, step.series) for step in sized)
    chart = next((address for address in changed if address in charts), charts[0])
    return ReportsPage(headline, found, chart)


def _status(site: Site, report: _PublicReport) -> ReportStatus | None:
    """It is judged on the machine with the most releases of those that settle it."""
    histories = site.release_histories.get(RELEASES, [])
    lengths = {one: len(_values(one, report.benchmark, report.case)) for one in histories}
    having = sorted((one for one in histories if lengths[one]), key=lambda one: -lengths[one])
    if not having:
        return None
    settling = [one for one in having if report.answer(site, one)[0] != "unknown"]
    history = settling[0] if settling else having[0]
    answer, why = report.answer(site, history)
    case = (report.benchmark, _params(report.case))
    link, chart = links.case_link(history, *case), series.address(site, history, *case)
    return ReportStatus(report.issue, report.claim, answer, why, history.label, link, chart)


def _params(case: str) -> Params:
    return repr("cpu"), repr(case)


def _values(history: MachineHistory, benchmark: str, case: str) -> dict[str, float]:
    cells = {name: history.cell(name, benchmark, _params(case)) for name in history.points}
    return {name: cell.value for name, cell in cells.items() if cell and cell.value is not None}


def _where(values: dict[str, float], limit: float, size: Callable[[float], str]) -> _Answer:
    bad = [name.removeprefix("torch-") for name, value in values.items() if value > limit]
    good = [name.removeprefix("torch-") for name, value in values.items() if value <= limit]
    if not bad:
        if not good:
            return "unknown", "it was not measured"
        return "no", f"in no release from {good[0]} to {good[-1]}"
    worst = f"up to {size(max(values.values()))}"
    if list(values)[len(bad) - 1].endswith(bad[-1]):  # the first so many
        since = f"; gone from {good[0]} on" if good else ""
        return "yes", f"{worst}, from {bad[0]} to {bad[-1]}{since}"
    return "yes", f"{worst}, in {listed(bad)}; not in {listed(good)}"


def _slower_product(_: Site, history: MachineHistory) -> _Answer:
    case, ends = "74167-csr-product", ("torch-1.9.0", "torch-1.11.0")
    values = _values(history, _TIME, case)
    if not values.keys() >= set(ends):
        return "unknown", "it needs both 1.9.0 and 1.11.0"
    old, new = (history.cell(point, _TIME, _params(case)) for point in ends)
    judged = compare(old, new, _TIME, "seconds", Thresholds())
    if not judged.ratio:
        return "unknown", judged.reason
    answers = {Verdict.SLOWER: "yes", Verdict.INCONCLUSIVE: "unknown"}
    why = f"1.11.0 takes {judged.ratio:.2f}× as long"
    if judged.interval:
        low, high = judged.interval
        why += f" ({low:.2f} to {high:.2f})"
    return answers.get(judged.verdict, "no"), why


def _leak_report(gradient: str) -> _PublicReport:
    """`gradient` is "cleared" or "accumulated"."""
    case = f"109445-backward-{gradient}"

    def answer(_: Site, history: MachineHistory) -> _Answer:
        return _where(_values(history, _HELD, case), _LEAK, lambda v: quantity(v, "bytes"))

    claim = (
        "Memory grows over backward passes through `torch.sparse.mm` on a CSR parameter, with its"
        f" gradient {gradient}"
    )
    return _PublicReport(109445, claim, _HELD, case, answer)


def _wrong_norm(_: Site, history: MachineHistory) -> _Answer:
    return _where(_values(history, _ERROR, "68326-long-norm"), 1e-3, lambda v: f"{v:.1%} off")


def _slow_row_norm(_: Site, history: MachineHistory) -> _Answer:
    norm, by_hand = (_values(history, _TIME, f"120229-row-norm{end}") for end in ("", "-by-hand"))
    ratios = {name: norm[name] / by_hand[name] for name in norm if name in by_hand}
    return _where(ratios, _MUCH_SLOWER, lambda ratio: f"{times(ratio)} slower")


_REPORTS = [
    _PublicReport(
        74167,
        "A CSR product is about 8% slower in 1.11 than in 1.9",
        _TIME,
        "74167-csr-product",
        _slower_product,
    ),
    _leak_report("cleared"),
    _leak_report("accumulated"),
    _PublicReport(
        68326,
        "The norm of 100 million float32 values is 7% off",
        _ERROR,
        "68326-long-norm",
        _wrong_norm,
    ),
    _PublicReport(
        120229,
        "The norm of one-element rows is 26× slower than square, sum and root",
        _TIME,
        "120229-row-norm",
        _slow_row_norm,
    ),
]
