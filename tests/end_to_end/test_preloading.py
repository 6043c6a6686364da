"""A case is forked with its library loaded, unless that would keep it off the GPU."""

import subprocess
import sys

from support.projects import VERSION, Project

SUITE = """
import importlib, os
from dataclasses import dataclass
from kernelwatch import Reading, Suite, metric

@dataclass
class ImportCase:
    device: str
    library: str
    metrics, preset = ("imports",), "quick"

    def measure(self):
        import torch
        imports = int(importlib.import_module(self.library).IMPORTER == os.getpid())
        if self.device == "cuda" and torch.cuda.is_available():
            torch.ones(1, device="cuda").item()
        yield "imports", Reading(imports)

class Imports(Suite):
    version, make_case = "1", ImportCase
    param_names, params = ["device", "library"], [["cpu", "cuda"], ["asks", "starts"]]
    libraries = {"asks": "asks", "starts": "starts"}
    track_imports = metric("imports", "imports")
"""
IMPORTER = "import os; IMPORTER = os.getpid()\n"
# PyG asks the second. On a GPU, torch would start CUDA to answer either.
ASKS = "import torch; torch.cuda.is_available(); assert 'USE_MKL' in torch.__config__.show()"
# Without a GPU, a driver that says that it has been started stands in for the real one.
STARTS = (
    "import ctypes, torch; torch.cuda.init() if torch.cuda.is_available() else ctypes.CDLL({!r})"
)


def test_a_gpus_case_imports_only_a_library_that_starts_cuda(tmp_path):
    driver = tmp_path / "libcuda.so.1"
    compiler = ["gcc", "-shared", "-xc", "-", f"-Wl,-soname,{driver.name}", "-o", driver]
    subprocess.run(compiler, input=b"int cuDeviceGetCount(int *n) { return 0; }", check=True)
    (tmp_path / "asks.py").write_text(IMPORTER + ASKS)
    (tmp_path / "starts.py").write_text(IMPORTER + STARTS.format(str(driver)))
    project = Project.create(
        tmp_path,
        [VERSION],
        (),
        KERNELWATCH_PYTHON=sys.executable,
        ASV_PYTHONPATH=str(tmp_path),
    )
    (project.path / "benchmarks/imports.py").write_text(SUITE)
    project.run("asv", "run", "HEAD", "-b", "^imports")
    (point,) = project.points().values()
    assert {" ".join(params): cell.value for _, params, cell in point.cells()} == {
        "'cpu' 'asks'": 0,
        "'cpu' 'starts'": 0,
        "'cuda' 'asks'": 0,
        "'cuda' 'starts'": 1,
    }
