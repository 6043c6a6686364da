"""Build the wheel of an extension of torch, with its own setup.py and so with its own flags.

Usage, with the target's interpreter: compile_extension.py ARCHIVE DESTINATION

Nearly all of an ordinary build of torch-sparse goes into parsing torch's headers, once for each of
its two dozen files. Here they are one translation unit.
"""

from __future__ import annotations

import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

# Their modules are never imported. Loading one registers its operators, and all are loaded at once.
_ONLY_REGISTER_OPERATORS = ("torch_sparse", "torch_scatter")


def _join(modules: list[Any]) -> None:
    """Give all the sources to one module. The package loads the others too, which stay empty."""
    # Those in cpu/ come last: their `using namespace std` would make the others' names ambiguous.
    paths = {os.path.abspath(path) for module in modules for path in module.sources}
    sources = sorted(paths, key=lambda path: (path.count(os.sep), path))
    for module in modules:
        module.sources = [_unit("empty.cpp", [])]
    modules[0].sources = []
    for suffix in ("cpp", "cu"):
        files = [path for path in sources if path.endswith(f".{suffix}")]
        if files:
            modules[0].sources.append(_unit(f"all_{suffix}.{suffix}", files))


def _unit(name: str, files: list[str]) -> str:
    """Each file calls its list of operators `registry`."""
    Path(name).write_text(
        "".join(
            f'#define registry registry_{number}\n#include "{path}"\n#undef registry\n'
            for number, path in enumerate(files)
        )
    )
    return name


def build(archive: str, destination: str) -> None:
    import setuptools

    stock = setuptools.setup

    def setup(**options: Any) -> Any:
        if options["name"].replace("-", "_") in _ONLY_REGISTER_OPERATORS:
            _join(options["ext_modules"])
        return stock(**options)

    setuptools.setup = setup
    with tempfile.TemporaryDirectory() as scratch:
        shutil.unpack_archive(archive, scratch)
        (source,) = Path(scratch).iterdir()
        os.chdir(source)
        sys.path[0] = str(source)
        sys.argv = ["setup.py", "bdist_wheel", "--dist-dir", destination]
        runpy.run_path("setup.py", run_name="__main__")


if __name__ == "__main__":
    build(*map(os.path.abspath, sys.argv[1:]))
