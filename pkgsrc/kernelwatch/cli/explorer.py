"""`kernelwatch explorer`: make asv's explorer work offline."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from kernelwatch.site import explorer_scripts


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add("explorer", help="fetch the libraries of asv's explorer, so that it works offline")
    parser.set_defaults(run=_fetch)


def _fetch(_: Namespace) -> None:
    print(f"The explorer's libraries are in {explorer_scripts.fetch()}.")
