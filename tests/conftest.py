import gc
import os
import random
import sys
import tempfile
from unittest import mock

import numpy as np
import pytest
from hypothesis import settings

from kernelwatch.measure.settings import RARE_COLLECTIONS

# With torch and PyG loaded, the usual searches for cycles take a tenth of the tests' time.
gc.set_threshold(RARE_COLLECTIONS)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# A developer's settings must not steer the tests, and no test may look for PyG's real wheels.
for name in [name for name in os.environ if name.startswith("KERNELWATCH_")]:
    if name != "KERNELWATCH_CACHE":
        del os.environ[name]
os.environ["KERNELWATCH_PYG_WHEELS"] = "none"
# The tests measure nothing that is kept, so several may run at once; idle threads must not spin.
os.environ["KERNELWATCH_LOCK"] = os.path.join(tempfile.mkdtemp(), "lock")
os.environ["OMP_WAIT_POLICY"] = "passive"
# Nor do they wait for a quiet machine, or take pairs until those agree.
os.environ.update(KERNELWATCH_PAIRS="2", KERNELWATCH_PATIENCE="0.001")


def pytest_collection_modifyitems(items):
    """A slow file that starts last would leave the other workers idle."""

    def place(item):
        is_slow = item.path.parent.name in ("site", "end_to_end")
        return item.path.name != "test_real_site.py", not is_slow

    items.sort(key=place)


def pytest_collection_finish():
    """What has been imported is never garbage, and torch's compiler searches for it often."""
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def _own_environment():
    """A command that runs in this process sets variables for its children."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(autouse=True)
def _same_draws():
    """A test draws the same numbers on every run, whichever tests ran before it."""
    random.seed(0)
    np.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)], scope="session")
def device(request):
    return request.param


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELWATCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
