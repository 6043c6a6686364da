"""A command's time: for a step, for its start-up, or as a whole.

A step's time is the mean over all that was watched, so validations and checkpoints are in it. A
change counts only where fresh processes have shown it again over the same steps.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
import statistics
from collections.abc import Sequence

from kernelwatch.analysis import judge, ratios
from kernelwatch.analysis.commands import validations
from kernelwatch.analysis.commands.measured import (
    PLAIN_FACTOR,
    ROUNDS_TO_CONFIRM,
    Measured,
    longest_first,
)
from kernelwatch.analysis.ratios import Estimate
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.traces import Round, Trace
from kernelwatch.results.verdicts import MUST_RULE_OUT, Verdict
from kernelwatch.watcher.messages import WARM_UP

START_UP_FLOOR = 1.5  # seconds; a smaller change is nothing to a training run
_BLOCKS = 10  # of equally many steps, whose ratios tell a round's scatter
_LATE_FACTOR = 1.15  # by which steps that only one round has reached must differ, to be repeated
_WIDE_AT_FIRST = 1.15  # an interval that ends above this gets a third round
_OF_A_START = 0.06  # the standard deviation of a log ratio, where a process gives one sample
_GROWTH_CORRELATION = 0.9  # one jump halfway has 0.87


def step_time(rounds: Sequence[Round], thresholds: Thresholds) -> Measured:
    timed = [one for one in longest_first(rounds) if one.steps > WARM_UP]
    if not timed:
        return Measured(Verdict.INCONCLUSIVE)
    longest = timed[0]
    before = longest.before.seconds_between(WARM_UP, longest.reach) / (longest.steps - WARM_UP)
    if len(timed) == 1:
        ratio = math.exp(_log_ratio(longest, longest.reach))
        found = Measured(Verdict.INCONCLUSIVE, 1, ratio=ratio, in_doubt_until=longest.reach)
    else:
        found = (
            _confirmed_change(timed, thresholds)
            or _change_in_validations(timed, thresholds)
            or _without_a_change(timed, thresholds)
        )
        found = _with_growth(found, timed, thresholds)
    return dataclasses.replace(found, before=before, after=before * (found.ratio or 1))


def typical_step(trace: Trace) -> float:
    """The median, which leaves out what comes only now and then."""
    readings = itertools.pairwise(zip(trace.positions, trace.clocks, strict=True))
    steps = [
        (ended - began) / (end - start)
        for (start, began), (end, ended) in readings
        if start >= WARM_UP and end <= trace.steps
    ]
    return statistics.median(steps or [0.0])


def start_up_time(rounds: Sequence[Round], thresholds: Thresholds) -> Measured | None:
    """The first round fills caches, and so counts only while it is the only one."""
    started = [one for one in rounds if one in longest_first(rounds) and one.steps >= WARM_UP]
    if not started:
        return None
    timed = [one for one in started[1:] if one.is_start_timed]
    counted = timed or started[-1:]
    samples = [(one.before.clock_at(WARM_UP), one.after.clock_at(WARM_UP)) for one in counted]
    found = _compared_samples(samples, thresholds)
    if abs((found.after or 0) - (found.before or 0)) < START_UP_FLOOR:
        looks_slower = (found.ratio or 1) > _WIDE_AT_FIRST
        note = f"a change of less than {START_UP_FLOOR} s counts as none" if looks_slower else ""
        return dataclasses.replace(found, verdict=Verdict.SAME, interval=None, note=note)
    if len(timed) >= 2 and found.verdict.is_change:
        return found
    looks_changed = not 1 / MUST_RULE_OUT < (found.ratio or 1) < MUST_RULE_OUT
    is_in_doubt = looks_changed and len(timed) < ROUNDS_TO_CONFIRM
    return dataclasses.replace(
        found,
        verdict=Verdict.INCONCLUSIVE,
        in_doubt_until=started[0].reach if is_in_doubt else None,
    )


def whole_time(rounds: Sequence[Round], thresholds: Thresholds) -> Measured:
    """From the import of torch to the end, for a command with too few steps."""
    complete = [one for one in rounds if one.is_complete]
    timed = [one for one in complete if one.is_start_timed]
    samples = [(_whole(one.before), _whole(one.after)) for one in timed or complete]
    found = _compared_samples(samples, thresholds)
    if found.interval and found.ratio:
        if found.verdict.is_change and _has_enough_rounds(len(timed), math.log(found.ratio)):
            return found
        if not _looks_changed(math.log(found.ratio), thresholds) and not _is_wide(found):
            return found
    end = max(trace.position for trace in complete[0].sides)
    return dataclasses.replace(found, verdict=Verdict.INCONCLUSIVE, in_doubt_until=end)


def _whole(trace: Trace) -> float:
    return max(trace.clocks[-1] - (trace.torch_imported_at or 0), 1e-3)


def _compared_samples(samples: Sequence[tuple[float, float]], thresholds: Thresholds) -> Measured:
    logs = [math.log(after / before) for before, after in samples]
    found = _judged(ratios.pooled(logs, _OF_A_START), thresholds)
    if len(samples) < 2:
        found = dataclasses.replace(found, verdict=Verdict.INCONCLUSIVE, interval=None)
    before = statistics.median(before for before, _ in samples)
    return dataclasses.replace(found, before=before, after=before * (found.ratio or 1))


def _confirmed_change(timed: Sequence[Round], thresholds: Thresholds) -> Measured | None:
    """It must show in the steps that several rounds share, and in all of the longest round."""
    longest = timed[0]
    for reach in dict.fromkeys(one.reach for one in timed[1:]):
        sharing = [one for one in timed if one.reach >= reach]
        shared = _estimate_over_same_steps(sharing, reach)
        whole = _judged(_over_all_steps(shared, longest, reach), thresholds)
        is_change = whole.verdict.is_change and whole.verdict is _judged(shared, thresholds).verdict
        if is_change and _has_enough_rounds(len(sharing), shared.log):
            return whole
    return None


def _over_all_steps(shared: Estimate, longest: Round, reach: int) -> Estimate:
    """Moved by what the longest round has seen beyond `reach`.

    Where further steps dilute a change, as a pause between epochs does, they dilute its noise too.
    """
    until_reach, whole = _log_ratio(longest, reach), _log_ratio(longest, longest.reach)
    if 0 < whole * until_reach < until_reach**2:
        left = whole / until_reach
        return dataclasses.replace(
            shared, log=shared.log * left, variance=shared.variance * left**2
        )
    return dataclasses.replace(shared, log=shared.log + whole - until_reach)


def _change_in_validations(timed: Sequence[Round], thresholds: Thresholds) -> Measured | None:
    low, ratio, _ = _estimate_over_same_steps(timed, timed[-1].reach).interval(thresholds.risk)
    ends = validations.interval_of_a_step(timed, of_other_steps=ratio / low)
    if not ends:
        return None
    verdict = judge.verdict_of_interval(*ends, thresholds.factor("seconds"))
    if not verdict.is_change:
        return None
    return Measured(verdict, len(timed), ratio=ends[1], interval=(ends[0], ends[2]))


def _without_a_change(timed: Sequence[Round], thresholds: Thresholds) -> Measured:
    """Each round counts with all of its steps."""
    longest, repeated = timed[0], timed[1].reach
    logs = [_log_ratio(one, one.reach) for one in timed]
    scatters = [_scatter(one, one.reach, _block_logs(one, one.reach)) for one in timed]
    found = _judged(ratios.pooled(logs, statistics.fmean(scatters)), thresholds)
    assert found.interval and found.ratio
    beyond = logs[0] - _log_ratio(longest, repeated)
    if abs(beyond) > math.log(_LATE_FACTOR) and abs(logs[0]) > math.log(_LATE_FACTOR):
        low, high = found.interval
        ratio = math.exp(logs[0])
        return dataclasses.replace(
            found,
            verdict=Verdict.INCONCLUSIVE,
            ratio=ratio,
            interval=(min(low, ratio), max(high, ratio)),
            note=f"the steps after step {repeated:,} differ, and were run only once",
            in_doubt_until=longest.reach,
        )
    if _looks_changed(math.log(found.ratio), thresholds) or _is_wide(found):
        return dataclasses.replace(found, verdict=Verdict.INCONCLUSIVE, in_doubt_until=repeated)
    return found


def _with_growth(found: Measured, timed: Sequence[Round], thresholds: Thresholds) -> Measured:
    """A step that gets slower with each repeat is worse, whatever its mean so far."""
    rate = _growth_a_step(timed[0], thresholds)
    if not rate:
        return found
    if any(_growth_a_step(one, thresholds) for one in timed[1:]):
        note = f"grows by {float(f'{100 * rate:.1g}'):g}% with each repeat"
        return dataclasses.replace(found, verdict=Verdict.SLOWER, note=note, in_doubt_until=None)
    if timed[1].reach < timed[0].reach and not found.verdict.is_worse:
        return dataclasses.replace(found, in_doubt_until=timed[0].reach)
    return found


def _growth_a_step(one: Round, thresholds: Thresholds) -> float:
    """As a fraction; 0 unless the later side's steps grow steadily, and the earlier one's less."""
    logs, blocks = _block_logs(one, one.steps), _blocks(one.steps)
    if len(logs) < _BLOCKS or min(logs) == max(logs):
        return 0
    first, last = (one.after.seconds_between(a, b) / (b - a) for a, b in (blocks[0], blocks[-1]))
    middles = [(start + end) / 2 for start, end in blocks]
    slope = statistics.linear_regression(middles, logs).slope
    is_steady = statistics.correlation(middles, logs) > _GROWTH_CORRELATION
    has_grown = min(math.exp(slope * one.steps), last / first) > 1 + thresholds.time
    return slope if is_steady and has_grown else 0


def _estimate_over_same_steps(rounds: Sequence[Round], reach: int) -> Estimate:
    """What a block shows in every round is no noise, as when it holds a slower validation."""
    logs_by_round = [_block_logs(one, reach) for one in rounds]
    usual = [statistics.fmean(of_block) for of_block in zip(*logs_by_round, strict=True)]
    unbiased = math.sqrt(len(rounds) / (len(rounds) - 1))
    scatters = []
    for one, logs in zip(rounds, logs_by_round, strict=True):
        deviations = [unbiased * (log - mean) for log, mean in zip(logs, usual, strict=True)]
        scatters.append(_scatter(one, reach, deviations))
    return ratios.pooled([_log_ratio(one, reach) for one in rounds], statistics.fmean(scatters))


def _scatter(one: Round, reach: int, block_logs: Sequence[float]) -> float:
    """To expect of the round's log ratio. A block that has most of the time averages nothing."""
    seconds = [one.before.seconds_between(*block) for block in _blocks(reach)]
    independent_blocks = sum(seconds) ** 2 / sum(part**2 for part in seconds)
    of_blocks = ratios.spread_of_turns(block_logs) / math.sqrt(independent_blocks)
    return math.hypot(of_blocks, ratios.OF_PROCESSES)


def _blocks(reach: int) -> list[tuple[int, int]]:
    count = min(_BLOCKS, reach - WARM_UP)
    ends = [WARM_UP + (reach - WARM_UP) * number // count for number in range(count + 1)]
    return list(itertools.pairwise(ends))


def _block_logs(one: Round, reach: int) -> list[float]:
    return [_log_ratio(one, end, start) for start, end in _blocks(reach)]


def _log_ratio(one: Round, end: int, start: int = WARM_UP) -> float:
    return math.log(one.after.seconds_between(start, end) / one.before.seconds_between(start, end))


def _judged(estimate: Estimate, thresholds: Thresholds) -> Measured:
    low, ratio, high = estimate.interval(thresholds.risk)
    verdict = judge.verdict_of_interval(low, ratio, high, thresholds.factor("seconds"))
    return Measured(verdict, estimate.rounds, ratio=ratio, interval=(low, high))


def _has_enough_rounds(count: int, log: float) -> bool:
    return count >= ROUNDS_TO_CONFIRM or (count >= 2 and abs(log) > math.log(PLAIN_FACTOR))


def _looks_changed(log: float, thresholds: Thresholds) -> bool:
    return abs(log) > math.log(thresholds.factor("seconds"))


def _is_wide(found: Measured) -> bool:
    """There is a margin under the bar, as the interval still moves while a round goes on."""
    assert found.interval
    widest = _WIDE_AT_FIRST if found.rounds < ROUNDS_TO_CONFIRM else 0.96 * MUST_RULE_OUT
    return found.interval[1] > widest
