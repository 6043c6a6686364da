"""A new history repository of the user's own."""

from __future__ import annotations

import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from kernelwatch import suites
from kernelwatch.errors import UserError
from kernelwatch.project import releases, vcs

_PACKAGE = Path(__file__).parents[1]
_STARTER = Path(__file__).with_name("starter")


def shipped(name: str) -> Path:
    """A file of kernelwatch's own history: in the wheel, or at the root of the checkout."""
    return _STARTER / name if (_STARTER / name).exists() else _PACKAGE.resolve().parents[1] / name


def create(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} exists and is not an empty folder. Name a new one.")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        _fill(Path(scratch), folder.resolve().name)
        _commit(Path(scratch))
        for path in list(Path(scratch).iterdir()):
            path.rename(folder / path.name)


def _fill(root: Path, name: str) -> None:
    for template in _STARTER.rglob("*.in"):
        target = root / template.relative_to(_STARTER).with_suffix("")
        target.parent.mkdir(exist_ok=True)
        shutil.copyfile(template, target)
    # Imported and not copied, so that a suite's version follows its workload through an upgrade.
    for suite in suites.FOLDER.glob("[a-z]*.py"):
        text = f"from kernelwatch.suites.{suite.stem} import *  # noqa: F403\n"
        (root / "benchmarks" / suite.name).write_text(text)
    conf = json.loads(shipped("asv.conf.json").read_text())
    conf["project"] = re.sub(r"[^\w .-]", "_", name)  # asv's explorer renders it as HTML
    (root / "asv.conf.json").write_text(json.dumps(conf, indent=4) + "\n")
    ours = r"# The commit whose tunedops.*\ntunedops = .*\n\n# Every time.*\nbaseline = .*"
    theirs = (
        '# The package that is taken from each commit.\nsubject = "model"\n\n'
        "# Every time is taken in turns with the same case at one commit, on the pinned stack.\n"
        '# That is the first commit, unless you name another here: baseline = "HASH"'
    )
    rows = re.sub(ours, theirs, shipped(releases.FILE_NAME).read_text())
    (root / releases.FILE_NAME).write_text(rows.replace(" docs/usage.md describes the keys.", ""))


def _commit(root: Path) -> None:
    vcs.git(root, "init", "--quiet")
    vcs.git(root, "add", "--all")
    known = subprocess.run(["git", "var", "GIT_COMMITTER_IDENT"], cwd=root, capture_output=True)
    identity = ["-c", "user.name=kernelwatch", "-c", "user.email=kernelwatch@example.invalid"]
    arguments = [*identity * bool(known.returncode), "commit", "--quiet", "-m", "Start a history"]
    vcs.git(root, *arguments)
