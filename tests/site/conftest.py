import subprocess

import pytest
from support import browser as browsing
from support import reading
from support.projects import BIN, ROOT

from kernelwatch.project import costs
from kernelwatch.site import histories


@pytest.fixture(scope="module")
def browser():
    with browsing.chromium() as launched:
        yield launched


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """The committed results, through the real `asv publish`."""
    site = tmp_path_factory.mktemp("served") / "sub-path"
    subprocess.run([BIN / "asv", "publish", "-o", site], cwd=ROOT, check=True, capture_output=True)
    return site


@pytest.fixture(scope="session")
def site():
    _, stored, known = reading.stored_in(ROOT)
    return histories.gather(ROOT, stored, known, "kernelwatch", costs.Costs())
