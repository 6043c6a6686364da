"""Puts the compiled CPU libraries into a wheel. It is no part of the installed package."""

from __future__ import annotations

import runpy
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileKernels(BuildHookInterface):
    """Its setting `destination` is the package's folder, in a wheel that has others too."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return  # tunedops compiles into its cache on first use, and again after each edit
        builder = runpy.run_path(str(Path(__file__).with_name("_build.py")))
        self._scratch = tempfile.TemporaryDirectory()
        try:
            libraries = builder["build_all"](Path(self._scratch.name))
        except builder["NoCompiler"] as error:
            self.app.display_warning(f"tunedops is packaged without its CPU kernels: {error}")
            return
        destination = Path(self.config.get("destination", ""))
        for library in libraries:
            build_data["force_include"][str(library)] = str(destination / library.name)
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
