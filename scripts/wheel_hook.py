"""Puts tunedops' compiled CPU libraries, and what `kernelwatch init` needs, into the wheel."""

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
        root, included = Path(self.root), build_data["force_include"]
        for suite in root.glob("benchmarks/*.py"):
            if suite.name != "__init__.py":
                included[str(suite)] = f"kernelwatch/suites/{suite.name}"
        workflows = (f".github/workflows/{name}.yml" for name in ("check", "releases"))
        for name in ("asv.conf.json", "releases.toml", "html/data/findings.json", *workflows):
            included[str(root / name)] = f"kernelwatch/project/starter/{name}"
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
