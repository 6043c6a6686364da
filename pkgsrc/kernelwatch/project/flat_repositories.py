"""The code under test of a repository with no package, but train.py, model.py and so on at its top.

A history identifies its code by a git tree: commits with the same tree share their results. For a
package, that is its folder's tree. A flat repository's own tree would change with each result that
is committed, so a tree is made for it that leaves the history's files out. It keeps the other
folders and files, since the modules may import or read them.
"""

from __future__ import annotations

import os
from fnmatch import fnmatch
from pathlib import Path

from kernelwatch.project import asv_conf, costs, releases
from kernelwatch.system import commands

TOP_LEVEL_MODULES = ":(glob)*.py"  # as git matches paths
_NO_CODE = (
    ".*",
    "*.md",
    "LICENSE*",
    "README*",
    "accepted.json",
    "commands.toml",
    "graphs.toml",
    asv_conf.FILE_NAME,
    asv_conf.BESIDE_ANOTHER,
    costs.FILE_NAME,
    releases.FILE_NAME,
)


def code_tree(project: Path, commit: str) -> str | None:
    """The tree's hash, or None if the commit has no module at its top."""
    entries = _code_entries(project, commit)
    if not any(name.endswith(".py") for name in entries):
        return None
    return _tree_with(project, entries)


def tree_seen_by_commands(project: Path, commit: str) -> str:
    """A user's command may run any file, also in a repository that has a package."""
    return _tree_with(project, _code_entries(project, commit))


def _code_entries(project: Path, commit: str) -> dict[str, bytes]:
    """By name, as git lists them."""
    conf = asv_conf.load(project)
    own_folders = {Path(conf.benchmark_dir), Path(conf.results_dir), Path(conf.html_dir)}
    entries = {}
    listing = commands.git_in_bytes(project, "ls-tree", "-z", commit)
    for entry in listing.split(b"\0")[:-1]:
        name = os.fsdecode(entry.partition(b"\t")[2])
        is_no_code = any(fnmatch(name, pattern) for pattern in _NO_CODE)
        if not is_no_code and Path(name) not in own_folders:
            entries[name] = entry + b"\0"
    return entries


def _tree_with(project: Path, entries: dict[str, bytes]) -> str:
    """This adds one object to git's store, to which no branch leads."""
    tree = commands.git_in_bytes(
        project, "mktree", "-z", "--missing", given=b"".join(entries.values())
    )
    return tree.decode().strip()
