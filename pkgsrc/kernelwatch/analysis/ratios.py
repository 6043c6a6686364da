"""From the rounds of two sides to their ratio. A pack runs this, so it needs no SciPy."""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from kernelwatch.results.runs import Samples, Stated

# Standard deviations of a log ratio: of a turn where too few tell, of two processes' luck apart
# from their turns, of a round that took none, and the least of a round on a busy machine.
_OF_A_TURN, OF_PROCESSES, _WITHOUT_TURNS, _IF_BUSY = 0.08, 0.02, 0.15, 0.2
ENOUGH_TURNS = 4  # to tell their own scatter
_FORESEEN_WEIGHT = 5  # rounds that the scatter foreseen from the turns counts for
_MOST_FREEDOM = 200
_LEAST_VARIANCE = 1e-10


@dataclass(frozen=True)
class Estimate:
    log: float
    variance: float
    freedom: float
    rounds: int

    def interval(self, risk: float) -> tuple[float, float, float]:
        """The low end, the ratio and the high end."""
        reach = student(int(min(self.freedom + 1e-6, _MOST_FREEDOM)), risk) * self.variance**0.5
        ends = (self.log - reach, self.log, self.log + reach)
        low, ratio, high = (math.exp(max(-200, min(200, end))) for end in ends)
        return low, ratio, high


def round_log_ratio(
    before: Samples, after: Samples, *, long_run: bool = False
) -> tuple[float, float]:
    """The log ratio, from each turn against the one beside it, and the scatter to expect of it."""
    # A coarse timer of the user's may read zero.
    logs = [math.log(b / a) for a, b in zip(before, after, strict=False) if a > 0 and b > 0]
    whole = math.log(level(after, long_run=long_run) / level(before, long_run=long_run))
    if len(logs) < 2:
        return whole, _WITHOUT_TURNS
    scatter = math.hypot(1.25 * spread_of_turns(logs) / math.sqrt(len(logs)), OF_PROCESSES)
    return whole if long_run else statistics.median(logs), scatter


def spread_of_turns(logs: Sequence[float]) -> float:
    """The standard deviation of their log ratios, which a few wild ones do not move."""
    if len(logs) < ENOUGH_TURNS:
        return _OF_A_TURN
    middle = statistics.median(logs)
    unbiased = 1.48 * len(logs) / (len(logs) - 0.8)  # Croux and Rousseeuw's, for few turns
    return unbiased * statistics.median(abs(log - middle) for log in logs)


def level(turns: Samples, *, long_run: bool) -> float:
    return statistics.fmean(turns) if long_run else statistics.median(turns)


def growths(turns: Samples) -> Samples:
    """Each turn of the second half against its place in the first, scaled to the whole run."""
    half = len(turns) // 2
    return tuple((b / a) ** 2 for a, b in zip(turns[:half], turns[half:], strict=False) if a and b)


def estimate_from_rounds(
    rounds: Sequence[tuple[Samples, Samples]], *, busy: bool = False, long_run: bool = False
) -> Estimate:
    each = [round_log_ratio(*pair, long_run=long_run) for pair in rounds]
    foreseen = statistics.median(scatter for _, scatter in each)
    turns = statistics.median(min(map(len, pair)) for pair in rounds)
    is_a_guess = foreseen == _WITHOUT_TURNS or (turns < ENOUGH_TURNS and not long_run)
    if busy:
        foreseen = max(foreseen, _IF_BUSY)
    return pooled([log for log, _ in each], foreseen, is_a_guess=is_a_guess)


def pooled(log_ratios: Sequence[float], foreseen: float, *, is_a_guess: bool = False) -> Estimate:
    """The 20% trimmed mean of the rounds, so that a burst of load spoils one and not the case.

    A few rounds say little about their own scatter, so it is pooled with the `foreseen` one.
    """
    logs, count, cut = sorted(log_ratios), len(log_ratios), len(log_ratios) // 5
    kept = logs[cut : count - cut]
    winsorised = [min(max(value, kept[0]), kept[-1]) for value in logs]
    mean = statistics.fmean(winsorised)
    squares = sum((value - mean) ** 2 for value in winsorised) * count / len(kept)
    weight = 1 if is_a_guess or count == 1 else _FORESEEN_WEIGHT
    freedom = len(kept) - 1 + weight
    variance = (squares + weight * foreseen**2) / freedom / count
    return Estimate(statistics.fmean(kept), variance, freedom, count)


def estimate_from_stated(stated: Stated) -> Estimate:
    quantile = student(int(min(stated.freedom, _MOST_FREEDOM)), stated.risk)
    variance = max((math.log(stated.high / stated.low) / 2 / quantile) ** 2, _LEAST_VARIANCE)
    return Estimate(math.log(stated.ratio), variance, stated.freedom, stated.rounds)


def quiet_time(times: Sequence[float]) -> float:
    """Other work only ever adds to a time, so this is the lower quartile."""
    return sorted(times)[len(times) // 4]


@functools.cache
def student(freedom: int, risk: float) -> float:
    """The value that Student's t exceeds, either way, with this probability."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        angle = (low + high) / 2
        low, high = (angle, high) if _within(max(freedom, 1), angle) < 1 - risk else (low, angle)
    return math.sqrt(max(freedom, 1)) * math.tan(low)


def _within(freedom: int, angle: float) -> float:
    """P(|t| < √freedom · tan(angle)), which is a finite series in the angle's cosine."""
    odd, cosine = freedom % 2, math.cos(angle)
    term, total = cosine**odd, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    return 2 / math.pi * (angle + math.sin(angle) * total) if odd else math.sin(angle) * total
