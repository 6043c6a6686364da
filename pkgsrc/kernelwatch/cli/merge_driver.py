"""`kernelwatch merge-driver`: what git runs for a file of results that both branches changed."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from kernelwatch.results import asv_files
from kernelwatch.system import files


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add("merge-driver", help="for git: join two branches' versions of a result file")
    for name in ("base", "ours", "theirs"):
        parser.add_argument(name, type=Path)
    parser.set_defaults(run=_run)


def _run(options: Namespace) -> None:
    merged = asv_files.merged(
        options.base.read_bytes(), options.ours.read_bytes(), options.theirs.read_bytes()
    )
    files.write_atomically(options.ours, merged)  # git takes the result from there
