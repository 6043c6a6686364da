"""Wheels of torch-sparse and torch-scatter, which must match one build of torch."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.environments.interpreter import Interpreter
from kernelwatch.errors import UserError
from kernelwatch.measure import hardware
from kernelwatch.system import commands, files

PYG_WHEELS = "https://data.pyg.org/whl"
_CORE_MINUTES = 12  # to compile one of the two packages for the CPU
_BUILDER = Path(__file__).with_name("build_wheel.py")


class CompileDeclined(UserError):
    """There is no wheel, and the user has not allowed a compile."""


def wheels(
    target: Interpreter,
    requirements: Sequence[str],
    *,
    may_compile: bool,
    sources: Path | None = None,
) -> list[Path]:
    """One wheel for each `name==version`: from the cache, from PyG, or compiled.

    Given `sources`, which holds a folder for each requirement, nothing is downloaded.
    """
    build = f"torch-{target.torch}-cuda{target.cuda}-gpu{target.gpu_arch}-{target.tag}"
    cache = files.cache_dir() / "wheels" / build
    with files.locked(cache):
        missing = [item for item in requirements if not (cache / item).exists()]
        if sources is None:
            missing = [item for item in missing if not _download(target, item, cache / item)]
        if missing:
            names = " and ".join(missing)
            minutes = max(5, _CORE_MINUTES * len(missing) // hardware.usable_cores())
            if not may_compile:
                raise CompileDeclined(
                    f"no prebuilt wheel of {names} could be reached. To compile, once, in about"
                    f" {minutes} minutes, use `scripts/run --compile` or KERNELWATCH_COMPILE=1"
                )
            commands.announce(
                f"compiling {names} for torch {target.torch}. Expect about {minutes} minutes,"
                f" once; the wheels are kept in {cache}."
            )
        for item in missing:
            with files.staged(cache / item) as folder, tempfile.TemporaryDirectory() as scratch:
                if sources is None:
                    download_source(target.python, item, Path(scratch))
                archives = sources / item if sources else Path(scratch)
                _compile(target, next(archives.glob("*.tar.gz")), folder)
    return [next((cache / item).glob("*.whl")) for item in requirements]


def _download(target: Interpreter, requirement: str, destination: Path) -> bool:
    base = os.environ.get("KERNELWATCH_PYG_WHEELS", PYG_WHEELS)
    if base in ("", "none"):
        return False
    flavour = "cu" + target.cuda.replace(".", "") if target.cuda and target.gpu_arch else "cpu"
    page = f"{base.rstrip('/')}/torch-{target.torch.partition('+')[0]}+{flavour}.html"
    options = ["--no-deps", "--no-index", "--only-binary=:all:", "--retries=1", "--timeout=10"]
    try:
        with files.staged(destination) as folder:
            commands.run(
                commands.pip(
                    target.python, "download", *options, "-f", page, "-d", folder, requirement
                ),
                f"download {requirement}",
            )
    except UserError:
        return False
    return True


def download_source(python: Path, requirement: str, folder: Path) -> None:
    # pip runs the package's setup.py for its metadata, and that imports torch.
    options = ["--no-deps", "--no-build-isolation", "--no-binary", requirement.partition("==")[0]]
    commands.run(
        commands.pip(python, "download", *options, "-d", folder, requirement),
        f"download the source of {requirement}",
        env={"FORCE_ONLY_CPU": "1"},
    )


def _compile(target: Interpreter, source: Path, destination: Path) -> None:
    if not shutil.which(os.environ.get("CXX", "c++").split()[0]):
        raise UserError(f"Compiling {source.name} needs a C++ compiler. Install g++ or set CXX.")
    env = {
        "CFLAGS": os.environ.get("CFLAGS", "") + " -g0",
        "CXXFLAGS": os.environ.get("CXXFLAGS", "") + " -g0",
        "PATH": os.pathsep.join([str(target.python.parent), *os.get_exec_path()]),
    }
    # torch-sparse's spmm paths import torch-scatter but call none of its compiled kernels,
    # whose CUDA build is the slowest part.
    needs_cuda = not source.name.startswith("torch_scatter")
    if needs_cuda and target.gpu_arch and (shutil.which("nvcc") or os.environ.get("CUDA_HOME")):
        env |= {"FORCE_ONLY_CUDA": "1", "TORCH_CUDA_ARCH_LIST": target.gpu_arch}
    else:
        env |= {"FORCE_ONLY_CPU": "1"}
    # A compiler process on torch's headers takes up to 2 GB.
    jobs = max(1, min(hardware.usable_cores(), hardware.available_memory() // 2**31))
    commands.run(
        [target.python, _BUILDER, source, destination, str(jobs)], f"compile {source.name}", env=env
    )
