"""Cuts one definition of the workloads down to what one case runs.

The case's parameters become constants, and an `if` that they decide becomes the branch that is
taken. Calls into the harness become what they come to on a machine that can run the case: for
instance, `require_library("dgl")` becomes the module `dgl`.
"""

from __future__ import annotations

import ast
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kernelwatch.measure import metrics
from kernelwatch.measure.calls.notation import BadRow
from kernelwatch.measure.metrics import Metric
from kernelwatch.measure.record import DEVICES
from kernelwatch.workloads import backend_records
from kernelwatch.workloads.message_passing import call as call_module
from kernelwatch.workloads.message_passing import calls
from kernelwatch.workloads.recorded import programs
from kernelwatch.workloads.source_files import (
    Declaration,
    ForeignImport,
    NotConstant,
    SourceFile,
    source_file,
)

_METRIC = "metric"  # the parameter of a case's methods that a script has as a constant
_MEASURE, _WORKLOADS = "kernelwatch.measure", "kernelwatch.workloads"
_CHECKED_CALL = f"{_WORKLOADS}.checked_calls.CheckedCall"
_PROBLEM = f"{_WORKLOADS}.spmm.problems.Problem"


class NoScript(Exception):
    """Says why, as the end of a sentence."""


@dataclass(frozen=True)
class UsersBackend:
    """Stands for the `prepare` function of a file in the user's `backends/`."""

    name: str


Link = Declaration | ForeignImport | UsersBackend


class BoundCase:
    """A class of cases, with the values of its fields, and the metric that is asked for."""

    def __init__(self, declaration: Declaration, values: Sequence[object], metric: Metric) -> None:
        self.declaration = declaration
        self.metric = metric
        self.members = declaration.members()
        names = field_names(declaration)
        self.fields = dict(zip(names, values, strict=False))
        for name in names[len(values) :]:
            self.fields[name] = self.members[name].value()  # its default

    def owns(self, declaration: Declaration) -> bool:
        return self.members.get(declaration.name) == declaration

    def used_fields(self, record: Declaration) -> Sequence[str] | None:
        """Of the two records that also hold much that only the harness reads. None for others."""
        if record.full_name == _PROBLEM:
            return ("family", "nodes", "edges", "width")
        if record.full_name != _CHECKED_CALL:
            return None
        if self.metric is metrics.INPUT_ROUNDING_ERROR:
            return ("call", "expected", "unrounded")
        if self.metric.unit in ("seconds", "bytes", "breaks"):
            return ("call",)
        return ("call", "expected", "joined", "error_of")


def field_names(record: Declaration) -> list[str]:
    """Of a dataclass, in the order of its constructor."""
    names: dict[str, None] = {}
    for _, node in record.lineage():
        for line in node.body:
            if isinstance(line, ast.AnnAssign) and "ClassVar" not in ast.unparse(line.annotation):
                names[ast.unparse(line.target)] = None
    return list(names)


class Specialiser(ast.NodeTransformer):
    """For one definition. `links` says what each name that it has put in stands for."""

    def __init__(self, declaration: Declaration, case: BoundCase) -> None:
        self._declaration = declaration
        self._file = declaration.file
        self._case = case
        self._is_member = case.owns(declaration)
        self.links: dict[ast.Name, Link] = {}

    def statement(self) -> ast.stmt:
        """The definition, cut down. A method of the case becomes a plain function."""
        node = pickle.loads(pickle.dumps(self._declaration.node))  # a quick deep copy
        if isinstance(node, ast.expr):
            node = ast.Assign([ast.Name(self._declaration.name, ast.Store())], node)
        elif isinstance(node, ast.FunctionDef) and self._is_member:
            node.args.args = [one for one in node.args.args if one.arg not in ("self", _METRIC)]
            node.decorator_list = []
        elif isinstance(node, ast.ClassDef):
            self._drop_unused_fields(node)
        specialised: ast.stmt = self.visit(node)
        return specialised

    def _drop_unused_fields(self, node: ast.ClassDef) -> None:
        used = self._case.used_fields(self._declaration)
        if used is not None:
            node.body = [
                line
                for line in node.body
                if not isinstance(line, ast.AnnAssign) or ast.unparse(line.target) in used
            ]

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        node.args = self.visit(node.args)
        node.body = _without_unused_functions(self._block(node.body))
        return node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)  # without its annotation

    def _block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        """It ends at the first `return` that is sure to be reached."""
        kept: list[ast.stmt] = []
        for statement in statements:
            if isinstance(statement, ast.AnnAssign):
                if statement.value is None:
                    continue
                statement = ast.Assign([statement.target], statement.value)
            visited = self.visit(statement)
            if isinstance(visited, list):
                kept += visited
            elif visited is not None:
                kept.append(visited)
            if kept and isinstance(kept[-1], ast.Return):
                break
        return kept

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        node.test = self.visit(node.test)
        try:
            return self._block(node.body if self._constant(node.test) else node.orelse)
        except NotConstant:
            node.body, node.orelse = self._block(node.body), self._block(node.orelse)
            return node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        node.test = self.visit(node.test)
        try:
            return self.visit(node.body if self._constant(node.test) else node.orelse)
        except NotConstant:
            node.body, node.orelse = self.visit(node.body), self.visit(node.orelse)
            return node

    def _constant(self, expression: ast.expr) -> Any:
        known: dict[str, object] = {"metrics": metrics, "backend_records": backend_records}
        if self._is_member:
            known[_METRIC] = self._case.metric
        return self._file.evaluate(expression, **known)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if not (self._is_member and _is_name(node.value, "self")):
            return self.generic_visit(node)
        if node.attr in self._case.fields:
            return ast.parse(repr(self._case.fields[node.attr]), mode="eval").body
        member = self._case.members[node.attr]
        name = self._name_for(member, member.name)
        decorators = getattr(member.node, "decorator_list", [])
        if any(_is_name(decorator, "property") for decorator in decorators):
            return ast.Call(name, [], [])
        return name

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        """A parameter that a table lacks is the user's own, or has been removed since."""
        node.slice = self.visit(node.slice)
        table = self._file.resolve(node.value)
        entries = table.node if isinstance(table, Declaration) else node.value
        if isinstance(entries, ast.Dict) and isinstance(node.slice, ast.Constant):
            keys = [key.value if isinstance(key, ast.Constant) else None for key in entries.keys]
            if node.slice.value not in keys:
                raise NoScript(f"{node.slice.value!r} is not built in")
            if entries is node.value:  # the table is written on the spot
                chosen: ast.AST = self.visit(entries.values[keys.index(node.slice.value)])
                return chosen
        node.value = self.visit(node.value)
        return node

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        """A statement that calls some `require_…` only asks whether the case can run here."""
        if isinstance(node.value, ast.Call):
            function = ast.unparse(node.value.func).rpartition(".")[2]
            if function.lstrip("_").startswith("require_"):
                return None
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        """`dgl = require_library("dgl")` is `import dgl`."""
        self.generic_visit(node)
        value = node.value
        is_module = isinstance(value, ast.Name) and isinstance(self.links.get(value), ForeignImport)
        if is_module and _is_name(node.targets[0], ast.unparse(value)):
            return ast.Import([ast.alias(ast.unparse(value))])
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function = self._file.resolve(node.func)
        if isinstance(function, Declaration):
            if rewrite := REWRITES.get(function.full_name):
                return rewrite(self, [self.visit(argument) for argument in node.args])
            if used := self._case.used_fields(function):
                _keep_arguments(node, field_names(function), used)
        if self._is_member:
            node.args = [argument for argument in node.args if not _is_name(argument, _METRIC)]
        return self.generic_visit(node)

    def _name_for(self, link: Link, text: str) -> ast.Name:
        name = ast.Name(text, ast.Load())
        self.links[name] = link
        return name

    def _module(self, module: str) -> ast.Name:
        return self._name_for(ForeignImport(f"import {module}"), module)

    def _declared(self, module: str, name: str) -> ast.Name:
        return self._name_for(source_file(module).declarations[name], name)

    # Each of the rest takes the arguments of a call, and returns what stands in its place.

    def library(self, arguments: list[ast.expr]) -> ast.expr:
        return self._module(self._constant(arguments[0]))

    def tunedops(self, arguments: list[ast.expr]) -> ast.expr:
        return self._module("tunedops")

    def torch_attribute(self, arguments: list[ast.expr]) -> ast.expr:
        return ast.Attribute(self._module("torch"), self._constant(arguments[0]), ast.Load())

    def torch_compile(self, arguments: list[ast.expr]) -> ast.expr:
        return ast.Call(self.torch_attribute([ast.Constant("compile")]), arguments[:1], [])

    def plain_error(self, arguments: list[ast.expr]) -> ast.expr:
        _outcome, reason = arguments
        return ast.Call(ast.Name("RuntimeError", ast.Load()), [reason], [])

    def plain_comparison(self, arguments: list[ast.expr]) -> ast.expr:
        _what, actual, expected, *_limit = arguments
        return ast.Call(self._declared(f"{_MEASURE}.accuracy", "compare"), [actual, expected], [])

    def made_now(self, arguments: list[ast.expr]) -> ast.expr:
        _name, make = arguments
        return ast.Call(make, [], [])

    def first_argument(self, arguments: list[ast.expr]) -> ast.expr:
        return arguments[0]

    def spmm_backend(self, arguments: list[ast.expr]) -> ast.expr:
        name = str(self._constant(arguments[0]))
        if name in backend_records.spmm_backends():
            return self._declared(f"{backend_records.SPMM_PACKAGE}.{name}", "prepare")
        if not name.isidentifier():
            raise NoScript(f"{name!r} is no name of a backend")
        return self._name_for(UsersBackend(name), "prepare")

    def layer_backend(self, arguments: list[ast.expr]) -> ast.expr:
        name = self._constant(arguments[0])
        return self._declared(f"{backend_records.LAYERS_PACKAGE}.{name}", "make_kit")

    def message_passing_call(self, arguments: list[ast.expr]) -> ast.expr:
        name, size = map(self._constant, arguments)
        if name not in calls.CALLS or size not in call_module.SIZES:
            raise NoScript(f"{name!r} at {size!r} is not built in")
        file = SourceFile(call_module.__name__, calls.CALLS[name].source(size))
        return self._name_for(file.declarations["prepare"], "prepare")

    def recorded_call(self, arguments: list[ast.expr]) -> ast.expr:
        return self._of_recorded_call(arguments, "prepare")

    def recorded_inputs(self, arguments: list[ast.expr]) -> ast.expr:
        return self._of_recorded_call(arguments, "inputs_and_caller")

    def _of_recorded_call(self, arguments: list[ast.expr], function: str) -> ast.expr:
        name, device = map(self._constant, arguments)
        if device not in DEVICES:
            raise NoScript(f"{device!r} is no device")
        try:
            file = SourceFile(programs.__name__, programs.program(str(name), device))
        except BadRow as error:
            raise NoScript(str(error)) from None
        return self._name_for(file.declarations[function], function)


# By the function whose calls a script has in a plainer form.
REWRITES: dict[str, Callable[[Specialiser, list[ast.expr]], ast.expr]] = {
    f"{_MEASURE}.accuracy.finite_error": Specialiser.plain_comparison,
    f"{_MEASURE}.accuracy.verify": Specialiser.plain_comparison,
    f"{_MEASURE}.compat.compiled": Specialiser.torch_compile,
    f"{_MEASURE}.compat.require_torch": Specialiser.torch_attribute,
    f"{_MEASURE}.compat.require_tunedops": Specialiser.tunedops,
    f"{_MEASURE}.libraries.require_library": Specialiser.library,
    f"{_MEASURE}.libraries.require_module": Specialiser.library,
    f"{_MEASURE}.record.NoNumber": Specialiser.plain_error,
    f"{_MEASURE}.scratch.made_once": Specialiser.made_now,
    f"{_WORKLOADS}.dtypes.ceilings._as_ceiling": Specialiser.first_argument,
    f"{_WORKLOADS}.message_passing.case.load_call": Specialiser.message_passing_call,
    f"{_WORKLOADS}.message_passing.models.require_accelerate": Specialiser.tunedops,
    f"{_WORKLOADS}.recorded.case.load_checked_call": Specialiser.recorded_call,
    f"{_WORKLOADS}.recorded.case.load_inputs_and_caller": Specialiser.recorded_inputs,
    f"{backend_records.LAYERS_PACKAGE}.load": Specialiser.layer_backend,
    f"{backend_records.SPMM_PACKAGE}.load": Specialiser.spmm_backend,
}


def _is_name(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def _keep_arguments(call: ast.Call, parameters: Sequence[str], used: Sequence[str]) -> None:
    """Those that stay are passed by name."""
    positional = [ast.keyword(*pair) for pair in zip(parameters, call.args, strict=False)]
    call.args = []
    call.keywords = [keyword for keyword in [*positional, *call.keywords] if keyword.arg in used]


def _without_unused_functions(body: list[ast.stmt]) -> list[ast.stmt]:
    """Such as a reference that only an argument had named, which has since been dropped."""
    if not any(isinstance(statement, ast.FunctionDef) for statement in body):
        return body
    nodes = (node for statement in body for node in ast.walk(statement))
    named = {node.id for node in nodes if isinstance(node, ast.Name)}
    kept = [one for one in body if not isinstance(one, ast.FunctionDef) or one.name in named]
    return kept if len(kept) == len(body) else _without_unused_functions(kept)
