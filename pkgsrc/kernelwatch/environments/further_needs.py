"""What must be installed beside a library for it to work, though its metadata does not say so.

A failure that one more package or one pin cures is no fault of the library's with that torch.
"""

from __future__ import annotations

import re

from packaging.version import Version

from kernelwatch.project import compatibility
from kernelwatch.project.releases import Overlay

_NUMPY_1 = "numpy<2"
_OLD_SETUPTOOLS = "setuptools<70"  # it has pkg_resources, with `packaging` inside
# Later releases of torchdata have dropped the datapipes that GraphBolt is built on.
_FOR_GRAPHBOLT = ("torchdata==0.7.1", "pandas", "pyyaml", "pydantic")
_CURES = {
    r"\bpkg_resources\b": _OLD_SETUPTOOLS,
    r"No module named '(setuptools|distutils)\b": "setuptools",
    r"No module named 'packaging'": "packaging",
    r"No module named 'pandas'": "pandas",
    r"No module named 'yaml'": "pyyaml",
    r"No module named 'pydantic'": "pydantic",
    r"No module named 'scipy'": "scipy",
    r"No module named 'six'": "six",
    r"(?i)numpy|\bnp\.": _NUMPY_1,
}


def known(release: Overlay, torch: str) -> list[str]:
    """To run. A stack may have these already, so no failure would show that a user needs them."""
    needs = []
    if compatibility.ceiling("numpy", torch):
        needs.append(_NUMPY_1)
    if release.distribution == "dgl":
        needs.append("packaging")
        if Version(release.version) < Version("1.1"):
            needs.append("setuptools")  # for distutils, which Python 3.12 has dropped
        if Version(release.version).major >= 2:
            needs += _FOR_GRAPHBOLT
    return needs


def to_compile(torch: str) -> list[str]:
    """Without pip's isolated build, which would have no torch, these are not fetched."""
    if Version(torch) < Version("2.2"):  # its build helpers import pkg_resources
        return [_OLD_SETUPTOOLS, "wheel"]
    return ["setuptools", "wheel"]


def cure(error: str) -> str | None:
    """The requirement to try next. No name is taken from the error: it could be anyone's."""
    return next((need for pattern, need in _CURES.items() if re.search(pattern, error)), None)
