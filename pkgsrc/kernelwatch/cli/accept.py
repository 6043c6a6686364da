"""`kernelwatch accept`: letting known regressions pass later checks."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from kernelwatch.analysis import judge
from kernelwatch.cli import arguments, project
from kernelwatch.errors import UserError
from kernelwatch.results import accepted
from kernelwatch.results.quantities import Thresholds
from kernelwatch.results.verdicts import Comparison


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add("accept", help="accept the regressions between two stored points")
    parser.add_argument("before", help="a commit, or a release such as 2.13.0 or dgl-1.1.3")
    parser.add_argument("after")
    arguments.add_selection(parser)
    parser.add_argument("--reason", required=True)
    parser.set_defaults(run=_accept)


def _accept(options: Namespace) -> None:
    root = project.root()
    found: dict[str, Comparison] = {}
    for before, after in project.stored_pairs(root, options.before, options.after):
        for row in judge.compare_points(before, after, Thresholds()):
            identity, judged = (row.benchmark, row.params, row.version, row.unit), row.judged
            case = Comparison(*identity, judged.verdict, pairs=0, ratio=judged.ratio)
            if judged.verdict.is_worse and arguments.selected(options, case.name):
                found.setdefault(case.name, case)
    if not found:
        raise UserError(
            f"The results of {options.before} and {options.after} show no such regression."
            " Run `kernelwatch check` on them first."
        )
    accepted.add(
        root, list(found.values()), project.point_name(root, options.after), options.reason
    )
    print(*(f"Accepted {name}" for name in found), sep="\n")
    print(f"Commit {accepted.FILE_NAME} to share this.")
