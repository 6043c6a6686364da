"""A built-in backend is one file."""

import importlib
import json
import os
import shutil
import subprocess
import sys

import pytest
from support.projects import ROOT

from kernelwatch.errors import UserError
from kernelwatch.project import user_files
from kernelwatch.workloads import backend_records

NEW_BACKEND = """
import a_library_that_is_missing

from kernelwatch.workloads.backend_records import Backend
from kernelwatch.workloads.spmm.prepared import Prepared

BACKEND = Backend(
    label="NumPy's novel product", call="novel(A, Y)", libraries=("numpy",), drop_in="novel(coo, x)"
)

def prepare(matrix):
    return Prepared(a_library_that_is_missing.novel, matrix.values)
"""
NEW_LAYERS = """
from kernelwatch.workloads.backend_records import Backend

BACKEND = Backend(label="novel layers", call="Novel(x)", libraries=("dgl",), built_on="novel")
"""
ON_THE_HOST = """
import json, pathlib, sys
sys.modules["torch"] = None
from kernelwatch.analysis.workarounds import replacements
from kernelwatch.reporting import names, reproducers

spmm, case = "spmm.Spmm.track_forward_time", ("'cpu'", "'uniform-n5k-e40k-w64'", "'novel'")
training = "training.Training.track_time", ("'cpu'", "'gcn'", "'synthetic-small'", "'novel_layers'")
print(json.dumps([
    names.describe(spmm, ("device", "graph", "backend"), case).operation,
    names.library(spmm, case),
    names.library(*training),
    [one.code for one in replacements.replacements_for("torch_coo") if one.measured_as == "novel"],
    "import a_library_that_is_missing" in reproducers.script(spmm, case, [], pathlib.Path()),
]))
"""
IN_A_STACK = """
import json
from kernelwatch.suites import spmm, training

print(json.dumps([
    "novel" in spmm.Spmm.params[-1],
    spmm.Spmm.track_forward_time.libraries["novel"],
    "novel(A, Y)" in spmm.Spmm.track_forward_time.pretty_source,
    [name for name in training.Training.params[-1] if "novel" in name],
    training.Training.track_time.libraries["novel_layers"],
]))
"""


def test_a_new_file_is_all_that_a_backend_takes(tmp_path):
    package = tmp_path / "pkgsrc/kernelwatch"
    shutil.copytree(ROOT / "pkgsrc/kernelwatch", package)
    shutil.copytree(ROOT / "benchmarks", tmp_path / "benchmarks")
    (package / "workloads/spmm/backends/novel.py").write_text(NEW_BACKEND)
    (package / "workloads/training/backends/novel_layers.py").write_text(NEW_LAYERS)

    def printed_by(code):
        env = {**os.environ, "PYTHONPATH": str(package.parent)}
        return json.loads(subprocess.check_output([sys.executable, "-c", code], env=env))

    expected = ["NumPy's novel product", "NumPy", "DGL", ["novel(coo, x)"], True]
    assert printed_by(ON_THE_HOST) == expected
    assert printed_by(IN_A_STACK) == [True, "numpy", True, ["novel", "novel_layers"], "dgl"]


@pytest.mark.parametrize(
    ("package", "records"),
    [
        (backend_records.SPMM_PACKAGE, backend_records.spmm_backends()),
        (backend_records.LAYERS_PACKAGE, backend_records.layer_backends()),
    ],
)
def test_the_record_that_is_read_is_the_one_that_the_module_sets(package, records):
    assert records
    for name, record in records.items():
        assert record == importlib.import_module(f"{package}.{name}").BACKEND
        assert record.built_on in ("", *backend_records.spmm_backends())


@pytest.mark.parametrize("name", ["torch_csr", "tunedops_layers", "my-own", "2fast"])
def test_a_users_backend_needs_a_free_name_that_can_be_imported(tmp_path, name):
    (tmp_path / "backends").mkdir()
    for file in ("__init__", "mine"):
        (tmp_path / f"backends/{file}.py").touch()
    assert user_files.backends(tmp_path) == str(tmp_path / "backends")
    (tmp_path / f"backends/{name}.py").touch()
    with pytest.raises(UserError, match=f"Rename .*{name}.py"):
        user_files.backends(tmp_path)
