"""A new history repository of the user's own."""

from __future__ import annotations

import hashlib
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from kernelwatch import suites
from kernelwatch.project import asv_conf, releases, vcs
from kernelwatch.system import files

_PACKAGE = Path(__file__).parents[1]
_STARTER = Path(__file__).with_name("starter")


def shipped(name: str) -> Path:
    """A file of kernelwatch's own history: in the wheel, or at the root of the checkout."""
    if (_STARTER / name).exists():
        return _STARTER / name
    return _PACKAGE.resolve().parents[1] / name


def stand_in() -> Path:
    """Outside a history, a folder in the cache keeps the rows of the releases that are named."""
    ours = shipped(releases.FILE_NAME).read_bytes()
    folder = files.cache_dir() / "no-history" / hashlib.sha256(ours).hexdigest()[:8]
    with files.locked(folder):
        if not (folder / releases.FILE_NAME).exists():
            files.write_atomically(folder / releases.FILE_NAME, ours)
    return folder


def create(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        _fill(Path(scratch), folder.resolve().name)
        _commit(Path(scratch))
        for path in list(Path(scratch).iterdir()):
            path.rename(folder / path.name)
    vcs.set_merge_driver(folder.absolute(), folder.absolute() / "results")


def _fill(root: Path, name: str) -> None:
    for template in _STARTER.rglob("*.in"):
        target = root / template.relative_to(_STARTER).with_suffix("")
        target.parent.mkdir(exist_ok=True)
        shutil.copyfile(template, target)
    for suite in suites.FOLDER.glob("[a-z]*.py"):
        (root / "benchmarks" / suite.name).write_text(importing_suite(suite.stem))
    (root / asv_conf.FILE_NAME).write_text(json.dumps(configuration(name), indent=4) + "\n")
    (root / releases.FILE_NAME).write_text(rows_for("model"))


def importing_suite(module: str) -> str:
    """Imported and not copied, so that its version follows its workload through an upgrade."""
    return f"from kernelwatch.suites.{module} import *  # noqa: F403\n"


def configuration(name: str) -> dict[str, Any]:
    project = re.sub(r"[^\w .-]", "_", name)  # asv's explorer renders it as HTML
    return {**json.loads(shipped(asv_conf.FILE_NAME).read_text()), "project": project}


def rows_for(subject: str) -> str:
    ours = r"# The commit whose tunedops.*\ntunedops = .*\n\n# Every time.*\nbaseline = .*"
    theirs = (
        '# The package that is taken from each commit, or "." for the modules at the top.\n'
        f"subject = {json.dumps(subject)}\n\n"
        "# Every time is taken in turns with the same case at one commit, on the pinned stack.\n"
        '# That is the first that has the code, unless you name another here: baseline = "HASH"'
    )
    rows = re.sub(ours, lambda _: theirs, shipped(releases.FILE_NAME).read_text())
    return rows.replace(" docs/releases.md describes the keys.", "")


def _commit(root: Path) -> None:
    vcs.git(root, "init", "--quiet")
    vcs.git(root, "add", "--all")
    known = subprocess.run(["git", "var", "GIT_COMMITTER_IDENT"], cwd=root, capture_output=True)
    identity = []
    if known.returncode:  # git has not been told who the user is
        identity = ["-c", "user.name=kernelwatch", "-c", "user.email=kernelwatch@example.invalid"]
    vcs.git(root, *identity, "commit", "--quiet", "-m", "Start a history")
