"""What a watched process runs on: the user's files, the packages that it imported, its settings."""

from __future__ import annotations

import contextlib
import os
import sys

from kernelwatch.measure import provenance
from kernelwatch.measure.users_code.files import UsersFiles
from kernelwatch.watcher import switches
from kernelwatch.watcher.messages import Origin


class Origins:
    def __init__(self, files: UsersFiles) -> None:
        self._files = files
        # Python forgets the script's path when the script ends.
        self._script = os.path.abspath(getattr(sys.modules["__main__"], "__file__", ""))
        self._modules_described = 0

    @property
    def has_imported_more(self) -> bool:
        return len(sys.modules) != self._modules_described

    def describe(self, *, has_stepped: bool) -> Origin:
        """Asking for torch's BLAS starts the CUDA driver, as only training is sure to have done."""
        imported = {**_module_files(), "__main__": self._script}
        own = {name: path for name, path in imported.items() if self._files.name(path)}
        origin = Origin(
            provenance.collect(with_blas=has_stepped),
            sys.prefix,
            tuple(map(self._files.real_path, own.values())),
            _package_folders({name: path for name, path in imported.items() if name not in own}),
            switches.current_settings(),
        )
        self._modules_described = len(sys.modules)
        return origin


def _module_files() -> dict[str, str]:
    """From each module's dictionary, since asking a lazy module would import it."""
    found = {}
    for name, module in list(sys.modules.items()):
        with contextlib.suppress(AttributeError):
            path = object.__getattribute__(module, "__dict__").get("__file__")
            if isinstance(path, str):
                found[name] = path
    return found


def _package_folders(files: dict[str, str]) -> dict[str, str]:
    """For each outermost package or lone module, the folder in which Python has found it.

    A namespace such as `google` has no file, so there the outermost is `google.protobuf`.
    """
    found = {}
    for name, path in files.items():
        parts = name.split(".")
        if any(".".join(parts[:end]) in files for end in range(1, len(parts))):
            continue
        folder, file_name = os.path.split(path)
        found[name] = os.path.dirname(folder) if file_name.startswith("__init__.") else folder
    return found
