"""Which of the faults that users have reported to torch show in this history."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernelwatch.analysis.judge import compare
from kernelwatch.measure import metrics
from kernelwatch.reporting.text import listed, quantity, times
from kernelwatch.results.points import Params
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.verdicts import Verdict
from kernelwatch.site import links
from kernelwatch.site.blocks import Block, Entry, TableBlock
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


def blocks(site: Site, histories: Sequence[MachineHistory]) -> list[Block]:
    """Each is judged on the machine with the most releases of those that settle it."""
    rows: list[list[Entry | str]] = []
    for report in _REPORTS:
        lengths = {one: len(_values(one, report.benchmark, report.case)) for one in histories}
        having = sorted((one for one in histories if lengths[one]), key=lambda one: -lengths[one])
        if not having:
            continue
        settling = [one for one in having if report.answer(site, one)[0] != "unknown"]
        history = settling[0] if settling else having[0]
        answer, why = report.answer(site, history)
        link = links.case_link(history, report.benchmark, _params(report.case))
        rows.append([f"pytorch#{report.issue}", report.claim, Entry(answer, link, why)])
    return [TableBlock("", ["report", "claim", "reproduces?"], rows, prose=True)] if rows else []


def _params(case: str) -> Params:
    return repr("cpu"), repr(case)


def _values(history: MachineHistory, benchmark: str, case: str) -> dict[str, float]:
    cells = {name: history.cell(name, benchmark, _params(case)) for name in history.points}
    return {name: cell.value for name, cell in cells.items() if cell and cell.value is not None}


def _where(values: dict[str, float], limit: float, size: Callable[[float], str]) -> _Answer:
    bad = [name.removeprefix("torch-") for name, value in values.items() if value > limit]
    good = [name.removeprefix("torch-") for name, value in values.items() if value <= limit]
    if not bad:
        return ("no", f"in none of {listed(good)}") if good else ("unknown", "it was not measured")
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
        "Memory grows over backward passes through sparse.mm on a CSR parameter, with its gradient"
        f" {gradient}"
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
        68326, "The norm of 1e8 float32 values is 7% off", _ERROR, "68326-long-norm", _wrong_norm
    ),
    _PublicReport(
        120229,
        "The norm of one-element rows is 26× slower than square, sum and root",
        _TIME,
        "120229-row-norm",
        _slow_row_norm,
    ),
]
