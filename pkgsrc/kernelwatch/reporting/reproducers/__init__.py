"""A case of a built-in suite as a script for a bug report, which needs only its library.

Each template defines `prepare(place)`, which returns the call. `base.py.in` measures it.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from kernelwatch.errors import UserError
from kernelwatch.reporting.terminal import printable
from kernelwatch.results.points import Params, case_name, plain
from kernelwatch.workloads.message_passing import calls, loading

_FOLDER = Path(__file__).parent
_WORKLOADS = _FOLDER.parents[1] / "workloads"
# By suite: its template, and its parameters after the device.
_SUITES = {
    **{f"message_passing.{name}": ("call", "call size") for name in calls.SUITES},
    "message_passing.Import": ("import", ""),
    "message_passing.LibraryImport": ("import", "library"),
    "message_passing.CompiledStep": ("step", "library model graph"),
    "message_passing.TrainingStep": ("step", "library model graph"),
    "spmm.Spmm": ("spmm", "graph backend"),
    "spmm.Ablation": ("spmm", "graph variant"),
    "spmm.HalfPrecision": ("spmm", "dtype backend"),
    "training.Training": ("training", "model graph backend"),
    "dtypes.Distance": ("dtypes", "size p dtype method"),
    "dtypes.Clone": ("dtypes", "shape dtype"),
    "dtypes.Matmul": ("dtypes", "side dtype"),
    "dtypes.Transfer": ("dtypes", "size dtype direction host_memory"),
    "dtypes.Ceiling": ("dtypes", "limit"),
    "launches.Stream": ("launches", "work"),
    "launches.Graph": ("launches", "work"),
    "allreduce.AllReduce": ("allreduce", "ranks shape dtype"),
    "reports.Report": ("reports", "report"),
}
_GRAPH = re.compile(r"(uniform|powerlaw)-n([\d.]+[kM]?)-e([\d.]+[kM]?)-w(\d+)")


def covers(benchmark: str, params: Params) -> bool:
    """Not users' own benchmarks, backends and graphs, which take their files."""
    named = _named(benchmark, params)
    if named is None:
        return False
    backend, graph = named.get("backend", "tunedops"), named.get("graph", "")
    is_ours = (_WORKLOADS / f"spmm/backends/{backend}.py").exists() or "_layers" in backend
    return is_ours and (
        not graph or not benchmark.startswith("spmm") or bool(_GRAPH.fullmatch(graph))
    )


def script(benchmark: str, params: Params, unit: str, remarks: Sequence[str]) -> str:
    """`remarks` are the lines of the comment at its top."""
    named = _named(benchmark, params)
    if named is None or not covers(benchmark, params):
        raise UserError(f"{case_name(benchmark, params)} is no case of a built-in suite.")
    suite, _, metric = benchmark.rpartition(".track_")
    text = (
        _environment()
        .get_template(f"{_SUITES[suite][0]}.py.in")
        .render(
            {"dtype": "float32", **named},
            suite=suite.partition(".")[2],
            metric=metric,
            unit=unit,
            remarks=map(printable, remarks),
        )
    )
    return re.sub(r"\n{4,}", "\n\n\n", text).strip() + "\n"


def _named(benchmark: str, params: Params) -> dict[str, str] | None:
    """The values are pasted into code, so each must be a plain word or one of our calls."""
    suite = benchmark.rpartition(".track_")[0]
    names = ["device", *_SUITES[suite][1].split()] if suite in _SUITES else []
    values = plain(params)
    plain_words = all(v in calls.CALLS or re.fullmatch(r"[\w.-]+", v, re.ASCII) for v in values)
    return (
        dict(zip(names, values, strict=True))
        if names and len(names) == len(values) and plain_words
        else None
    )


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals.update(
        calls=calls, loading=loading, source=_source, constant=_constant, graph_of=_graph_of
    )
    return environment


def _source(file: str, name: str) -> str:
    """Of a function among the workloads, which the host cannot import."""
    text = (_WORKLOADS / file).read_text(encoding="utf-8")
    node = next(
        n for n in ast.parse(text).body if isinstance(n, ast.FunctionDef) and n.name == name
    )
    return str(ast.get_source_segment(text, node))


def _constant(file: str, name: str) -> Any:
    """A table among the workloads, in which a `Problem` stands for its arguments."""
    for node in ast.parse((_WORKLOADS / file).read_text(encoding="utf-8")).body:
        target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
        if getattr(target, "id", None) == name:
            return eval(ast.unparse(node.value), {"Problem": lambda *sizes: sizes})  # type: ignore[attr-defined]
    raise LookupError(name)


def _graph_of(name: str) -> tuple[str, int, int, int]:
    """Its family, nodes, edges and width."""
    match = _GRAPH.fullmatch(name)
    assert match
    nodes, edges = (
        int(float(size.replace("k", "e3").replace("M", "e6"))) for size in match.group(2, 3)
    )
    return match[1], nodes, edges, int(match[4])
