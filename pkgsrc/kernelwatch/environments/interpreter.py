"""Asks a Python interpreter, by running it, for its version, its torch and its packages."""

from __future__ import annotations

import functools
import json
import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from kernelwatch.errors import UserError
from kernelwatch.measure.settings import RARE_COLLECTIONS
from kernelwatch.system import commands, files

# Begins code that imports torch and measures nothing. Python's search for cycles, during that
# import and at exit, would take a third of its time.
QUICK_START = (
    f"import atexit, gc; gc.set_threshold({RARE_COLLECTIONS}); atexit.register(gc.freeze)\n"
)

_PROBE = """
import json, sys, sysconfig, torch
gpu = torch.cuda.is_available()
print(json.dumps({
    "tag": "cp%d%d-%s" % (*sys.version_info[:2], sysconfig.get_platform()),
    "torch": str(torch.__version__),
    "cuda": torch.version.cuda,
    "gpu_arch": "%d.%d" % torch.cuda.get_device_capability() if gpu else None,
}))
"""
_DISTRIBUTIONS = """
import importlib.metadata as m, json
print(json.dumps([[d.metadata["Name"], d.version] for d in m.distributions()]))
"""


@dataclass(frozen=True)
class Interpreter:
    python: Path
    tag: str
    torch: str
    cuda: str | None  # the toolkit that torch was built with
    gpu_arch: str | None  # the compute capability of the GPU that it sees


def named(name: str) -> Path | None:
    """By its path, its environment's folder or its name on PATH. A venv's link is not followed."""
    path = Path(name).expanduser()
    found = shutil.which(path / "bin/python") if path.is_dir() else None
    if not found and ("/" in name or name.startswith("python")):
        found = shutil.which(path.absolute() if "/" in name else name)
    return Path(os.path.abspath(found)) if found and not name.endswith(".whl") else None


def variables(python: Path) -> dict[str, str]:
    """Bytecode is cached, since it decides the time of an import, but never in a user's folders."""
    if python.is_relative_to(files.cache_dir()):
        return {"PYTHONDONTWRITEBYTECODE": ""}
    return {} if python == Path(sys.executable) else bytecode_elsewhere()


def bytecode_elsewhere() -> dict[str, str]:
    return {
        "PYTHONPYCACHEPREFIX": str(files.cache_dir() / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
    }


@functools.cache
def probe(python: Path) -> Interpreter:
    output = commands.run(
        [python, "-c", QUICK_START + _PROBE], f"import torch in {python}", env=variables(python)
    )
    return Interpreter(python, **json.loads(output.splitlines()[-1]))


def version(python: Path) -> str:
    """Such as "3.11"."""
    code = "import sys; print('%d.%d' % sys.version_info[:2])"
    return commands.run([python, "-B", "-S", "-c", code], f"start {python}").strip()


def distributions(python: Path) -> dict[str, str]:
    """The version of each that is installed, by its normalised name."""
    output = commands.run(
        [python, "-B", "-E", "-c", _DISTRIBUTIONS], f"list the packages of {python}"
    )
    listed = json.loads(output.splitlines()[-1])
    return {canonicalize_name(name): found for name, found in reversed(listed) if name}


def require_measurable(python: Path) -> None:
    found = version(python)
    if not re.fullmatch(r"3\.([89]|\d\d)", found):
        raise UserError(f"{python} is not Python 3.8 or later.")
    code = "import importlib.util as u; print(u.find_spec('torch') is not None)"
    if not commands.run([python, "-B", "-c", code], f"start {python}").endswith("True\n"):
        raise UserError(f"{python} has no torch.")
