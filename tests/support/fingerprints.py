"""A digest of what a source file does, blind to comments, annotations, layout and its own names.

Run this file to record the current digests, after deciding about the versions.
"""

import ast
import functools
import hashlib
import json
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
RECORD = ROOT / "tests/workloads/fingerprints.json"
_PACKAGE = ROOT / "pkgsrc/kernelwatch"
# What runs around every case. All that a watched file imports from kernelwatch is watched too.
_HARNESS = ["measure/serving/worker.py"]
# But for these, which define no number. They pass one on, or describe where it was taken.
EXEMPT = {
    "errors.py",
    "redaction.py",
    "measure/cards.py",
    "measure/hardware.py",
    "measure/serving/host.py",
    "measure/libraries.py",
    "measure/metrics.py",
    "measure/profiles.py",
    "measure/provenance.py",
    "measure/serving/request.py",
    "measure/settings.py",
    "measure/suite.py",
    "measure/theoretical_peaks.py",
    "workloads/backend_records.py",
    "workloads/scripted.py",
    "workloads/source_files.py",
}

# By file in benchmarks/: the sources that give its numbers their meaning.
SOURCES = {
    "spmm": [*_HARNESS, "workloads/graphs.py", "workloads/spmm/**/*.py"],
    "training": [
        *_HARNESS,
        "workloads/graphs.py",
        "workloads/training/**/*.py",
        "workloads/spmm/**/*.py",
    ],
    "dtypes": [*_HARNESS, "workloads/dtypes/*.py"],
    "launches": [*_HARNESS, "workloads/launches/*.*", "workloads/spmm/case.py"],
    "message_passing": [*_HARNESS, "workloads/message_passing/*.py", "workloads/checked_calls.py"],
    "reports": [*_HARNESS, "workloads/reports.py", "workloads/checked_calls.py"],
    "allreduce": [*_HARNESS, "workloads/allreduce/*.py"],
    "whole_steps": [*_HARNESS, "workloads/whole_steps/*.py"],
    "calls": [*_HARNESS, "workloads/recorded/*.py"],
    "checkpoints": [*_HARNESS, "workloads/around_a_step/checkpoints.py"],
    "compiled_memory": [*_HARNESS, "workloads/around_a_step/compiled_memory.py"],
    "graph_preparation": [
        *_HARNESS,
        "workloads/around_a_step/numpy_calls.py",
        "workloads/around_a_step/scipy_calls.py",
        "workloads/around_a_step/torch_conversions.py",
    ],
    "inference": [*_HARNESS, "workloads/around_a_step/inference.py"],
    "own_layers": [*_HARNESS, "workloads/around_a_step/layer_calls.py"],
}
# Users' operators have versions of their own, which cannot follow a change here. In their place,
# raise `_HARNESS` in measure/provenance.py.
OPERATORS = [
    *_HARNESS,
    "measure/serving/asv_benchmarks.py",
    "measure/users_code/long_runs.py",
    "workloads/operator*.py",
    "workloads/randomness.py",
    "workloads/checked_calls.py",
]
WATCHED = [*SOURCES, "operators"]


def digest(source):
    tree = ast.parse(source)
    own = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            own.add(node.name)
        elif isinstance(node, ast.arg):
            own.add(node.arg)
        elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
            own.add(getattr(node, "id", None) or node.attr)
    aliases = {}

    def tokens(node):
        if isinstance(node, list):
            return [token for item in node if (token := tokens(item)) is not None] or None
        if isinstance(node, ast.Constant):
            return repr(node.value)
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            return None
        if isinstance(node, ast.AST):
            fields = [v for k, v in ast.iter_fields(node) if k not in ("annotation", "returns")]
            return [type(node).__name__, tokens(fields)]
        return aliases.setdefault(node, len(aliases)) if node in own else node

    return hashlib.sha256(repr(tokens(tree)).encode()).hexdigest()[:12]


@functools.cache
def _file_digest(path):
    if path.suffix == ".py":
        return digest(path.read_text())
    return digest(f"code = {re.sub(r'//.*', '', path.read_text()).split()}")


@functools.cache
def imported_files(path):
    """kernelwatch's own, also where a function imports them."""
    names = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names.update([node.module, *(f"{node.module}.{alias.name}" for alias in node.names)])
    ours = (
        _PACKAGE.parent / name.replace(".", "/")
        for name in names
        if name.startswith("kernelwatch.")
    )
    return {
        file
        for stem in ours
        for file in (stem.with_suffix(".py"), stem / "__init__.py")
        if file.exists()
    }


def _digests(patterns):
    waiting = [path for pattern in patterns for path in _PACKAGE.glob(pattern)]
    digests = {}
    while waiting:
        path = waiting.pop()
        name = str(path.relative_to(_PACKAGE))
        if name not in digests and name not in EXEMPT:
            digests[name] = _file_digest(path)
            if path.suffix == ".py":
                waiting += imported_files(path)
    return dict(sorted(digests.items()))


def current(suite):
    if suite == "operators":
        return {"files": _digests(OPERATORS)}
    tree = ast.parse((ROOT / f"benchmarks/{suite}.py").read_text())
    versions = {
        node.name: line.value.value
        for node in tree.body
        if isinstance(node, ast.ClassDef)
        for line in node.body
        if isinstance(line, ast.Assign) and ast.unparse(line.targets[0]) == "version"
    }
    return {"versions": versions, "files": _digests(SOURCES[suite])}


if __name__ == "__main__":
    RECORD.write_text(json.dumps({suite: current(suite) for suite in WATCHED}, indent=1) + "\n")
