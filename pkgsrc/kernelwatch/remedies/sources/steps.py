"""The statements of a training step, and the variables that go into them and come out."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from kernelwatch.remedies.sources.files import Function, ScriptFile, last_line, last_name
from kernelwatch.watcher.surveys.facts import StepLines

_LEAVE_THE_BLOCK = (ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom, ast.Await)
_READ_A_VALUE_BACK = {"item", "tolist", "float", "int", "print", "append"}
_CHANGE_NOTHING = {"len", "size", "detach", "cpu", "numel", "sum", "mean", "argmax", "eq", "format"}
_CHANGED_BY_THE_OPTIMIZER = ("parameters", "named_parameters", "grad", "weight", "param_groups")


@dataclass(frozen=True)
class StepBlock:
    """The block in which the forward pass, the backward pass and the optimizer's step stand."""

    file: ScriptFile
    statements: Sequence[ast.stmt]
    forward: int  # the places of those three among the statements
    backward: int
    optimizer: int

    @property
    def forward_pass(self) -> tuple[ast.stmt, ...]:
        """With the loss. It is empty if that stands on one line with `backward`."""
        passed = list(self.statements[self.forward : self.backward])
        while passed and _zeroes_gradients(passed[-1]):
            passed.pop()
        return tuple(passed)

    @property
    def work_on_tensors(self) -> tuple[ast.stmt, ...]:
        """From `zero_grad` to the optimizer's step, without what can as well be done after it."""
        before, after = self.statements[: self.forward], self.statements[self.optimizer + 1 :]
        work = [one for one in before if _zeroes_gradients(one)]
        for at in range(self.forward, self.optimizer + 1):
            if not self._can_wait(at):
                work.append(self.statements[at])
        if after and _zeroes_gradients(after[0]):
            work.append(after[0])
        return tuple(work)

    def inputs_of(self, statements: Sequence[ast.stmt]) -> list[str]:
        """What they read before they set it, unless it is a global that stays the same."""
        changing, already_set = self._changing_names() | _stored(statements), set[str]()
        inputs = []
        for statement in _simple_parts(statements):
            inputs += [name for name in _loaded([statement]) if name not in already_set]
            already_set |= _stored([statement])
        return [name for name in dict.fromkeys(inputs) if name in changing]

    def outputs_of(self, statements: Sequence[ast.stmt]) -> list[str]:
        """What they set, and other code reads. That may be they themselves, in the next step."""
        functions = self._functions_around()
        scope = functions[-1].body if functions else self.file.tree.body
        wanted = {*_free_names(scope, left_out=statements), *self.inputs_of(statements)}
        names = [node.id for node in _name_nodes(statements) if isinstance(node.ctx, ast.Store)]
        return [name for name in dict.fromkeys(names) if name in wanted & _stored(statements)]

    def always_sets_outputs(self, statements: Sequence[ast.stmt]) -> bool:
        """Otherwise a function made of them would fail once some condition turns false."""
        sure = {*self.inputs_of(statements), *_surely_stored(statements)}
        return sure.issuperset(self.outputs_of(statements))

    def _can_wait(self, at: int) -> bool:
        """As `total += loss.item()` can, which would keep the step from being recorded."""
        statement, later = self.statements[at], self.statements[at + 1 : self.optimizer + 1]
        if at in (self.forward, self.backward, self.optimizer):
            return False
        if not _only_reads_values_back(statement):
            return False
        work = [one for place, one in enumerate(later, at + 1) if not self._can_wait(place)]
        feeds_the_work = not _stored([statement]).isdisjoint(_loaded(work))
        reads_what_changes = not _stored(work).isdisjoint(_loaded([statement]))
        fills_a_list_for_it = not _appended_to(statement).isdisjoint(_loaded(work))
        return not (feeds_the_work or reads_what_changes or fills_a_list_for_it)

    def _functions_around(self) -> list[Function]:
        around = self.file.statements_around(self.statements[self.forward].lineno)
        return [statement for statement in around if isinstance(statement, Function)]

    def _changing_names(self) -> set[str]:
        """Those that a function at the top level could not see, or would find changed each time."""
        if functions := self._functions_around():
            return local_names(functions[0])
        around = self.file.statements_around(self.statements[self.forward].lineno)
        return _stored(one for one in around if isinstance(one, ast.For | ast.While))


def step_block(file: ScriptFile, lines: StepLines) -> StepBlock | None:
    """None if the statements cannot be indented or moved without changing what they do."""
    wanted = (lines.forward, lines.backward, lines.optimizer)
    for owner in reversed([file.tree, *file.statements_around(lines.forward)]):
        for statements in (getattr(owner, "body", []), getattr(owner, "orelse", [])):
            places = [_place_of(statements, line) for line in wanted]
            forward, backward, optimizer = places
            if forward is None or backward is None or optimizer is None:
                continue
            if all(_can_move(file, one) for one in statements[forward : optimizer + 1]):
                return StepBlock(file, statements, forward, backward, optimizer)
            return None
    return None


def _place_of(statements: Sequence[ast.stmt], line: int) -> int | None:
    for at, statement in enumerate(statements):
        if statement.lineno <= line <= last_line(statement):
            return at
    return None


def _can_move(file: ScriptFile, statement: ast.stmt) -> bool:
    for node in ast.walk(statement):
        is_long_string = isinstance(node, ast.Constant | ast.JoinedStr) and (
            last_line(node) > node.lineno
        )
        if is_long_string or isinstance(node, _LEAVE_THE_BLOCK):
            return False
    return file.has_lines_to_itself(statement)


def _only_reads_values_back(statement: ast.stmt) -> bool:
    """And so does the same after the optimizer's step as before it."""
    nodes = list(ast.walk(statement))
    called = {last_name(node.func) for node in nodes if isinstance(node, ast.Call)}
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    if any(isinstance(node, ast.Raise | ast.Assert) for node in nodes):
        return False
    if not attributes.isdisjoint(_CHANGED_BY_THE_OPTIMIZER):
        return False
    return bool(called & _READ_A_VALUE_BACK) and called <= _READ_A_VALUE_BACK | _CHANGE_NOTHING


def _zeroes_gradients(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.Expr) or not isinstance(statement.value, ast.Call):
        return False
    return last_name(statement.value.func) == "zero_grad"


def _appended_to(statement: ast.stmt) -> set[str]:
    lists = [
        node.value
        for node in ast.walk(statement)
        if isinstance(node, ast.Attribute) and node.attr == "append"
    ]
    return set(_loaded(lists))


def _simple_parts(statements: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """In the order in which they run: a compound statement's header, and then its bodies."""
    for statement in statements:
        if not hasattr(statement, "body") or isinstance(statement, ast.expr):
            yield statement
        else:
            yield from _simple_parts(ast.iter_child_nodes(statement))


def _name_nodes(nodes: Iterable[ast.AST]) -> list[ast.Name]:
    """In the order of the text, without the variables of comprehensions and lambdas."""
    found = []
    for node in nodes:
        inner = list(ast.walk(node))
        private = {one.arg for one in inner if isinstance(one, ast.arg)}
        for one in inner:
            if isinstance(one, ast.comprehension):
                private.update(name.id for name in _name_nodes([one.target]))
        found += [one for one in inner if isinstance(one, ast.Name) and one.id not in private]
    return sorted(found, key=lambda name: (name.lineno, name.col_offset))


def _stored(nodes: Iterable[ast.AST]) -> set[str]:
    return {name.id for name in _name_nodes(nodes) if not isinstance(name.ctx, ast.Load)}


def _surely_stored(statements: Sequence[ast.stmt]) -> set[str]:
    names = set()
    for statement in statements:
        if isinstance(statement, ast.If):
            names |= _surely_stored(statement.body) & _surely_stored(statement.orelse)
        elif isinstance(statement, ast.With):
            names |= _surely_stored(statement.body)
        elif not hasattr(statement, "body"):
            names |= _stored([statement])
    return names


def _loaded(nodes: Sequence[ast.AST]) -> list[str]:
    """`a += b` reads `a` too."""
    updates = [one for node in nodes for one in ast.walk(node) if isinstance(one, ast.AugAssign)]
    updated = [one.target for one in updates]
    return [
        name.id for name in _name_nodes(nodes) if isinstance(name.ctx, ast.Load) or name in updated
    ]


def local_names(function: Function) -> set[str]:
    """With those of the functions inside it."""
    names = set()
    for node in ast.walk(function):
        if isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, Function | ast.ClassDef) and node is not function:
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return names


def _free_names(nodes: Iterable[ast.AST], left_out: Sequence[ast.stmt]) -> set[str]:
    """Those that the code reads from the scope in which it stands."""
    names = set()
    for node in nodes:
        if node in left_out:
            continue
        if isinstance(node, Function):
            names |= _free_names(node.body, left_out) - local_names(node)
        elif hasattr(node, "body") and not isinstance(node, ast.expr):
            names |= _free_names(ast.iter_child_nodes(node), left_out)
        else:
            names.update(_loaded([node]))
    return names
