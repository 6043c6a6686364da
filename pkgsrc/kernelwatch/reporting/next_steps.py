"""Commands that a reader can paste."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable
from typing import TYPE_CHECKING

from kernelwatch.results import points
from kernelwatch.results.check_records import short

if TYPE_CHECKING:  # it takes SciPy, which a node may lack
    from kernelwatch.analysis.regressions import Regression


def check(before: str, after: str, options: Iterable[str] = (), holds: Iterable[str] = ()) -> str:
    held = (word for requirement in holds for word in ("--hold", requirement))
    words = ["kernelwatch", "check", short(before), short(after), *options, *held]
    return " ".join(map(_quoted, words))


def check_of(found: Regression, holds: Iterable[str] = ()) -> str:
    return check(found.before, found.after, ["--preset", "full", "-b", _pattern(found)], holds)


def reproducer_of(found: Regression) -> str:
    ends = (short(found.before), short(found.after))
    words = ["kernelwatch", "reproduce", *ends, "-m", found.machine, "-b", _pattern(found)]
    return " ".join(map(_quoted, words))


def _pattern(found: Regression) -> str:
    name = points.case_name(found.benchmark, found.params)
    return "^" + re.sub(r"[\\^$.*+?()\[\]{}|]", r"\\\g<0>", name) + "$"


def telling_apart(found: Regression) -> str | None:
    """If other packages changed too, the check in which they do not."""
    return check_of(found, found.holds) if found.packages else None


def _quoted(word: str) -> str:
    """Parameters are full of single quotes, which read badly inside more of them."""
    is_plain = "'" in word and not re.search(r'["`!]|\$(?!\Z)|\\[\\$\n]|\\\Z', word)
    return f'"{word}"' if is_plain else shlex.quote(word)
