"""Puts a measured workaround into words: which call to replace, with what, and for what gain."""

from __future__ import annotations

from collections.abc import Iterable

from kernelwatch.analysis.workarounds.replacements import Replacement
from kernelwatch.analysis.workarounds.ways_round import Drawback, LaterGain, WayRound
from kernelwatch.reporting import names
from kernelwatch.reporting.text import capitalised, times


def advice(
    way: WayRound,
    unit: str,
    setting: str = "",
    drawbacks: Iterable[Drawback] = (),
    later: LaterGain | None = None,
) -> str:
    """Sentences, of which the last has no full stop.

    `setting` follows the device's name, and says with what it was measured there. `drawbacks` are
    where the replacement is slower, and `later` is what it gains in the newest affected release.
    """
    replacement = way.replacement
    original, code = names.call_code(replacement.original), names.call_code(replacement.code)
    proposal = f"{capitalised(_where(way, setting))}, replace {original} with {code}"
    if replacement.given:
        proposal += f", where {replacement.given}"
    gain = f"{proposal}: {_gain(way, unit)}{_gain_later(later)}"
    return ". ".join([gain, *_cautions(way, drawbacks, later)])


def outcome(
    way: WayRound,
    unit: str,
    setting: str = "",
    drawbacks: Iterable[Drawback] = (),
    later: LaterGain | None = None,
) -> str:
    """As `advice`, to follow the two pieces of code where a page shows them. It has a full stop."""
    sentences = [f"{capitalised(_gain(way, unit))} {_where(way, setting)}{_gain_later(later)}"]
    if way.replacement.given:
        sentences.append(f"It assumes that {way.replacement.given}")
    return ". ".join([*sentences, *_cautions(way, drawbacks, later)]) + "."


def _where(way: WayRound, setting: str) -> str:
    return f"on {names.device(way.device)} {setting}".rstrip()


def _gain_later(later: LaterGain | None) -> str:
    if not later or not later.factor:
        return ""
    return f", and {times(later.factor)} with {names.point(later.point)}"


def _cautions(way: WayRound, drawbacks: Iterable[Drawback], later: LaterGain | None) -> list[str]:
    sentences = [_loss(way, drawback) for drawback in drawbacks]
    if later and not later.factor:
        sentences.append(f"With {names.point(later.point)}, the replacement shows no gain")
    return sentences


def in_brief(replacement: Replacement) -> str:
    """Without the gain, to follow a sentence that names the call and its device."""
    original, code = names.call_code(replacement.original), names.call_code(replacement.code)
    proposal = f"Replace {original} with {code}"
    return f"{proposal}, where {replacement.given}" if replacement.given else proposal


def _gain(way: WayRound, unit: str) -> str:
    if not way.factor:
        return "that gives the right result"
    if unit == "seconds":
        return f"that is {times(way.factor)} faster"
    return f"that needs {times(way.factor)} less memory"


def _loss(way: WayRound, drawback: Drawback) -> str:
    slower = f"{times(drawback.factor)} slower"
    if drawback.device == way.device:
        return f"But it is {slower}"
    device, point = names.device(drawback.device), names.point(drawback.point)
    keep = "The `if` in that code keeps" if way.replacement.only_on else "Keep"
    return f"{keep} the original on {device}, where the replacement is {slower} with {point}"
