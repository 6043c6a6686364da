"""Puts what `kernelwatch init` needs into the wheel, and a copy of tunedops.

A dependency on tunedops would make an installer ask a registry for that name. The copy lies in a
folder of its own, after site-packages on the path, so the distribution `tunedops` can be installed
and removed beside it, and takes precedence.
"""

import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class AddFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        root, included = Path(self.root), build_data["force_include"]
        for suite in root.glob("benchmarks/*.py"):
            if suite.name != "__init__.py":
                included[str(suite)] = f"kernelwatch/suites/{suite.name}"
        workflows = (f".github/workflows/{name}.yml" for name in ("check", "releases"))
        findings = ("html/data/findings.json", "results/compatibility.jsonl")
        for name in ("asv.conf.json", "releases.toml", *findings, *workflows):
            included[str(root / name)] = f"kernelwatch/project/starter/{name}"

        self._scratch = tempfile.TemporaryDirectory()
        entry = Path(self._scratch.name, "kernelwatch_bundled.pth")
        entry.write_text(f"{entry.stem}\n")
        included[str(entry)] = entry.name
        hook = runpy.run_path(str(root / "pkgsrc/tunedops/hatch_build.py"))["CompileKernels"]
        settings = {"destination": f"{entry.stem}/tunedops"}
        place = (self.directory, self.target_name, self.app)
        self._kernels = hook(self.root, settings, self.build_config, self.metadata, *place)
        self._kernels.initialize(version, build_data)
