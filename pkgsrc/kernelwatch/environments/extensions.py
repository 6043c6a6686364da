"""Wheels of torch-sparse and torch-scatter, which must match one build of torch."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kernelwatch.environments import installed, installer, interpreter
from kernelwatch.environments.interpreter import Interpreter
from kernelwatch.errors import UserError
from kernelwatch.measure import hardware
from kernelwatch.measure.record import publishable
from kernelwatch.system import commands, files

PYG_WHEELS = "https://data.pyg.org/whl"
# torch's build helpers import pkg_resources until 2.2, which is also its first for Python 3.12.
# torch-sparse's setup.py asks for pytest-runner until 0.6.12, and pip fetches the sources.
BUILD_TOOLS = (
    "setuptools<70; python_version<'3.12'",
    "setuptools",
    "wheel<0.46",
    "ninja",
    "pytest-runner",
    "pip",
)
_BUILDER = Path(__file__).with_name("compile_extension.py")
# Python passes its own -fwrapv on to extensions, which keeps gcc from vectorising spmm's loops.
_FLAGS = "-O3 -g0 -fno-wrapv -fstrict-overflow"
_COMPILER_BYTES = 3 * 2**30
_CPU_ONLY = {"FORCE_ONLY_CPU": "1", "FORCE_CPU": "1"}  # the second until torch-sparse 0.6.8


class NoWheel(UserError):
    """It costs only the backends that need this package. Its first line is stored as the reason."""


class CompileFailed(NoWheel):
    """The package's own build has ended with an error."""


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
    """One wheel for each `name==version`: from the cache, compiled, or else from PyG.

    Compiling goes first, since PyG's wheels have other flags and end at some release of torch.
    Given `sources`, which holds a folder for each requirement, nothing is downloaded. A compile
    that has failed is tried again only with `retry`.
    """
    build = f"torch-{target.torch}-cuda{target.cuda}-gpu{target.gpu_arch}-{target.tag}"
    cache = files.cache_dir() / "wheels" / build
    with files.locked(cache):
        missing = [item for item in requirements if not (cache / item).exists()]
        can_compile = _has_compiler() and (_has_nvcc() or not target.gpu_arch)
        if sources is None and not (may_compile and can_compile):
            missing = [item for item in missing if not _download(target, item, cache / item)]
        for log in (cache / f"{item}.failed" for item in missing):
            if log.exists() and not retry:
                raise _failure(log)
        if missing and not may_compile:
            raise CompileDeclined(
                f"no prebuilt wheel of {' and '.join(missing)} could be reached. To compile, once,"
                " in about 2 minutes, set KERNELWATCH_COMPILE=1"
            )
        if missing:
            _build_all(target, missing, sources, cache)
    return [next((cache / item).glob("*.whl")) for item in requirements]


def _has_compiler() -> bool:
    return bool(shutil.which((os.environ.get("CXX") or "c++").split()[0]))


def _has_nvcc() -> bool:
    return bool(shutil.which("nvcc") or os.environ.get("CUDA_HOME"))


def _toolkit() -> str:
    """As nvcc knows it. torch goes by where nvcc lies, which a link or a wrapper misleads."""
    steps = subprocess.run(["nvcc", "--dryrun", "-E", "-x", "cu", os.devnull], capture_output=True)
    found = re.search(rb"^#\$ TOP=(.+)", steps.stderr, re.MULTILINE)
    return os.path.normpath(os.fsdecode(found[1])) if found else ""


def _build_all(
    target: Interpreter, requirements: list[str], sources: Path | None, cache: Path
) -> None:
    names = " and ".join(requirements)
    if not _has_compiler():
        raise NoWheel(f"compiling {names} needs a C++ compiler. Install g++ or set CXX")
    commands.announce(
        f"compiling {names} for torch {target.torch}. Expect about 2 minutes, once; the wheels are"
        f" kept in {cache}."
    )

    def build(requirement: str) -> None:
        try:
            folder = sources / requirement if sources else source_of(target.python, requirement)
            tools = {} if sources else _build_tools(target.python)
        except UserError as error:
            raise NoWheel(f"the source of {requirement} could not be fetched\n{error}") from None
        log = cache / f"{requirement}.failed"
        with files.staged(cache / requirement) as destination:
            try:
                _compile(target, next(folder.glob("*.tar.gz")), destination, tools)
            except commands.Failed as error:
                if error.status < 0 or "Killed signal" in error.output:  # no fault of the source's
                    raise NoWheel(f"the compiler of {requirement} was killed") from None
                log.write_text(error.output)
                raise _failure(log) from None
        log.unlink(missing_ok=True)

    jobs = min(hardware.usable_cores(), hardware.available_memory() // _COMPILER_BYTES)
    with ThreadPoolExecutor(max(1, jobs)) as pool:
        list(pool.map(build, requirements))


def _failure(log: Path) -> CompileFailed:
    lines = log.read_text().splitlines() or ["no message"]
    cause = next((line for line in lines if re.search(r"\berror:|Error:", line)), lines[-1])
    return CompileFailed(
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
            options += ["--python-version", target.tag[2:].partition("-")[0]]
            commands.run(
                commands.pip(Path(sys.executable), "download", *options, "-d", folder, requirement),
                f"download {requirement}",
                env={"PIP_FIND_LINKS": page},
            )
    except UserError:
        return False
    return True


def _build_tools(python: Path) -> dict[str, str]:
    """Variables that put them in front of an interpreter's own, which stays as it is."""
    version = interpreter.version(python)
    folder = files.cache_dir() / "build-tools" / version

    def fill(partial: Path) -> None:
        options: commands.Command = ["--python", python, "--target", partial]
        installer.pip("install", *options, *BUILD_TOOLS, purpose="fetch the build tools")

    installed.ensure_folder(folder, BUILD_TOOLS, version, fill)
    paths = {"PYTHONPATH": folder, "PATH": folder / "bin"}
    return {
        name: os.pathsep.join(filter(None, [str(path), os.environ.get(name)]))
        for name, path in paths.items()
    }


def source_of(python: Path, requirement: str) -> Path:
    """A folder with its archive. `python` needs torch, since pip runs the package's setup.py."""
    folder = files.cache_dir() / "sources" / requirement / "archive"
    options = ["--no-deps", "--no-build-isolation", "--no-binary", requirement.partition("==")[0]]
    with files.locked(folder.parent):
        if not folder.exists():
            with files.staged(folder) as partial:
                commands.run(
                    [python, "-m", "pip", "download", *options, "-d", partial, requirement],
                    f"download the source of {requirement}",
                    env={**interpreter.variables(python), **_build_tools(python), **_CPU_ONLY},
                )
    return folder


def _compile(target: Interpreter, source: Path, destination: Path, tools: dict[str, str]) -> None:
    env = {
        **interpreter.variables(target.python),
        **{name: f"{_FLAGS} {os.environ.get(name, '')}" for name in ("CFLAGS", "CXXFLAGS")},
        "PATH": os.pathsep.join([str(target.python.parent), *os.get_exec_path()]),
        **tools,
    }
    if target.gpu_arch and _has_nvcc():
        env |= {"FORCE_ONLY_CUDA": "1", "TORCH_CUDA_ARCH_LIST": target.gpu_arch}
        env["CUDA_HOME"] = os.environ.get("CUDA_HOME") or _toolkit()
    else:
        env |= _CPU_ONLY
    commands.run([target.python, _BUILDER, source, destination], f"compile {source.name}", env=env)
