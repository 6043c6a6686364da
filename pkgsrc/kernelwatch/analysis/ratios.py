"""The ratio of two sides' times, and how sure it is, from the rounds in which they took turns.

A shared machine's speed drifts, so a time alone says little. Two turns that lie milliseconds apart
saw the same machine, and their ratio is free of that drift. All the work is on the logarithms of
ratios, where twice as slow and twice as fast are equally far from zero.

There are two kinds of noise. Turns scatter within a round. And each round is a fresh process, whose
memory layout makes it a little faster or slower in all of its turns. More turns do not remove the
second kind, so the round is what counts as one sample:

1. A round's log ratio is the median over its turns.
2. The rounds give their trimmed mean, so that a burst of load spoils one round and not the case.
3. The confidence interval is Student's, from the scatter of the rounds. Three rounds can agree by
   chance, so that scatter is pooled with the one that their turns lead us to expect.

A pack runs this on machines without NumPy or SciPy, so Student's t is computed here.
"""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernelwatch.results.points import RatioInterval
from kernelwatch.results.runs import Samples, Stated

# Standard deviations of a log ratio.
OF_PROCESSES = 0.02  # between two processes, however many turns they take
_ASSUMED_FOR_A_TURN = 0.08  # where there are too few turns to measure it
_ASSUMED_WITHOUT_TURNS = 0.15  # of a round with a single number
_LEAST_IF_BUSY = 0.2  # of a round that other work disturbed

ENOUGH_TURNS = 4  # to measure their own scatter
_EXPECTED_SCATTER_WEIGHT = 5  # the number of rounds that the expected scatter counts for
_ERROR_OF_A_MEDIAN = 1.25  # over that of a mean, for normal noise
_DEVIATION_PER_MAD = 1.48  # a standard deviation over the median absolute deviation, likewise
_MOST_FREEDOM = 200  # beyond this, Student's t hardly changes
_LEAST_VARIANCE = 1e-10
_LARGEST_LOG = 200  # keeps the end of a useless interval from overflowing


@dataclass(frozen=True)
class Estimate:
    """Of the logarithm of a ratio."""

    log: float
    variance: float
    freedom: float  # the degrees of freedom of that variance: the fewer, the less sure it is
    rounds: int

    def interval(self, risk: float) -> RatioInterval:
        """`risk` is the probability that it misses the true ratio."""
        freedom = int(min(self.freedom + 1e-6, _MOST_FREEDOM))  # 6.9999999 is 7
        half_width = student(freedom, risk) * self.variance**0.5
        return RatioInterval(
            bounded_exp(self.log - half_width),
            bounded_exp(self.log),
            bounded_exp(self.log + half_width),
        )


class RoundRatio(NamedTuple):
    log: float
    scatter: float  # the standard deviation to expect of it


def bounded_exp(log: float) -> float:
    return math.exp(max(-_LARGEST_LOG, min(_LARGEST_LOG, log)))


# One round.


def level(turns: Samples, *, long_run: bool) -> float:
    """One round's time. A long run pays for its rare slow calls too, so there it is the mean."""
    return statistics.fmean(turns) if long_run else statistics.median(turns)


def round_log_ratio(before: Samples, after: Samples, *, long_run: bool = False) -> RoundRatio:
    """From each turn against the one beside it."""
    # A coarse timer of the user's may read zero.
    logs = [math.log(b / a) for a, b in zip(before, after, strict=False) if a > 0 and b > 0]
    if len(logs) < 2:
        return RoundRatio(_log_ratio_of_levels(before, after, long_run), _ASSUMED_WITHOUT_TURNS)
    median = statistics.median(logs)
    from_turns = _ERROR_OF_A_MEDIAN * _spread_around(median, logs) / math.sqrt(len(logs))
    scatter = math.hypot(from_turns, OF_PROCESSES)
    if long_run:
        return RoundRatio(_log_ratio_of_levels(before, after, long_run), scatter)
    return RoundRatio(median, scatter)


def _log_ratio_of_levels(before: Samples, after: Samples, long_run: bool) -> float:
    return math.log(level(after, long_run=long_run) / level(before, long_run=long_run))


def spread_of_turns(logs: Sequence[float]) -> float:
    """The standard deviation of their log ratios, measured so that a few wild ones do not count."""
    if not logs:
        return _ASSUMED_FOR_A_TURN
    return _spread_around(statistics.median(logs), logs)


def _spread_around(median: float, logs: Sequence[float]) -> float:
    count = len(logs)
    if count < ENOUGH_TURNS:
        return _ASSUMED_FOR_A_TURN
    unbiased = _DEVIATION_PER_MAD * count / (count - 0.8)  # Croux and Rousseeuw's, for few turns
    return unbiased * statistics.median([abs(log - median) for log in logs])


def growths(turns: Samples) -> Samples:
    """Estimates of the factor by which a long run slows down from its first call to its last.

    Each turn of the second half is set against its place in the first. The two lie half a run
    apart, so the square of their ratio spans the whole.
    """
    half = len(turns) // 2
    pairs = zip(turns[:half], turns[half:], strict=False)
    return tuple((late / early) ** 2 for early, late in pairs if early and late)


# Several rounds.


def estimate_from_rounds(
    rounds: Sequence[tuple[Samples, Samples]], *, busy: bool = False, long_run: bool = False
) -> Estimate:
    """Each round is the earlier side's turns and the later side's."""
    logs, scatters, turn_counts = [], [], []
    for before, after in rounds:
        log, scatter = round_log_ratio(before, after, long_run=long_run)
        logs.append(log)
        scatters.append(scatter)
        turn_counts.append(min(len(before), len(after)))
    expected = statistics.median(scatters)
    has_few_turns = not long_run and statistics.median(turn_counts) < ENOUGH_TURNS
    is_a_guess = has_few_turns or expected == _ASSUMED_WITHOUT_TURNS
    if busy:
        expected = max(expected, _LEAST_IF_BUSY)
    return pooled(logs, expected, is_a_guess=is_a_guess)


def pooled(log_ratios: Sequence[float], foreseen: float, *, is_a_guess: bool = False) -> Estimate:
    """The 20% trimmed mean of the rounds' log ratios.

    `foreseen` is the standard deviation that is expected of a round. It counts as several further
    rounds would, or as one if it was assumed and not measured.
    """
    count = len(log_ratios)
    trimmed = count // 5  # at each end
    kept = sorted(log_ratios)[trimmed : count - trimmed]
    # A trimmed mean's variance comes from the winsorised values, in which each that was trimmed
    # is replaced by the nearest that was kept.
    winsorised = [kept[0]] * trimmed + kept + [kept[-1]] * trimmed
    mean = statistics.fmean(winsorised)
    squares = sum([(value - mean) ** 2 for value in winsorised]) * count / len(kept)
    weight = 1 if is_a_guess or count == 1 else _EXPECTED_SCATTER_WEIGHT
    freedom = len(kept) - 1 + weight
    variance = (squares + weight * foreseen**2) / freedom / count
    return Estimate(statistics.fmean(kept), variance, freedom, count)


def estimate_from_stated(stated: Stated) -> Estimate:
    """The variance is worked back from the width of the stored interval."""
    quantile = student(int(min(stated.freedom, _MOST_FREEDOM)), stated.risk)
    deviation = math.log(stated.high / stated.low) / 2 / quantile
    variance = max(deviation**2, _LEAST_VARIANCE)
    return Estimate(math.log(stated.ratio), variance, stated.freedom, stated.rounds)


def summed_variance(estimates: Sequence[Estimate]) -> tuple[float, float]:
    """Of a sum or difference of independent estimates, with Satterthwaite's degrees of freedom."""
    variance = sum([one.variance for one in estimates])
    doubt = sum([one.variance**2 / one.freedom for one in estimates])
    return variance, variance**2 / doubt if doubt else 1


def quiet_time(times: Sequence[float]) -> float:
    """Other work only ever adds to a time, so this is the lower quartile."""
    return sorted(times)[len(times) // 4]


# Student's t.


@functools.cache
def student(freedom: int, risk: float) -> float:
    """The value that Student's t exceeds, either way, with this probability.

    It is found by bisecting an angle, since t = √freedom · tan(angle) makes the range finite.
    """
    freedom = max(freedom, 1)
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        angle = (low + high) / 2
        if _probability_within(freedom, angle) < 1 - risk:
            low = angle
        else:
            high = angle
    return math.sqrt(freedom) * math.tan(low)


def _probability_within(freedom: int, angle: float) -> float:
    """P(|t| < √freedom · tan(angle)), which is a finite series in the angle's cosine."""
    cosine = math.cos(angle)
    first_power = freedom % 2
    term, total = cosine**first_power, 0.0
    for power in range(first_power, freedom - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    if freedom % 2:
        return 2 / math.pi * (angle + math.sin(angle) * total)
    return math.sin(angle) * total
