"""`kernelwatch spread`: measure on a Slurm cluster."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from kernelwatch.cli import arguments, project
from kernelwatch.errors import UserError
from kernelwatch.measure import settings
from kernelwatch.system import commands

# A whole node for each job, so that none times another's load.
_DEFAULTS = {"exclusive": True, "time": 120, "requeue": True}


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add("spread", help="measure releases or commits as a Slurm job array, and merge them")
    parser.add_argument("range", nargs="+", help="as for `asv run`, such as `releases` or HEAD^!")
    arguments.add_selection(parser)
    parser.add_argument("--preset", choices=settings.PRESETS)
    parser.add_argument(
        "--slurm",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="an option of sbatch, such as partition=gpu or gres=gpu:1; may be repeated",
    )
    parser.add_argument("--replace", action="store_true", help="as for `import`")
    parser.set_defaults(run=_spread)


def _spread(options: Namespace) -> None:
    from kernelwatch.jobs import slurm

    root = project.root()
    if options.preset:
        os.environ["KERNELWATCH_PRESET"] = options.preset
    folder, tasks = slurm.plan(root, options.range, options.bench)
    logs = slurm.run(folder, tasks, _sbatch_options(options.slurm))
    results = project.results_dir(root)
    changed = failed = 0
    for task, log in zip(tasks, logs, strict=True):
        try:
            changed += slurm.merge(root, results, task, log, replace=options.replace)
        except UserError as error:
            failed += 1
            commands.announce(f"{task.title}: {error}")
    print(f"Imported {changed} results from {len(tasks) - failed} of {len(tasks)} jobs.")
    if failed:
        raise UserError(f"The results of {failed} of them are missing, for the reasons above.")


def _sbatch_options(given: list[str]) -> dict[str, object]:
    """`KEY` alone is a flag, and `KEY=no` takes one of the defaults away."""
    chosen: dict[str, object] = dict(_DEFAULTS)
    for option in given:
        key, equals_sign, value = option.lstrip("-").partition("=")
        chosen[key] = value if equals_sign else True
    return {key: value for key, value in chosen.items() if value != "no"}
