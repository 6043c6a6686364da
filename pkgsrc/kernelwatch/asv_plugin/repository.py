"""Shows asv the releases of torch and of its libraries as if they were commits.

asv can only draw a history along a repository's branches. `Timeline` is a repository with git's
commits as one branch, and a further branch for each axis of `releases.toml`, whose rows have
made-up hashes. So `asv run torch-2.12.0..torch-2.13.0` works like any other range.
"""

from __future__ import annotations

import calendar
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asv import util
from asv.plugins.git import Git
from asv.repo import NoSuchNameError, Repo

from kernelwatch.asv_plugin.hooks import as_asv_errors
from kernelwatch.environments import new_rows
from kernelwatch.project import manifest, release_names, releases, vcs
from kernelwatch.project.releases import Release
from kernelwatch.results.axes import MAIN, RELEASES


@dataclass(frozen=True)
class _RangeEnds:
    first: str  # either may be empty, for that end of the axis
    last: str
    includes_first: bool


def _range_ends(spec: str) -> _RangeEnds:
    """Of `^A B`, `A..B`, `A^!` or `A`."""
    if exclusive := re.fullmatch(r"\^(\S+) (\S+)", spec):
        return _RangeEnds(exclusive[1], exclusive[2], includes_first=False)
    names = re.split(r"\.{2,3}(?!/)", spec.removesuffix("^!"))  # a wheel's path may hold `../`
    return _RangeEnds(names[0], names[-1], includes_first=True)


def _split_ancestry(name: str) -> tuple[str, int]:
    """`A~2^` is three before A."""
    base = re.sub(r"(\^|~\d*)+$", "", name)
    counts = re.findall(r"[\^~](\d*)", name[len(base) :])
    return base, sum(int(count or 1) for count in counts)


class Timeline(Repo):
    """The commit axis is whatever is checked out. It is shown as `main` under any branch name."""

    dvcs = "kernelwatch"
    adds_rows = False  # while a command measures, any release of the index can be named

    def __init__(self, url: str, mirror_path: str) -> None:
        self.project = Path(url).absolute()
        with as_asv_errors():
            self.releases = releases.load(self.project)
            vcs.require_revisions(self.project, hashes_must_exist=self.adds_rows)
        self._commits = _open_commits(url, mirror_path)

    @classmethod
    @contextlib.contextmanager
    def adding_rows(cls) -> Iterator[None]:
        """For all instances, since asv's commands make their own."""
        earlier = cls.adds_rows
        cls.adds_rows = True
        try:
            yield
        finally:
            cls.adds_rows = earlier

    @classmethod
    def url_match(cls, url: str) -> bool:
        return False

    def pull(self) -> None:
        """The repository is the working tree's own."""

    def _row(self, name: str) -> Release | None:
        """The row that `2.13.0^`, `releases~2` or the like means; None for git's names."""
        base, steps_back = _split_ancestry(name)
        with as_asv_errors():
            whole_axis = self._axis(base)
            row = whole_axis[-1] if whole_axis else self._named(base)
        if row is None:
            return None
        axis = self.releases.axes[row.axis]
        place = axis.index(row) - steps_back
        if place < 0:
            raise util.UserError(f"{name} lies before the first row of {releases.FILE_NAME}.")
        return axis[place]

    def _axis(self, name: str) -> list[Release]:
        """Empty if that is no axis. A branch of the user's goes before a library's axis."""
        rows = self.releases.axes.get(name, [])
        if rows and name != RELEASES and vcs.knows(self.project, name):
            return []
        return rows

    def _named(self, name: str) -> Release | None:
        found = release_names.read(self.project, self.releases, name)
        if not isinstance(found, release_names.Wanted):
            return found
        if not self.adds_rows or manifest.load(self.project):
            raise release_names.unlisted(found, self.releases)
        row = new_rows.add(self.project, found)
        self.releases = releases.load(self.project)
        return row

    def get_branch_name(self, branch: str | None = None) -> str:
        return MAIN if branch in (None, "HEAD") else str(branch)

    def get_branch_commits(self, branch: str | None) -> list[str]:
        if rows := self.releases.axes.get(branch or "HEAD"):
            return [row.id for row in reversed(rows)]
        return self.get_hashes_from_range(branch or "HEAD")

    def get_hash_from_name(self, name: str | None) -> str:
        name = name or "HEAD"
        row = self._row(name)
        return row.id if row else str(self._commits.get_hash_from_name(name))

    def get_hash_from_parent(self, name: str) -> str:
        return self.get_hash_from_name(name + "^")

    def get_name_from_hash(self, commit: str) -> str | None:
        row = self.releases.find(commit)
        return row.name if row else self._commits.get_name_from_hash(commit)

    def get_date(self, hash: str) -> int:
        if row := self.releases.find(hash):
            return calendar.timegm(row.date.timetuple()) * 1000
        return int(self._commits.get_date(hash))

    def get_date_from_name(self, name: str) -> int:
        return self.get_date(self.get_hash_from_name(name))

    def get_range_spec(self, commit_a: str, commit_b: str) -> str:
        return f"^{commit_a} {commit_b}"

    def get_new_range_spec(self, latest_result: str, branch: str | None = None) -> str:
        """For `asv run NEW`: all of a branch, unless the latest result is on it."""
        head = branch if branch and branch in self.releases.axes else "HEAD"
        row = self.releases.find(latest_result)
        axis_of_latest = row.axis if row else "HEAD"
        return self.get_range_spec(latest_result, head) if axis_of_latest == head else head

    def get_hashes_from_range(self, range: str) -> list[str]:
        """Newest first. Among releases, `A..B` includes both, and a name alone means that one."""
        spec = range.strip()
        rows = self._axis(spec) or self._rows_in_range(spec)
        if rows is not None:
            return [row.id for row in reversed(rows)]
        try:
            return list(self._commits.get_hashes_from_range(spec))
        except (util.ProcessError, NoSuchNameError):
            raise util.UserError(f"{spec} is no range of commits or releases.") from None

    def _rows_in_range(self, spec: str) -> list[Release] | None:
        """The oldest first. None if the range is one of git's."""
        ends = _range_ends(spec)
        names = [name for name in dict.fromkeys([ends.first, ends.last]) if name]
        rows = [row for name in names if (row := self._row(name))]
        if not rows:
            return None
        if len(rows) < len(names):
            raise util.UserError(f"{spec} mixes a release with a commit. Give two of one kind.")
        if rows[0].axis != rows[-1].axis:
            raise util.UserError(f"{spec} mixes two packages. Give two releases of one.")
        axis = self.releases.axes[rows[0].axis]
        start = axis.index(rows[0]) if ends.first else 0
        if not ends.includes_first:
            start += 1
        end = axis.index(rows[-1]) + 1 if ends.last else len(axis)
        return axis[start:end]

    def get_tags(self) -> dict[str, str]:
        # asv draws a tagged commit that is on no branch on every branch, the releases included.
        on_main = set(self.get_branch_commits("HEAD"))
        in_git = self._commits.get_tags()
        tags = {tag: commit for tag, commit in in_git.items() if commit in on_main}
        return tags | {row.name: row.id for row in self._all_rows()}

    def get_revisions(self, commits: set[str]) -> dict[str, int]:
        in_git = vcs.git(self.project, "rev-list", "--all", "--date-order", "--reverse").split()
        order = [*(row.id for row in self._all_rows()), *in_git]
        return {commit: number for number, commit in enumerate(order) if commit in commits}

    def _all_rows(self) -> list[Release]:
        return [*self.releases.rows, *self.releases.libraries]


def _open_commits(url: str, mirror_path: str) -> Any:
    """asv's `Git`, or what stands in for it."""
    project = Path(url).absolute()
    if packed := manifest.load(project):
        return PackedCommits(packed)
    if not vcs.is_history(project):
        return PackedCommits(manifest.Manifest([], [], ""))
    if Git.is_local_repo(url):
        return Git(url, mirror_path)
    raise util.UserError(
        f"{project} is not a git clone. For a machine without the history, use `kernelwatch pack`."
    )


class PackedCommits:
    """Answers for git on a node that has only a pack."""

    def __init__(self, packed: manifest.Manifest) -> None:
        self._packed = packed

    def _find(self, name: str) -> manifest.PackedCommit:
        if commit := self._packed.find(name):
            return commit
        raise NoSuchNameError(name)

    def get_hash_from_name(self, name: str) -> str:
        return self._find(name).hash

    def get_name_from_hash(self, commit: str) -> str:
        return self._find(commit).name

    def get_date(self, commit: str) -> int:
        return self._find(commit).date

    def get_hashes_from_range(self, spec: str) -> list[str]:
        return [self._find(spec.removesuffix("^!")).hash]
