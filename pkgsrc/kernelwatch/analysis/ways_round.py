"""Another call that gives the same result, and was measured to do better at the same point."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kernelwatch.measure.record import Outcome
from kernelwatch.results.points import Cell, Params, plain
from kernelwatch.workloads.message_passing import calls

_WORTH_IT = 1.2
_LAYOUTS = ["torch_coo", "torch_csr", "torch_csr_reduce"]  # of torch's own spmm
_SUITES = {name: f"message_passing.{suite}" for suite, own in calls.SUITES.items() for name in own}


@dataclass(frozen=True)
class WayRound:
    name: str  # a call, or a backend
    factor: float | None  # by which it does better; None where the case has no number


def of(
    benchmark: str, params: Params, cell_of: Callable[[str, Params], Cell | None]
) -> WayRound | None:
    """The best. Times count only if they took turns, and their intervals lie apart."""
    own = cell_of(benchmark, params)
    if not own or not benchmark.endswith(("_time", "_memory")) or "prepare" in benchmark:
        return None
    found = []
    for name, its_benchmark, its_params in _equivalents(benchmark, params):
        other = cell_of(its_benchmark, its_params)
        if other and other.value and (own.value is None or _beats(other, own, benchmark)):
            found.append((other.value, name))
    if not found or (own.value is None and own.reading.outcome is not Outcome.WRONG):
        return None
    value, name = min(found)
    return WayRound(name, own.value and own.value / value)


def _equivalents(benchmark: str, params: Params) -> Iterator[tuple[str, str, Params]]:
    suite, _, method = benchmark.rpartition(".")
    groups = [_LAYOUTS] if suite.startswith("spmm.") else calls.EQUIVALENTS
    for at, value in enumerate(plain(params)):
        for name in (name for group in groups if value in group for name in group):
            changed = (*params[:at], repr(name), *params[at + 1 :])
            yield name, f"{_SUITES.get(name, suite)}.{method}", changed


def _beats(other: Cell, own: Cell, benchmark: str) -> bool:
    if not own.value or not other.value or own.value < _WORTH_IT * other.value:
        return False
    if benchmark.endswith("_memory"):
        return own.basis == other.basis
    slow, quick = own.pairing, other.pairing
    if not (slow and quick and slow.company and slow.company == quick.company):
        return False
    return quick.interval[1] * quick.fixed_seconds < slow.interval[0] * slow.fixed_seconds
