"""Finding a base interpreter for a stack."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from kernelwatch.errors import UserError

_PROBE = "import ensurepip, sys; print('%d.%d' % sys.version_info[:2])"


def find(version: str) -> Path:
    for candidate in _candidates(version):
        if os.access(candidate, os.X_OK):
            probe = subprocess.run([candidate, "-I", "-c", _PROBE], capture_output=True, text=True)
            if probe.stdout.strip() == version:
                return candidate
    raise UserError(
        f"Python {version} with its venv module was not found on PATH, under pyenv or under uv."
        f" Install it with `uv python install {version}`, `pyenv install {version}`"
        f" or your system's python{version}-venv package."
    )


def _candidates(version: str) -> Iterator[Path]:
    yield Path(sys.executable)
    name = f"python{version}"
    yield from (Path(folder, name) for folder in os.get_exec_path())
    home = Path.home()
    pyenv = Path(os.environ.get("PYENV_ROOT") or home / ".pyenv") / "versions"
    data = Path(os.environ.get("XDG_DATA_HOME") or home / ".local/share")
    uv = Path(os.environ.get("UV_PYTHON_INSTALL_DIR") or data / "uv/python")
    for root in (pyenv, uv):
        yield from sorted(root.glob(f"*/bin/{name}"), reverse=True)
