"""What a watched process has imported: the user's own files, and the libraries that they name."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.metadata
import os
import sys
from pathlib import Path

from kernelwatch.measure import libraries, provenance
from kernelwatch.measure.users_code.files import UsersFiles
from kernelwatch.watcher.messages import Origin


class Origins:
    def __init__(self, files: UsersFiles) -> None:
        self._files = files
        # Python forgets the script's path when the script ends.
        self._script = os.path.abspath(getattr(sys.modules["__main__"], "__file__", ""))

    def describe(self, *, has_stepped: bool) -> Origin:
        """Asking for torch's BLAS starts the CUDA driver, as only training is sure to have done."""
        imported = {**_module_files(), "__main__": self._script}
        own = {name: path for name, path in imported.items() if self._files.name(path)}
        named = {module for path in own.values() for module in _imports_of(path)}
        versions = {}
        for module in sorted(named - own.keys()):
            if module in sys.modules and (version := _version(module)):
                versions[module] = version
        return Origin(
            {**versions, **provenance.collect(with_blas=has_stepped)},
            sys.prefix,
            tuple(map(self._files.real_path, own.values())),
        )


def _module_files() -> dict[str, str]:
    """From each module's dictionary, since asking a lazy module would import it."""
    found = {}
    for name, module in list(sys.modules.items()):
        with contextlib.suppress(AttributeError):
            path = object.__getattribute__(module, "__dict__").get("__file__")
            if isinstance(path, str):
                found[name] = path
    return found


@functools.lru_cache(maxsize=None)
def _imports_of(path: str) -> frozenset[str]:
    try:
        tree = ast.parse(Path(path).read_bytes())
    except (OSError, SyntaxError, ValueError):  # it is compiled, or a notebook
        return frozenset()
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module.partition(".")[0])
    return frozenset(names)


@functools.lru_cache(maxsize=None)
def _version(module: str) -> str | None:
    """None for what is not installed under that name, as the standard library is not."""
    try:
        return importlib.metadata.version(libraries.library_by_module(module).distribution)
    except importlib.metadata.PackageNotFoundError:
        return None
