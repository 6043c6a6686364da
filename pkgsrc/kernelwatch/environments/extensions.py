"""Wheels of torch-sparse and torch-scatter, which must match one build of torch."""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.environments.interpreter import Interpreter
from kernelwatch.errors import UserError
from kernelwatch.measure import hardware
from kernelwatch.measure.record import publishable
from kernelwatch.system import commands, files

PYG_WHEELS = "https://data.pyg.org/whl"
_CORE_MINUTES = 12  # to compile one of the two packages for the CPU
_BUILDER = Path(__file__).with_name("build_wheel.py")


class NoWheel(UserError):
    """It costs only the backends that need this package. Its first line is stored as the reason."""


class CompileDeclined(NoWheel):
    """The user has not allowed a compile."""


def wheels(
    target: Interpreter,
    requirements: Sequence[str],
    *,
    may_compile: bool,
    sources: Path | None = None,
    retry: bool = False,
) -> list[Path]:
    """One wheel for each `name==version`: from the cache, from PyG, or compiled.

    Given `sources`, which holds a folder for each requirement, nothing is downloaded. A compile
    that has failed is tried again only with `retry`, since it takes minutes.
    """
    build = f"torch-{target.torch}-cuda{target.cuda}-gpu{target.gpu_arch}-{target.tag}"
    cache = files.cache_dir() / "wheels" / build
    with files.locked(cache):
        missing = [item for item in requirements if not (cache / item).exists()]
        if sources is None:
            missing = [item for item in missing if not _download(target, item, cache / item)]
        for log in (cache / f"{item}.failed" for item in missing):
            if log.exists() and not retry:
                raise _failure(log)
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
            _build(target, item, sources, cache)
    return [next((cache / item).glob("*.whl")) for item in requirements]


def _build(target: Interpreter, requirement: str, sources: Path | None, cache: Path) -> None:
    if not shutil.which(os.environ.get("CXX", "c++").split()[0]):
        raise NoWheel(f"compiling {requirement} needs a C++ compiler. Install g++ or set CXX")
    log = cache / f"{requirement}.failed"
    with files.staged(cache / requirement) as folder, tempfile.TemporaryDirectory() as scratch:
        try:
            if sources is None:
                download_source(target.python, requirement, Path(scratch))
        except UserError as error:
            raise NoWheel(f"the source of {requirement} could not be fetched\n{error}") from None
        archives = sources / requirement if sources else Path(scratch)
        try:
            _compile(target, next(archives.glob("*.tar.gz")), folder)
        except UserError as error:
            log.write_text(str(error))
            raise _failure(log) from None
    log.unlink(missing_ok=True)


def _failure(log: Path) -> NoWheel:
    lines = log.read_text().splitlines()
    cause = next((line for line in lines if re.search(r"\berror\b|Error:", line)), lines[-1])
    return NoWheel(
        f"{log.stem} does not compile against this torch: {publishable(cause)}\n"
        f"The log is {log}. `kernelwatch stacks create` tries again, as does deleting the log"
    )


def _download(target: Interpreter, requirement: str, destination: Path) -> bool:
    base = os.environ.get("KERNELWATCH_PYG_WHEELS", PYG_WHEELS)
    if base in ("", "none"):
        return False
    flavour = "cu" + target.cuda.replace(".", "") if target.cuda and target.gpu_arch else "cpu"
    page = f"{base.rstrip('/')}/torch-{target.torch.partition('+')[0]}+{flavour}.html"
    options = ["--no-deps", "--no-index", "--only-binary=:all:", "--retries=1", "--timeout=10"]
    try:
        with files.staged(destination) as folder:
            options += ["--python-version", target.tag[2:].partition("-")[0], "-f", page]
            commands.run(
                commands.pip(Path(sys.executable), "download", *options, "-d", folder, requirement),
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
