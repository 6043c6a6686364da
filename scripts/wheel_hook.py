"""Puts tunedops' compiled CPU libraries into the wheel."""

import runpy
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return  # tunedops compiles into its cache on first use, and again after each edit
        builder = runpy.run_path(str(Path(self.root, "pkgsrc/tunedops/_build.py")))
        self._scratch = tempfile.TemporaryDirectory()
        try:
            libraries = builder["build_all"](Path(self._scratch.name))
        except builder["NoCompiler"] as error:
            self.app.display_warning(f"tunedops is packaged without its CPU kernels: {error}")
            return
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        for library in libraries:
            build_data["force_include"][str(library)] = f"tunedops/{library.name}"
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
