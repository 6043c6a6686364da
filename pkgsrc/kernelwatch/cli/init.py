"""`kernelwatch init`: a history of the user's own, in a new repository or in one that exists."""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from kernelwatch.environments import package_index
from kernelwatch.errors import UserError
from kernelwatch.project import adoption, asv_conf, new_history, releases, vcs, workflows
from kernelwatch.reporting import terminal
from kernelwatch.site import explorer_scripts
from kernelwatch.system import commands


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add("init", help="start tracking performance, in a new folder or in your repository")
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument(
        "--package",
        metavar="DIR",
        help="in a repository, the one to follow, or . for the modules at its top (default: it is"
        " found)",
    )
    parser.add_argument(
        "--workflows",
        action="store_true",
        help="add GitHub workflows, also to a history that exists: they measure each push and each"
        " new torch, and check pull requests",
    )
    parser.set_defaults(run=_init)


def _init(options: Namespace) -> None:
    folder = options.folder
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} exists and is not a folder. Name a new one.")
    is_history = vcs.is_history(folder) and (folder / releases.FILE_NAME).exists()
    if is_history and options.workflows:
        _add_workflows(folder)
        return
    has_files = folder.exists() and any(folder.iterdir())
    if has_files:
        adopted = adoption.adopt(folder, options.package, package_index.name_at)
        terminal.print_lines(_adoption_lines(adopted))
    else:
        new_history.create(folder)
    if options.workflows:
        _add_workflows(folder)
    else:
        print("`kernelwatch init DIR --workflows` adds GitHub workflows, now or later.")
    try:
        explorer_scripts.fetch()
    except UserError as error:
        commands.announce(f"{error} `kernelwatch explorer` tries again.")
    # A new history has all the built-in suites too, which are too slow for a first try.
    print(f"Next: {_first_commands(folder, only_example=not has_files)}")


def _add_workflows(folder: Path) -> None:
    for path in workflows.add(folder):
        print(f"Wrote {path}")
    if not workflows.has_source(folder):
        print(
            "The workflows do not know where to install kernelwatch from, since GitHub cannot reach"
            f" the source of this copy. Add a line to {folder / workflows.SOURCE_FILE}, such as"
            " git+URL@COMMIT."
        )
    print('Commit them. In the settings of GitHub Pages, choose "GitHub Actions" as the source.')


def _first_commands(folder: Path, *, only_example: bool) -> str:
    config = asv_conf.option(folder)
    selection = " -b example" if only_example else ""
    steps = [f"asv run{config} HEAD{selection}", f"asv publish{config}"]
    if folder != Path():
        steps.insert(0, f"cd {shlex.quote(str(folder))}")
    return " && ".join(steps)


def _adoption_lines(adopted: adoption.Adopted) -> list[str]:
    needed = adopted.dependencies
    if needed.requirements:
        needs = ", ".join(needed.requirements)
    elif needed.gaps:
        needs = "none that could be read"
    else:
        needs = "none"
    if adopted.subject == releases.FLAT:
        followed = "the modules at the top of this repository"
    else:
        followed = f"the package {adopted.subject}"
    lines = [
        f"The history follows {followed}. Dependencies beside torch: {needs}.",
        *needed.gaps,
    ]
    if needed.gaps:
        lines.append(f"Add what it still needs to each `packages` list in {releases.FILE_NAME}.")
    if adopted.pinned_by_rows:
        lines.append(
            "Each release of torch is measured with the versions that go with it, in place of"
            f" {', '.join(adopted.pinned_by_rows)}."
        )
    lines += [f"Wrote {path}" for path in adopted.written]
    if adopted.their_results:
        lines.append(
            f"Your {asv_conf.FILE_NAME} works as before, and its benchmarks are the ones measured."
            f" `kernelwatch regressions --results {adopted.their_results}` reads its results."
        )
    return lines
