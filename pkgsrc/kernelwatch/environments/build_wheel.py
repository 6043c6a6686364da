"""Build a source archive's wheel with one process for each extension module.

Usage, with the target's interpreter: build_wheel.py ARCHIVE DESTINATION JOBS

`build_ext -j` cannot do this: torch-sparse's modules would share one ninja folder.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Runs setup.py with one of its modules; with a negative index, prints how many there are.
_ONE_MODULE = """
import runpy, setuptools, sys
index, setup = int(sys.argv.pop(1)), setuptools.setup
def narrowed(ext_modules=(), **rest):
    if index < 0:
        return print(len(ext_modules))
    largest_first = sorted(ext_modules, key=lambda module: (-len(module.sources), module.name))
    return setup(ext_modules=[largest_first[index]], **rest)
setuptools.setup = narrowed
sys.argv[0] = "setup.py"
runpy.run_path("setup.py", run_name="__main__")
"""


def build(archive: str, destination: str, jobs: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        shutil.unpack_archive(archive, scratch)
        (source,) = Path(scratch).iterdir()

        def python(*arguments: str) -> str:
            env = {**os.environ, "MAX_JOBS": "1"}
            done = subprocess.run(
                [sys.executable, *arguments], cwd=source, env=env, capture_output=True, text=True
            )
            if done.returncode:
                lines = (done.stdout + done.stderr).splitlines()
                errors = [line for line in lines if "error" in line.lower()]
                sys.exit("\n".join(errors[:10] + lines[-8:]))
            return done.stdout

        def build_module(index: int) -> None:
            python("-c", _ONE_MODULE, str(index), "build_ext", f"--build-temp=objects/{index}")

        count = int(python("-c", _ONE_MODULE, "-1").split()[-1])
        with ThreadPoolExecutor(jobs) as pool:
            list(pool.map(build_module, range(count)))
        python("setup.py", "build_py", "bdist_wheel", "--skip-build", "--dist-dir", destination)


if __name__ == "__main__":
    build(sys.argv[1], sys.argv[2], int(sys.argv[3]))
