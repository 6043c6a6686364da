"""Options that several commands share."""

from __future__ import annotations

import math
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from kernelwatch.results import selections
from kernelwatch.results.quantities import Thresholds


def regex(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def positive(text: str) -> float:
    try:
        if 0 < (value := float(text.removesuffix("%"))) < math.inf:
            return value
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a positive number")


def count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number from 0 on")
    return int(text)


def add_selection(parser: ArgumentParser) -> None:
    text = "a regular expression for benchmarks, as in asv; may be repeated"
    parser.add_argument("-b", "--bench", action="append", default=[], type=regex, help=text)


def selected(options: Namespace, name: str) -> bool:
    return selections.matches(options.bench, name)


def add_thresholds(parser: ArgumentParser) -> None:
    for name, default in Thresholds().rises.items():
        parser.add_argument(
            "--threshold" if name == "time" else f"--{name}-threshold",
            dest=f"{name}_threshold",
            type=positive,
            default=100 * default,
            metavar="PERCENT",
            help=f"the smallest rise in {name} that matters (default: %(default)g)",
        )


def thresholds(options: Namespace) -> Thresholds:
    given = {name: getattr(options, f"{name}_threshold") for name in Thresholds().rises}
    return Thresholds(**{name: percent / 100 for name, percent in given.items()})
