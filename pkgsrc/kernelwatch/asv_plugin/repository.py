"""One repository, with git's commits as a branch and another for each axis of `releases.toml`."""

from __future__ import annotations

import calendar
import re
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


class Timeline(Repo):
    """The commit axis is whatever is checked out. It is shown as `main` under any branch name."""

    dvcs = "kernelwatch"
    adds_rows = False  # while a command measures, any release of the index can be named

    def __init__(self, url: str, mirror_path: str) -> None:
        self.project = Path(url).absolute()
        with as_asv_errors():
            self.releases = releases.load(self.project)
            vcs.require_revisions(self.project, of_hashes=self.adds_rows)
        if packed := manifest.load(self.project):
            self._commits: Any = PackedCommits(packed)
        elif not vcs.is_history(self.project):
            self._commits = PackedCommits(manifest.Manifest([], [], ""))
        elif Git.is_local_repo(url):
            self._commits = Git(url, mirror_path)
        else:
            raise util.UserError(
                f"{self.project} is not a git clone. For a machine without the history,"
                " use `kernelwatch pack`."
            )

    @classmethod
    def url_match(cls, url: str) -> bool:
        return False

    def pull(self) -> None:
        """The repository is the working tree's own."""

    def _row(self, name: str) -> Release | None:
        """The row that `2.13.0^`, `releases~2` or the like means; None for git's names."""
        base = re.sub(r"(\^|~\d*)+$", "", name)
        with as_asv_errors():
            row = self._axis(base)[-1] if self._axis(base) else self._named(base)
        if row is None:
            return None
        axis = self.releases.axes[row.axis]
        back = sum(int(count or 1) for count in re.findall(r"[\^~](\d*)", name[len(base) :]))
        if back > axis.index(row):
            raise util.UserError(f"{name} lies before the first row of {releases.FILE_NAME}.")
        return axis[axis.index(row) - back]

    def _axis(self, name: str) -> list[Release]:
        rows = self.releases.axes.get(name, [])
        return [] if rows and name != RELEASES and vcs.knows(self.project, name) else rows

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
        row = self.releases.find(hash)
        return calendar.timegm(row.date.timetuple()) * 1000 if row else self._commits.get_date(hash)

    def get_date_from_name(self, name: str) -> int:
        return self.get_date(self.get_hash_from_name(name))

    def get_range_spec(self, commit_a: str, commit_b: str) -> str:
        return f"^{commit_a} {commit_b}"

    def get_new_range_spec(self, latest_result: str, branch: str | None = None) -> str:
        head = branch if branch and branch in self.releases.axes else "HEAD"
        row = self.releases.find(latest_result)
        same_axis = (row.axis if row else "HEAD") == head
        return self.get_range_spec(latest_result, head) if same_axis else head

    def get_hashes_from_range(self, range: str) -> list[str]:
        """Newest first. Among releases, `A..B` includes both, and a name alone means that one."""
        spec = range.strip()
        if whole := self._axis(spec):
            return [row.id for row in reversed(whole)]
        if exclusive := re.fullmatch(r"\^(\S+) (\S+)", spec):
            ends = list(exclusive.groups())
        else:  # the path of a wheel may hold `../`
            ends = re.split(r"\.{2,3}(?!/)", spec.removesuffix("^!"))
        named = [self._row(end) for end in ends if end]
        rows = list(filter(None, named))
        if not rows:
            try:
                return list(self._commits.get_hashes_from_range(spec))
            except (util.ProcessError, NoSuchNameError):
                raise util.UserError(f"{spec} is no range of commits or releases.") from None
        if len(rows) < len(named):
            raise util.UserError(f"{spec} mixes a release with a commit; a range is on one axis.")
        if rows[0].axis != rows[-1].axis:
            raise util.UserError(f"{spec} mixes two packages; a range is on one axis.")
        axis = self.releases.axes[rows[0].axis]
        first = axis.index(rows[0]) + bool(exclusive) if ends[0] else 0
        last = axis.index(rows[-1]) if ends[-1] else len(axis)
        return [row.id for row in reversed(axis[first : last + 1])]

    def get_tags(self) -> dict[str, str]:
        # asv draws a tagged commit that is on no branch on every branch, the releases included.
        on_main = set(self.get_branch_commits("HEAD"))
        tags = {
            tag: commit for tag, commit in self._commits.get_tags().items() if commit in on_main
        }
        return tags | {row.name: row.id for row in self._all_rows()}

    def get_revisions(self, commits: set[str]) -> dict[str, int]:
        in_git = vcs.git(self.project, "rev-list", "--all", "--date-order", "--reverse").split()
        order = [*(row.id for row in self._all_rows()), *in_git]
        return {commit: number for number, commit in enumerate(order) if commit in commits}

    def _all_rows(self) -> list[Release]:
        return [*self.releases.rows, *self.releases.libraries]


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
