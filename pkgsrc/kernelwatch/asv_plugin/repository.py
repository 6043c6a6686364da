"""One repository with two branches: git's commits, and the rows of `releases.toml`."""

from __future__ import annotations

import calendar
import re
from pathlib import Path
from typing import Any

from asv import util
from asv.plugins.git import Git
from asv.repo import NoSuchNameError, Repo

from kernelwatch.asv_plugin.hooks import as_asv_errors
from kernelwatch.project import manifest, releases, vcs
from kernelwatch.results.axes import MAIN, RELEASES


class Timeline(Repo):
    """The commit axis is whatever is checked out. It is shown as `main` under any branch name."""

    dvcs = "kernelwatch"

    def __init__(self, url: str, mirror_path: str) -> None:
        self.project = Path(url).absolute()
        with as_asv_errors():
            self.releases = releases.load(self.project)
        self._ids = [row.id for row in self.releases.rows]
        if packed := manifest.load(self.project):
            self._commits: Any = PackedCommits(packed)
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

    def _position(self, name: str) -> int | None:
        """The row that `torch-2.13.0^`, `releases~2` or the like means; None for git's names."""
        base = re.sub(r"(\^|~\d*)+$", "", name)
        row = self.releases.rows[-1] if base == RELEASES else self.releases.find(base)
        if row is None:
            if re.fullmatch(r"torch-\d[\w.+]*", base):
                with as_asv_errors():
                    self.releases.require(base)
            return None
        back = sum(int(count or 1) for count in re.findall(r"[\^~](\d*)", name))
        if back > self._ids.index(row.id):
            raise util.UserError(f"{name} lies before the first row of {releases.FILE_NAME}.")
        return self._ids.index(row.id) - back

    def get_branch_name(self, branch: str | None = None) -> str:
        return MAIN if branch in (None, "HEAD") else str(branch)

    def get_branch_commits(self, branch: str | None) -> list[str]:
        return self.get_hashes_from_range(branch or "HEAD")

    def get_hash_from_name(self, name: str | None) -> str:
        name = name or "HEAD"
        position = self._position(name)
        if position is not None:
            return self._ids[position]
        return str(self._commits.get_hash_from_name(name))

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
        head = RELEASES if branch == RELEASES else "HEAD"
        same_axis = (self._position(latest_result) is not None) == (head == RELEASES)
        return self.get_range_spec(latest_result, head) if same_axis else head

    def get_hashes_from_range(self, range: str) -> list[str]:
        """Newest first. Among releases, `A..B` includes both, and a name alone means that one."""
        spec = range.strip()
        if spec == RELEASES:
            return self._ids[::-1]
        if exclusive := re.fullmatch(r"\^(\S+) (\S+)", spec):
            ends = list(exclusive.groups())
        else:
            ends = re.split(r"\.{2,3}", spec.removesuffix("^!"))
        positions = [self._position(end) for end in ends if end]
        found = [position for position in positions if position is not None]
        if not found:
            try:
                return list(self._commits.get_hashes_from_range(spec))
            except (util.ProcessError, NoSuchNameError):
                raise util.UserError(f"{spec} is no range of commits or releases.") from None
        if len(found) < len(positions):
            raise util.UserError(f"{spec} mixes a release with a commit; a range is on one axis.")
        first = found[0] + bool(exclusive) if ends[0] else 0
        last = found[-1] if ends[-1] else len(self._ids)
        return self._ids[first : last + 1][::-1]

    def get_tags(self) -> dict[str, str]:
        # asv draws a tagged commit that is on no branch on every branch, the releases included.
        on_main = set(self.get_branch_commits("HEAD"))
        tags = {
            tag: commit for tag, commit in self._commits.get_tags().items() if commit in on_main
        }
        return tags | {row.name: row.id for row in self.releases.rows}

    def get_revisions(self, commits: set[str]) -> dict[str, int]:
        order = (
            self._ids
            + vcs.git(self.project, "rev-list", "--all", "--date-order", "--reverse").split()
        )
        return {commit: number for number, commit in enumerate(order) if commit in commits}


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
