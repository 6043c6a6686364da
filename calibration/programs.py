"""Running kernelwatch, asv and git as a user would."""

import sys
from pathlib import Path

from kernelwatch.project import vcs

_IDENTITY = ("-c", "user.name=calibration", "-c", "user.email=calibration@example.invalid")


def installed(program: str) -> str:
    """The path of a program beside this interpreter."""
    return str(Path(sys.executable).with_name(program))


def commit_changes(repository: Path) -> str:
    """Those of tracked files, or none. Return the commit's hash."""
    vcs.git(repository, *_IDENTITY, "commit", "--quiet", "--all", "--allow-empty", "-m", "A step")
    return vcs.git(repository, "rev-parse", "HEAD")
