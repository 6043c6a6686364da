"""A case of a built-in suite as a script for a bug report, which needs no kernelwatch.

The script is the measured source itself, so it draws the very inputs that were measured. It starts
from the case's `run_script` method (see `workloads/scripted.py`), and is made in three steps:

1. `specialising.py` puts the case's parameters into a definition, and drops what they rule out.
2. `excerpts.py` does that to each definition that is used, in whichever module it is.
3. This module puts the remarks and the imports on top.

No workload is imported on the way, so the host needs no torch.
"""

from __future__ import annotations

import ast
import sys
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from kernelwatch import suites
from kernelwatch.errors import UserError
from kernelwatch.measure import libraries
from kernelwatch.measure.metrics import metric_of
from kernelwatch.project import user_files
from kernelwatch.reporting.reproducers.excerpts import Excerpt
from kernelwatch.reporting.reproducers.specialising import BoundCase, NoScript
from kernelwatch.reporting.terminal import printable
from kernelwatch.results.points import Params, case_name, plain, suite_of
from kernelwatch.workloads.message_passing import loading
from kernelwatch.workloads.source_files import Declaration

_ENTRY = "run_script"
_IMPORT_CASE = "kernelwatch.workloads.message_passing.case.ImportCase"
_IMPORT_FIGURE = (
    'print(f"torch {torch.__version__}: {seconds * 1e3:.4g} ms and {memory / 1e6:.3g} MB'
    ' to import")'
)


@cache
def covers(benchmark: str, params: Params) -> bool:
    """Not users' own benchmarks, nor a case on one of their graphs, which takes their file."""
    try:
        _, case = _suite_and_case(benchmark, params)
        if case.declaration.full_name != _IMPORT_CASE:
            Excerpt(case, _ENTRY)
    except NoScript:
        return False
    return True


def script(benchmark: str, params: Params, remarks: Sequence[str], project: Path) -> str:
    """`remarks` are the lines of the comment at its top. `project` has the user's own backends."""
    try:
        code = _code(benchmark, params, project)
    except NoScript as why:
        raise UserError(f"There is no script for {case_name(benchmark, params)}: {why}.") from None
    return "".join(f"# {printable(line)}\n" for line in remarks) + code + "\n"


def _suite_and_case(benchmark: str, params: Params) -> tuple[suites.BuiltInSuite, BoundCase]:
    suite, metric = suites.built_in_suite(suite_of(benchmark)), metric_of(benchmark)
    if suite is None or not metric.unit or len(params) != len(suite.param_names):
        raise NoScript("it is no case of a built-in suite")
    if not suite.has_script:
        raise NoScript("its suite cannot be written as scripts")
    try:
        values = [ast.literal_eval(text) for text in params]
    except (SyntaxError, ValueError):
        raise NoScript("it is no case of a built-in suite") from None
    assert isinstance(suite.make_case.node, ast.expr)
    case_class = suite.make_case.file.resolve(suite.make_case.node)
    assert isinstance(case_class, Declaration)
    return suite, BoundCase(case_class, values, metric)


def _code(benchmark: str, params: Params, project: Path) -> str:
    suite, case = _suite_and_case(benchmark, params)
    if case.declaration.full_name == _IMPORT_CASE:  # it is measured by a script already
        library = str(case.fields["library"])
        if library not in libraries.LIBRARIES:
            raise NoScript(f"{library!r} is no library that is measured")
        return loading.importing(library) + _IMPORT_FIGURE

    excerpt = Excerpt(case, _ENTRY)
    named = list(suite.libraries_named_by(plain(params)))
    imports = {f"import {module}" for module in named}
    if excerpt.users_backend:
        path = project / user_files.BACKENDS / f"{excerpt.users_backend}.py"
        if not path.is_file():
            raise NoScript(f"its backend is not built in, and {path} does not exist")
        excerpt.add_users_backend(path)
        if user_files.import_pyg_helpers([path]):
            named += libraries.PYG_HELPERS
    body = excerpt.text()
    imports |= excerpt.imports
    head = ["from __future__ import annotations"]
    if "torch_geometric" in "".join([*imports, body]):
        head += _hiding_pyg_helpers(named)
    head.append(_import_lines(imports))
    return "\n\n\n".join(["\n\n".join(head), body, f'if __name__ == "__main__":\n    {_ENTRY}()'])


def _hiding_pyg_helpers(named: Sequence[str]) -> list[str]:
    """As in the measurement, PyG finds only the helpers that the case has named."""
    hidden = [name for name in libraries.PYG_HELPERS if name not in libraries.with_needs(named)]
    if not hidden:
        return []
    arguments = ", ".join(f"{name}=None" for name in hidden)
    reason = "# PyG would take other paths wherever one of these is installed."
    return ["import sys", f"{reason}\nsys.modules.update({arguments})"]


def _import_lines(statements: set[str]) -> str:
    """Python's own modules, then torch, and then the libraries that are built on it."""
    names_by_start = defaultdict(list)
    lines = []
    for statement in sorted(statements):
        if statement.startswith("from "):
            start, _, name = statement.partition(" import ")
            names_by_start[start].append(name)
        else:
            lines.append(statement)
    lines += [f"{start} import {', '.join(names)}" for start, names in names_by_start.items()]

    def place(line: str) -> tuple[bool, bool]:
        package = line.split()[1].partition(".")[0]
        return package not in sys.stdlib_module_names, package != "torch"

    return "\n".join(sorted(lines, key=place))
