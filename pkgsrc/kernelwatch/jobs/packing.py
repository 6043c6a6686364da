"""Writes a pack: one file with all that a machine needs to measure without a network or git.

It is a zip archive that Python runs. `project/` in it stands in for the history, and `site/` holds
kernelwatch, asv and what they import. `cli/node.py` is its command line.
"""

from __future__ import annotations

import contextlib
import importlib.metadata
import shutil
import tempfile
import zipapp
from collections.abc import Sequence
from pathlib import Path

from kernelwatch import suites
from kernelwatch.environments import (
    extensions,
    interpreter,
    memray_builds,
    overlays,
    runtime,
    source_builds,
    stacks,
)
from kernelwatch.errors import UserError
from kernelwatch.project import asv_conf, baselines, manifest, releases, user_files, vcs
from kernelwatch.project.releases import Release
from kernelwatch.redaction import without_credentials
from kernelwatch.results import accepted
from kernelwatch.system import commands, files

# What asv imports when it creates no environment of its own.
_DISTRIBUTIONS = "asv asv_runner packaging tabulate json5 importlib_metadata zipp lazy_importer"
_DISTRIBUTIONS += " rich markdown_it_py mdurl pygments"  # for a check's table
_DISTRIBUTIONS += " markupsafe"  # for the names of cases
_NO_CACHES = shutil.ignore_patterns("__pycache__")


def pack(
    project: Path,
    output: Path,
    revisions: Sequence[str],
    *,
    with_sources: bool,
    pythons: Sequence[str] = (),
    libraries: Sequence[Release] = (),
) -> None:
    """memray and the overlays of `libraries` are for this Python and `pythons`, such as "3.12"."""
    rows = releases.load(project)
    commits = [_packed_commit(project, revision) for revision in revisions]
    baseline = baselines.commit(project)
    # A shallow clone may lack these two, whose code is then recorded as missing.
    for revision in (rows.tunedops, baseline):
        if vcs.git_object(project, f"{revision}^{{commit}}"):
            commits.append(_packed_commit(project, revision))
    sources = list(rows.pinned.extensions) if with_sources else []
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "pack")
        packed = root / "project"
        _copy_benchmarks_and_configuration(project, packed)
        manifest.Manifest(commits, sources, baseline).write(packed)
        for version in {memray_builds.HOST_PYTHON, *pythons}:
            memray = memray_builds.for_version(version)
            shutil.copytree(memray, packed / memray_builds.PACKED / version, ignore=_NO_CACHES)
            for row in libraries:
                _copy_overlay(project, row, version, packed)
        for tree in {commit.tunedops for commit in commits if commit.tunedops}:
            built = source_builds.build(project, tree, for_any_cpu=True) / rows.package
            shutil.copytree(built, packed / "subjects" / tree, ignore=_NO_CACHES)
        for requirement in sources:
            stack = stacks.Stack(rows.pinned)
            stack.create()
            source = extensions.source_of(stack.python, requirement)
            shutil.copytree(source, packed / "sources" / requirement)
        _copy_programs(root / "site")
        if rows.package != "tunedops":
            shutil.copytree(
                runtime.package_dir("tunedops"), root / "site/tunedops", ignore=_NO_CACHES
            )
        shutil.copy(root / "site/kernelwatch/cli/pack_main.py", root / "__main__.py")
        archive = Path(scratch, "pack.pyz")
        zipapp.create_archive(root, archive, compressed=True)
        files.write_atomically(output, archive.read_bytes())


def _copy_benchmarks_and_configuration(project: Path, packed: Path) -> None:
    folder = asv_conf.load(project).benchmark_dir
    shutil.copytree(project / folder, packed / folder, ignore=_NO_CACHES)
    configuration = {
        asv_conf.FILE_NAME: asv_conf.path_in(project),
        releases.FILE_NAME: project / releases.FILE_NAME,
    }
    for name, path in configuration.items():
        # A node asks no index, and so needs none of their passwords.
        text = without_credentials(path.read_text(encoding="utf-8-sig"))
        (packed / name).write_text(text, encoding="utf-8")
    if (project / accepted.FILE_NAME).exists():
        shutil.copy(project / accepted.FILE_NAME, packed)
    user_files.pack(project, packed)


def _copy_overlay(project: Path, row: Release, python: str, packed: Path) -> None:
    assert row.overlay
    stack = runtime.stack_for(project, row, compiles=False).python
    other = python if python != interpreter.version(stack) else None
    if other and row.overlay.library.compiled:
        commands.announce(f"{row.name} is compiled for another Python, and left out for {other}")
        return
    folder = overlays.folder_of(row.overlay, stack, other)
    shutil.copytree(folder, packed / overlays.PACKED / row.name / python, ignore=_NO_CACHES)


def _packed_commit(project: Path, revision: str) -> manifest.PackedCommit:
    commit = vcs.git_object(project, f"{revision}^{{commit}}")
    if not commit:
        raise UserError(f"{revision} is not a commit of this repository.")
    date = int(vcs.git(project, "show", "-s", "--format=%at", commit)) * 1000
    return manifest.PackedCommit(revision, commit, date, vcs.tree_of(project, commit))


def _copy_programs(site: Path) -> None:
    shutil.copytree(runtime.package_dir("kernelwatch"), site / "kernelwatch", ignore=_NO_CACHES)
    for suite in suites.FOLDER.glob("*.py"):
        if suite.name != "__init__.py":
            shutil.copy(suite, site / "kernelwatch/suites")
    for name in _DISTRIBUTIONS.split():
        # Only some releases of importlib_metadata need lazy_importer.
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            files.copy_distribution(name, site)
