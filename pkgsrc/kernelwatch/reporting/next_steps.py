"""Commands that a reader can paste."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Sequence

from kernelwatch.analysis.series import Series
from kernelwatch.analysis.steps import Step
from kernelwatch.reporting.sentences import changes
from kernelwatch.results import provenance_diff
from kernelwatch.results.runs import short


def check(
    before: str,
    after: str,
    options: Iterable[str] = (),
    holds: Iterable[str] = (),
    program: Sequence[str] = (),
) -> str:
    held = (word for requirement in holds for word in ("--hold", requirement))
    words = ["kernelwatch", "check", short(before), short(after), *options, *held]
    words += ["--", *program] if program else []
    return " ".join(map(_quoted, words))


def check_of(step: Step, holds: Iterable[str] = ()) -> str:
    options = ["--preset", "full", "-b", pattern_of(step)]
    return check(step.before.name, step.after.name, options, holds)


def run_of(series: Series, point: str) -> str:
    """For what one release shows by itself, such as a wrong result."""
    words = ["asv", "run", f"{short(point)}^!", "-b", _pattern(series)]
    return " ".join(map(_quoted, words))


def reproducer_of(step: Step) -> str:
    ends = (short(step.before.name), short(step.after.name))
    words = ["kernelwatch", "reproduce", *ends, "-m", step.series.machine, "-b", pattern_of(step)]
    return " ".join(map(_quoted, words))


def pattern_of(step: Step) -> str:
    return _pattern(step.series)


def _pattern(series: Series) -> str:
    return "^" + re.sub(r"[\\^$.*+?()\[\]{}|]", r"\\\g<0>", series.name) + "$"


def holds_of(step: Step) -> list[str]:
    return provenance_diff.holds(*changes.origins(step), step.series.axis)


def telling_apart(step: Step) -> str | None:
    """If other packages changed too, the check in which they do not."""
    others = provenance_diff.other_packages(*changes.origins(step), step.series.axis)
    return check_of(step, holds_of(step)) if others else None


def _quoted(word: str) -> str:
    """Parameters are full of single quotes, which read badly inside more of them."""
    is_plain = "'" in word and not re.search(r'["`!]|\$(?!\Z)|\\[\\$\n]|\\\Z', word)
    return f'"{word}"' if is_plain else shlex.quote(word)
