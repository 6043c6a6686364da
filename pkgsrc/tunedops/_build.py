"""Compile the CPU kernels into a plain C library.

`python _build.py` builds beside this file, with the standard library alone. kernelwatch runs
each commit's own copy that way, so this entry point must stay. Exit status 3 means that there
is no compiler.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Iterable

PACKAGE = Path(__file__).parent
KERNELS = PACKAGE / "kernels"

_FLAGS = (
    "-O2",
    "-std=c++17",
    "-fPIC",
    "-shared",
    "-fopenmp",
    "-fvisibility=hidden",
    "-ffp-contract=fast",
    "-Wno-psabi",
)
_CHECKSUM_BYTES = 32  # at the end of each file, where a loader ignores them
_cores = threading.Semaphore(os.cpu_count() or 1)

# One library for each set of instructions, the best first. The machine that runs them picks.
VARIANTS: dict[str, tuple[str, ...]] = {"generic": ()}
if platform.machine() == "x86_64":
    _AVX2 = ("avx2", "fma", "f16c")
    VARIANTS = {
        "avx512": (*_AVX2, "avx512f", "avx512vl", "avx512bw", "avx512dq"),
        "avx2": _AVX2,
        **VARIANTS,
    }


class Unavailable(Exception):
    """The compiled kernels cannot be had on this machine."""


class NoCompiler(Unavailable):
    pass


def cache_dir() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("TUNEDOPS_CACHE") or Path(base, "tunedops"))


def store(path: Path, data: bytes) -> None:
    """Write to the cache, whole or not at all. A read-only home only costs the next run time."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".partial", delete=False) as file:
            file.write(data + _checksum(data))
        os.replace(file.name, path)


def stored(path: Path) -> bytes | None:
    """None if the file is missing or damaged. Loading a library that is cut short would crash."""
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if content[-_CHECKSUM_BYTES:] == _checksum(content[:-_CHECKSUM_BYTES]):
            return content[:-_CHECKSUM_BYTES]
    return None


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def cpu_field(name: str) -> str:
    with contextlib.suppress(OSError):
        if match := re.search(rf"^{name}\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return match[1].strip()
    return ""


def best_variant() -> str:
    """TUNEDOPS_CPU names another, for instance to get the same bits on unlike machines."""
    flags = set(cpu_field("flags").split())
    usable = [name for name, needs in VARIANTS.items() if flags.issuperset(needs)]
    chosen = os.environ.get("TUNEDOPS_CPU") or usable[0]
    if chosen not in usable:
        raise ValueError(f"TUNEDOPS_CPU is {chosen!r}; this CPU can run {', '.join(usable)}")
    return chosen


def digest(device_type: str) -> str:
    hashed = hashlib.sha256(repr(_FLAGS).encode())
    for source in sorted((KERNELS / device_type).iterdir()):
        hashed.update(source.read_bytes())
    return hashed.hexdigest()[:12]


def library_name(variant: str) -> str:
    """Named after its sources, so that a stale build is never loaded."""
    return f"libtunedops-{platform.machine()}-{variant}-{digest('cpu')}.so"


def _run_compiler(command: list[str]) -> None:
    with _cores:
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"the CPU kernels did not compile:\n{done.stderr}")


def build(folder: Path, variant: str) -> Path:
    library = folder / library_name(variant)
    if stored(library):
        return library
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(compiler[0]):
        raise NoCompiler("no C++ compiler was found; install g++ or set CXX")
    folder.mkdir(parents=True, exist_ok=True)
    command = [*compiler, *_FLAGS, *(f"-m{feature}" for feature in VARIANTS[variant])]
    sources = sorted((KERNELS / "cpu").glob("*.cpp"))
    with tempfile.TemporaryDirectory(dir=folder, suffix=".partial") as scratch:
        partial = os.path.join(scratch, library.name)
        objects = [os.path.join(scratch, f"{source.stem}.o") for source in sources]
        steps = ([*command, "-c", str(cpp), "-o", out] for cpp, out in zip(sources, objects))
        with ThreadPoolExecutor() as pool:
            list(pool.map(_run_compiler, steps))
        _run_compiler([*command, *objects, "-o", partial])
        checksum = _checksum(Path(partial).read_bytes())
        with open(partial, "ab") as file:
            file.write(checksum)
        os.replace(partial, library)
    return library


def find(variant: str, shipped: Path = PACKAGE) -> Path:
    """The library that came with the package, or one built now or earlier."""
    library = shipped / library_name(variant)
    if stored(library):
        return library
    try:
        return build(cache_dir(), variant)
    except OSError:  # a read-only home
        return build(shipped, variant)


def build_all(folder: Path, variants: Iterable[str] = VARIANTS) -> list[Path]:
    """By way of the cache, since most commits leave the kernels as they were."""
    with ThreadPoolExecutor() as pool:
        built = pool.map(functools.partial(find, shipped=folder), variants)
    return [path if path.parent == folder else Path(shutil.copy(path, folder)) for path in built]


if __name__ == "__main__":
    try:
        build_all(PACKAGE, [best_variant()] if "--this-cpu" in sys.argv else VARIANTS)
    except Unavailable as error:
        print(error, file=sys.stderr)
        sys.exit(3 if isinstance(error, NoCompiler) else 1)
