"""The site is tested on two histories. A test module chooses by giving a `root` fixture.

The committed one grows with each run, so a test may ask of it only what holds for any history.

`frozen/` never changes, so a test may pin its figures. It has some dozens of cases from real runs
on two CPUs and two GPUs, with their samples as they were stored, and no commits.
"""

import functools
import shutil
import subprocess
from pathlib import Path

import pytest
from support import browser as browsing
from support import reading
from support.projects import BIN, ROOT, Project

from kernelwatch.project import costs
from kernelwatch.results import trials
from kernelwatch.site import histories


@pytest.fixture(scope="module")
def browser():
    with browsing.chromium() as launched:
        yield launched


@pytest.fixture(scope="session")
def frozen_root(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("frozen") / "history")
    shutil.copytree(Path(__file__).with_name("frozen"), project.path)
    shutil.copy(ROOT / "asv.conf.json", project.path)
    project.git("init", "-q", "-b", "main")
    project.commit()
    return project.path


@pytest.fixture(scope="session")
def publish(tmp_path_factory):
    """Gives the folder that the real `asv publish` writes for a history, which it does once."""

    @functools.cache
    def published_from(root):
        folder = tmp_path_factory.mktemp("served") / "sub-path"
        command = [BIN / "asv", "publish", "-o", folder]
        subprocess.run(command, cwd=root, check=True, capture_output=True)
        return folder

    return published_from


@functools.cache
def _gathered(root):
    _, stored, known = reading.stored_in(root)
    return histories.gather(
        root, stored, known, "kernelwatch", costs.Costs(), trials.read(root / "results")
    )


@pytest.fixture
def published(publish, root):
    return publish(root)


@pytest.fixture
def site(root):
    return _gathered(root)
