"""Every module of a release still imports by the path that it had."""

import importlib
from pathlib import Path

import pytest

from kernelwatch import _aliases

RELEASED = (Path(__file__).parent / "d216736/modules.txt").read_text().split()
NEEDS_CUDA = "kernelwatch.workloads.launches.diamond"
REPLACED = "kernelwatch.site.packing"  # internal, and gave way to plain JSON


def test_released_modules_import():
    names = [name for name in RELEASED if name not in (NEEDS_CUDA, REPLACED)]
    assert all(importlib.import_module(name) for name in names)
    assert {f"kernelwatch.{old}" for old in _aliases.MOVED} <= set(RELEASED)


def test_an_alias_is_the_module_itself_and_a_split_one_has_all_its_parts():
    from kernelwatch.timeline import points as old_points
    from kernelwatch.timeline.asv_plugin import storage as old_storage
    from kernelwatch.timeline.subjects import build, git

    from kernelwatch.asv_plugin import storage
    from kernelwatch.results import points

    assert (old_points, old_storage) == (points, storage)
    assert points.__spec__.name == "kernelwatch.results.points"
    assert (build.__module__, git.__module__) == (
        "kernelwatch.environments.source_builds",
        "kernelwatch.project.vcs",
    )
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("kernelwatch.timeline.nothing")
