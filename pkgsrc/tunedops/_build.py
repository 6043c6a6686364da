"""Compile the CPU kernels into a plain C library.

`python _build.py` builds beside this file, with the standard library alone. kernelwatch runs
each commit's own copy that way, so this entry point must stay. Exit status 3 means that there
is no compiler.
"""

from __future__ import annotations

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parent
KERNELS = PACKAGE / "kernels"

# No -march: the library picks its vector instructions on the machine that runs it.
_FLAGS = ("-O3", "-std=c++17", "-fPIC", "-shared", "-fopenmp", "-fvisibility=hidden")


class Unavailable(Exception):
    """The compiled kernels cannot be had on this machine."""


class NoCompiler(Unavailable):
    pass


def cache_dir() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("TUNEDOPS_CACHE") or Path(base, "tunedops"))


def library_name() -> str:
    """Named after its sources, so that a stale build is never loaded."""
    digest = hashlib.sha256(repr(_FLAGS).encode())
    for source in sorted((KERNELS / "cpu").iterdir()):
        digest.update(source.read_bytes())
    return f"libtunedops-{platform.machine()}-{digest.hexdigest()[:12]}.so"


def build(folder: Path) -> Path:
    library = folder / library_name()
    if library.exists():
        return library
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(compiler[0]):
        raise NoCompiler("no C++ compiler was found; install g++ or set CXX")
    folder.mkdir(parents=True, exist_ok=True)
    partial = library.with_suffix(f".{os.getpid()}.partial")
    sources = sorted(map(str, (KERNELS / "cpu").glob("*.cpp")))
    done = subprocess.run(
        [*compiler, *_FLAGS, *sources, "-o", str(partial)], capture_output=True, text=True
    )
    if done.returncode:
        raise Unavailable(f"the CPU kernels did not compile:\n{done.stderr}")
    partial.replace(library)
    return library


if __name__ == "__main__":
    try:
        build(Path(sys.argv[1]) if sys.argv[1:] else PACKAGE)
    except Unavailable as error:
        print(error, file=sys.stderr)
        sys.exit(3 if isinstance(error, NoCompiler) else 1)
