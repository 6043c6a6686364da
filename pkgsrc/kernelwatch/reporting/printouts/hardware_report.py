"""The text of `kernelwatch report`. Each table follows a sentence that says what it shows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kernelwatch.analysis import derived
from kernelwatch.reporting import markup, names, terminal
from kernelwatch.reporting.sentences import changes
from kernelwatch.reporting.text import counted, percent, quantity, rate, times
from kernelwatch.results.points import Params, suite_of
from kernelwatch.results.quantities import SECONDS
from kernelwatch.results.verdicts import Verdict

_ParamNames = Mapping[str, Sequence[str]]  # by benchmark

_AGAINST_THE_FASTEST = {
    None: "lowest time",
    Verdict.SLOWER: "slower",
    Verdict.SAME: "as fast",
    Verdict.FASTER: "too close to call",  # side by side it was ahead, though its figure is not
    Verdict.INCONCLUSIVE: "too close to call",
    Verdict.NOT_COMPARABLE: "none: not timed side by side",
}
_NEAR_THE_LIMIT = 0.5


@dataclass(frozen=True)
class MachineReport:
    """Its fields are the keys of `--json`."""

    machine: str
    ceilings: list[derived.Ceiling]
    shares: list[derived.Share]
    break_even: list[derived.BreakEven]
    ranks: list[derived.Ranks]
    implementations: list[derived.Implementation]


def show(report: MachineReport, machine: str, param_names: _ParamNames) -> None:
    """`machine` is a reader's name for it."""
    terminal.print_lines([f"On {machine}:", ""])
    _print_shares(report.shares, param_names)
    _print_limits(report.ceilings)
    _print_break_evens(report.break_even)
    _print_implementations(report.implementations, param_names)
    _print_ranks(report.ranks)


def _print(finding: str, headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print(terminal.wrapped(finding), flush=True)
    terminal.print_table("", headers, rows)


def _print_shares(shares: Sequence[derived.Share], param_names: _ParamNames) -> None:
    if not shares:
        return
    headers = [
        "work",
        "with",
        "device",
        "time",
        "data moved",
        "arithmetic",
        "reaches",
        "limited by",
    ]
    _print(_shares_in_a_sentence(shares), headers, [_share_row(one, param_names) for one in shares])


def _shares_in_a_sentence(shares: Sequence[derived.Share]) -> str:
    known = [one.share for one in shares if one.share is not None]
    if not known:
        return "The hardware's limits were not measured here, so these rates stand by themselves."
    near = [share for share in known if share >= _NEAR_THE_LIMIT]
    sentence = (
        f"Of {counted(len(known), 'benchmark')}, {len(near):,} came to {percent(_NEAR_THE_LIMIT)}"
        " or more of the speed that the hardware allows."
    )
    if max(known) > 1:
        sentence += " Data that stays in a cache can pass the limit of main memory."
    return sentence


def _share_row(share: derived.Share, param_names: _ParamNames) -> list[str]:
    case = (share.benchmark, param_names.get(share.benchmark, ()), share.params)
    words = names.describe(*case)
    return [
        markup.unmarked(changes.subject(*case)),
        words.inputs,
        _device(words.device),
        _time(share.seconds),
        rate(share.bytes_per_second, derived.BANDWIDTH),
        rate(share.operations_per_second, "") if share.operations_per_second else "",
        "" if share.share is None else percent(share.share),
        _limit(share.bound) if share.bound else "",
    ]


def _print_limits(limits: Sequence[derived.Ceiling]) -> None:
    if not limits:
        return
    rows = [
        [
            _device(one.device),
            _limit(one.limit),
            rate(one.measured, one.limit),
            rate(one.paper, one.limit),
        ]
        for one in limits
    ]
    finding = "The hardware's limits are the highest rates that torch has reached on it."
    _print(finding, ["device", "limit", "measured", "on paper"], rows)


def _print_break_evens(found: Sequence[derived.BreakEven]) -> None:
    if not found:
        return
    replays = [one.replays for one in found if one.replays]
    finding = f"A CUDA graph is faster for {len(replays)} of {counted(len(found), 'piece')} of work"
    if replays:
        finding += f", and pays for its capture within {counted(max(replays), 'replay')}"
    rows = [
        [
            names.parameter("launches.Graph", "work", one.work),
            _time(one.stream_seconds),
            _time(one.graph_seconds),
            _time(one.setup_seconds),
            str(one.replays or "never"),
        ]
        for one in found
    ]
    headers = [
        "work",
        "on a stream",
        "as a CUDA graph",
        "making the CUDA graph",
        "replays to pay off",
    ]
    _print(f"{finding}.", headers, rows)


def _print_implementations(
    found: Sequence[derived.Implementation], param_names: _ParamNames
) -> None:
    if not found:
        return
    rows = []
    for one in found:
        words = names.describe(one.benchmark, param_names.get(one.benchmark, ()), one.params)
        rows.append(
            [
                suite_of(one.benchmark),
                words.inputs,
                _device(words.device),
                one.name,
                _time(one.seconds),
                times(one.over_fastest),
                _AGAINST_THE_FASTEST[one.verdict],
            ]
        )
    headers = ["operator", "with", "device", "implementation", "time", "over the lowest", "verdict"]
    _print("Each operator's implementations are set against its fastest.", headers, rows)


def _print_ranks(found: Sequence[derived.Ranks]) -> None:
    if not found:
        return
    rows = [
        [*_all_reduce(one.params), _time(one.slowest), ", ".join(map(_time, one.each))]
        for one in found
    ]
    finding = "An all-reduce takes as long as its slowest process."
    _print(finding, ["all-reduce with", "device", "time", "of each process"], rows)


def _all_reduce(params: Params) -> tuple[str, str]:
    words = names.describe("allreduce.AllReduce", (), params)
    return words.inputs, _device(words.device)


def _device(device: str) -> str:
    return names.device(device).removeprefix("the ") if device else ""


def _limit(limit: str) -> str:
    return "memory bandwidth" if limit == derived.BANDWIDTH else f"{limit} arithmetic"


def _time(seconds: float) -> str:
    return quantity(seconds, SECONDS)
