"""The search for the best set, on made-up scripts whose every set has a known time."""

import collections
import dataclasses
import itertools
import math
import random
import time

import pytest

from kernelwatch.analysis.tuning import windows
from kernelwatch.analysis.tuning.records import Caveat, Rehearsal, TriedSet, TuningEffect
from kernelwatch.jobs.tuning.search import Search, SearchTerms
from kernelwatch.remedies.remedy import Remedy, Slot

WINDOW = windows.Window(4, 10)


class MadeUpTrials:
    """A step is a sum of parts, and each remedy multiplies one of them."""

    def __init__(self, parts, effects, noise=0.0, seed=0, **special):
        self.parts, self.effects, self.special = parts, effects, special
        self.noise, self.random = noise, random.Random(seed)
        self.speedups = collections.defaultdict(list)

    def true_speedup(self, remedies):
        parts = list(self.parts)
        for remedy in remedies:
            part, factor = self.effects[remedy]
            parts[part] *= factor
        return sum(self.parts) / sum(parts)

    def take_round(self, sets, window):
        for remedies in dict.fromkeys(sets):
            luck = math.exp(self.random.gauss(0, self.noise))
            self.speedups[remedies].append(self.true_speedup(remedies) * luck)

    def rounds_of(self, remedies):
        return len(self.speedups.get(remedies, ()))

    def rehearsal(self, remedies, seconds, run_steps):
        breaks = any(one.name == self.special.get("breaks_late") for one in remedies)
        compiles = any(one.name == self.special.get("compiles_late") for one in remedies)
        return None if breaks else Rehearsal(10, 1, True, late_compiling=30.0 if compiles else 0.0)

    def tried_sets(self):
        return list(self.speedups)

    def seconds_for(self, sets, window):
        return len(sets) + 1

    def outcome(self, remedies, since_round=0):
        seen = self.speedups[remedies][since_round:]
        speedup = math.prod(seen) ** (1 / len(seen))
        is_shown = len(seen) >= 3 and speedup > 1.05 + 3 * self.noise / math.sqrt(len(seen))
        effect = TuningEffect.FASTER if is_shown else TuningEffect.UNCONFIRMED
        names = sorted(remedy.name for remedy in remedies)
        tried = TriedSet(names, names, effect, len(seen), speedup=speedup, seconds=0.01 / speedup)
        for name in names:
            tried = dataclasses.replace(tried, **self.special.get(name, {}))
        return tried


def remedy(name, slot):
    return Remedy(name, name, slot, [])


def best(trials, allowed=(), run_steps=None, seconds=1000):
    terms = SearchTerms(allowed, run_steps, WINDOW, WINDOW, time.monotonic() + seconds)
    found = Search(trials, list(trials.effects), terms, lambda doing: None).best()
    return found.remedies if found else frozenset()


def names(remedies):
    return sorted(one.name for one in remedies)


@pytest.mark.parametrize("seed", range(40))
def test_it_comes_within_a_tenth_of_the_best_set_and_is_never_slower(seed):
    draw = random.Random(seed)
    slots = draw.sample(list(Slot), 5)
    parts = [draw.lognormvariate(0, 1.2) for _ in slots]
    effects = {}
    for number in range(7):
        part = draw.randrange(len(slots))
        effects[remedy(f"r{number}", slots[part])] = part, draw.choice([0.1, 0.3, 0.7, 1.0, 1.5])
    trials = MadeUpTrials(parts, effects, noise=0.01, seed=seed)
    choices = [[None, *(one for one in effects if one.slot is slot)] for slot in slots]
    possible = max(trials.true_speedup(filter(None, one)) for one in itertools.product(*choices))
    found = trials.true_speedup(best(trials))
    assert found >= max(possible / 1.1, 1)


def test_a_remedy_that_shows_only_in_a_fast_step_is_found():
    large, small = remedy("large", Slot.LAYERS), remedy("small", Slot.OPTIMIZER)
    idle = remedy("idle", Slot.THREADS)
    trials = MadeUpTrials([98, 2], {large: (0, 0.02), small: (1, 0.2), idle: (0, 1.0)})
    assert names(best(trials)) == ["large", "small"]


@pytest.mark.parametrize(
    ("fault", "allowed", "is_advised"),
    [
        ({"effect": TuningEffect.OTHER_RESULTS}, list(Caveat), False),
        ({"effect": TuningEffect.FAILED}, list(Caveat), False),
        ({"caveats": [Caveat.LOWER_PRECISION]}, [Caveat.OTHER_RANDOM], False),
        ({"caveats": [Caveat.LOWER_PRECISION]}, [Caveat.LOWER_PRECISION], True),
        ({"caveats": [Caveat.OTHER_RANDOM]}, [], False),
        ({"start_up": 30.0}, [], False),
        ({"start_up": 3.0}, [], True),
    ],
)
def test_what_may_not_be_advised_stays_out_however_fast_it_is(fault, allowed, is_advised):
    effects = {remedy("fast", Slot.PRECISION): (0, 0.1), remedy("safe", Slot.LAYERS): (1, 0.5)}
    found = best(MadeUpTrials([1, 1], effects, fast=fault), allowed, run_steps=1000)
    assert names(found) == (["fast", "safe"] if is_advised else ["safe"])


@pytest.mark.parametrize("fault", ["breaks_late", "compiles_late"])
def test_a_set_that_spoils_the_rest_of_the_script_gives_way_to_one_that_does_not(fault):
    effects = {remedy("fast", Slot.PRECISION): (0, 0.1), remedy("safe", Slot.LAYERS): (1, 0.5)}
    assert names(best(MadeUpTrials([1, 1], effects, **{fault: "fast"}), run_steps=1000)) == ["safe"]


def test_a_lucky_round_is_not_advised():
    effects = {remedy(slot.name, slot): (0, 1.0) for slot in Slot}
    assert not any(best(MadeUpTrials([1], effects, 0.04, seed)) for seed in range(30))


def test_a_spent_budget_still_ends_in_a_confirmed_set():
    effects = {remedy("a", Slot.PRECISION): (0, 0.5), remedy("b", Slot.LAYERS): (1, 0.5)}
    assert names(best(MadeUpTrials([1, 1], effects), seconds=-1)) == ["a", "b"]


@pytest.mark.parametrize("step_seconds", [1e-4, 0.02, 0.3, 10])
@pytest.mark.parametrize("epoch", [None, 1, 3, 32, 5000])
@pytest.mark.parametrize("run_steps", [None, 10, 70, 10**6])
def test_the_timed_steps_follow_a_warm_up_within_the_run(step_seconds, epoch, run_steps):
    window = windows.window(step_seconds, epoch, run_steps, 1.2)
    assert 4 <= window.warm_up < window.last_step <= (run_steps or math.inf)
    assert window.last_step <= 12 or window.last_step * step_seconds <= 6
    if epoch and 2 * epoch <= min(6 / step_seconds, run_steps or math.inf):
        assert window.warm_up % epoch == window.last_step % epoch == 0
