"""`kernelwatch init` in a user's repository: adds a history's files, and changes no other."""

from __future__ import annotations

import json
import re
import subprocess
import tomllib
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from kernelwatch.errors import UserError
from kernelwatch.project import (
    asv_conf,
    command_entries,
    declarations,
    dependencies,
    new_history,
    releases,
    vcs,
)
from kernelwatch.project.command_entries import CommandEntry
from kernelwatch.project.dependencies import Dependencies, NameAt
from kernelwatch.system import files

_NO_SUBJECTS = {"tests", "test", "docs", "examples", "benchmarks", "scripts", "tools"}
_NO_OWN_MODULES = {"setup.py", "conftest.py", "noxfile.py"}


@dataclass(frozen=True)
class Adopted:
    subject: str
    dependencies: Dependencies
    pinned_by_rows: list[str]  # those of them for which some row keeps a version of its own
    written: list[Path]
    their_results: str | None  # the folder, if the repository has used asv before


def adopt(
    folder: Path, subject: str | None, name_at: NameAt, command: CommandEntry | None = None
) -> Adopted:
    """With a `command`, the history follows that, and gets no example."""
    if not (folder / ".git").exists() or not vcs.git_object(folder, "HEAD"):
        raise UserError(
            f"{folder} is neither empty nor the top of a git repository with a commit. A history"
            " follows commits, so commit your code first, or name a new folder."
        )
    for name in (releases.FILE_NAME, asv_conf.BESIDE_ANOTHER):
        if (folder / name).exists():
            raise UserError(f"{folder / name} exists. If this is a history already, use `asv run`.")
    described = declarations.pyproject(folder).get("project", {})
    name = str(described.get("name") or folder.resolve().name)
    subject = _subject(folder, name, subject, has_command=command is not None)
    needed = dependencies.repository_dependencies(folder, name_at)
    theirs = asv_conf.read_as_it_is(folder) if (folder / asv_conf.FILE_NAME).exists() else None
    conf = new_history.configuration(name) | {
        "results_dir": _unused_folder(folder, "results"),
        "html_dir": _unused_folder(folder, ".asv/html" if theirs is None else ".asv/site"),
        "benchmark_dir": _unused_folder(folder, "benchmarks"),
    }
    texts = {
        releases.FILE_NAME: _with_packages(new_history.rows_for(subject), needed.requirements),
        ".asv/.gitignore": "*\n",
    }
    if theirs is None:
        texts[f"{conf['benchmark_dir']}/__init__.py"] = ""
    else:
        conf["benchmark_dir"] = theirs.get("benchmark_dir", "benchmarks")
    if command:
        if (folder / command_entries.FILE_NAME).exists():
            raise UserError(f"{folder / command_entries.FILE_NAME} exists. Move it away first.")
        texts[command_entries.FILE_NAME] = command_entries.text_with(folder, command)
        conf["branches"] = ["HEAD"]  # so that `asv run`, ALL and NEW install no release
    elif theirs is None:
        texts[f"{conf['benchmark_dir']}/example.py"] = _example(subject)
    file = asv_conf.FILE_NAME if theirs is None else asv_conf.BESIDE_ANOTHER
    texts[file] = json.dumps(conf, indent=4) + "\n"
    new = {folder / path: text for path, text in texts.items() if not (folder / path).exists()}
    for path, text in new.items():
        files.write_atomically(path, text.encode())
    their_results = None if theirs is None else theirs.get("results_dir", "results")
    rows = releases.load(folder).rows
    in_every_row = set.intersection(*(set(row.packages) for row in rows))
    pinned = [one for one in needed.requirements if one not in in_every_row]
    return Adopted(subject, needed, pinned, list(new), their_results)


def _example(subject: str) -> str:
    if subject == releases.FLAT:  # importing a script such as train.py could start its training
        line = "# Import your modules here. They are as they were at the commit that is measured."
    else:
        package = Path(subject).name
        line = f"import {package}  # noqa: F401  as it was at the commit that is measured"
    return new_history.shipped("adopted_example.py.txt").read_text().replace("IMPORT", line)


def _unused_folder(folder: Path, name: str) -> str:
    """`name`, or where the user has that already, the same with `kernelwatch_` before it."""
    own = Path(name).with_name(f"kernelwatch_{Path(name).name}")
    is_taken = (folder / name).exists()
    if name == "results":  # asv's default, and one that a training's outputs often have
        is_taken = is_taken or (folder / asv_conf.FILE_NAME).exists() or _is_ignored(folder, name)
    chosen = str(own) if is_taken else name
    if (folder / chosen).exists():
        raise UserError(f"{folder / name} and {folder / chosen} both exist. Move one of them away.")
    return chosen


def _is_ignored(folder: Path, name: str) -> bool:
    command = ["git", "check-ignore", "--quiet", f"{name}/file"]
    return subprocess.run(command, cwd=folder).returncode == 0


def _subject(folder: Path, name: str, given: str | None, *, has_command: bool) -> str:
    """The code to follow: the repository's package, or without one the modules at its top."""
    committed = vcs.git(folder, "ls-tree", "-r", "--name-only", "HEAD").splitlines()
    modules = {path for path in committed if re.fullmatch(r"\w+\.py", path)} - _NO_OWN_MODULES
    if given:
        given = Path(given).as_posix()
        if given == releases.FLAT:
            if not modules:
                raise UserError("The last commit has no Python module at its top.")
        elif not any(path.startswith(f"{given}/") for path in committed):
            raise UserError(f"The last commit has no folder {given}.")
        return given
    packages = _packages(committed)
    named = [
        one for one in packages if canonicalize_name(Path(one).name) == canonicalize_name(name)
    ]
    candidates = named or packages
    if len(candidates) == 1:
        return candidates[0]
    if has_command:  # which sees all of a commit's files anyway
        return releases.FLAT
    if packages:
        raise UserError(
            f"The last commit has several packages: {', '.join(packages)}. Name the one to follow"
            " with --package DIR. With `--package .` the modules at the top are followed, and all"
            " folders with them."
        )
    if not modules:
        raise UserError(
            "The last commit has no package, also not in src/, and no Python module at its top."
            " Name the folder to follow with --package DIR."
        )
    return releases.FLAT


def _packages(committed: list[str]) -> list[str]:
    """Their folders, at the top or in src/."""
    found = []
    for path in committed:
        match = re.fullmatch(r"((?:src/)?([A-Za-z_]\w*))/__init__\.py", path)
        if match and match[2] not in _NO_SUBJECTS:
            found.append(match[1])
    return found


def _with_packages(rows: str, requirements: list[str]) -> str:
    """A row's own pins stay, since they go with its torch."""

    def extended(match: re.Match[str]) -> str:
        own = tomllib.loads(match[0])["packages"]
        pinned = set(map(releases.distribution_of, own))
        more = (one for one in requirements if releases.distribution_of(one) not in pinned)
        return f"packages = {json.dumps([*own, *more])}"

    return re.sub(r"(?ms)^packages = \[.*?\]$", extended, rows)
