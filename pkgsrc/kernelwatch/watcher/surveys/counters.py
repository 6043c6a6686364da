"""Where a `while` loop ends that counts its steps, as with `step += 1` and `step < max_steps`."""

from __future__ import annotations

import ast
import collections
import contextlib
import copy
from types import FrameType
from typing import Any

from kernelwatch.watcher.surveys.expressions import UnknownValue, call_of, value_of, variable_name


def final_count(loop: ast.While, counting: ast.For | ast.While, frame: FrameType) -> int | None:
    """How many passes of `counting` end `loop`, which is the same loop or lies around it.

    A counter is taken to begin at 0, so a resumed run is shorter.
    """
    assignments = _assignments(loop)
    counters = [name for name in _incremented(counting) if assignments[name] == 1]
    counts = []
    for condition in _conditions_to_end(loop):
        # If anything but the counter changes in the loop, its present value tells nothing.
        changing = {variable_name(node) for node in ast.walk(condition)} & assignments.keys()
        for counter in counters:
            if changing == {counter}:
                counts += _counts_that_meet(condition, counter, frame)
    return min(counts, default=None)


def _assignments(loop: ast.While) -> collections.Counter[str]:
    """For each name, how many places in the loop assign to it."""
    stored = [node for node in ast.walk(loop) if isinstance(getattr(node, "ctx", None), ast.Store)]
    return collections.Counter(filter(None, map(variable_name, stored)))


def _incremented(loop: ast.For | ast.While) -> list[str]:
    """By one, in each of its passes."""
    names = []
    for statement in loop.body:
        if isinstance(statement, ast.AugAssign) and isinstance(statement.op, ast.Add):
            is_by_one = isinstance(statement.value, ast.Constant) and statement.value.value == 1
            if is_by_one and (name := variable_name(statement.target)):
                names.append(name)
    return names


def _conditions_to_end(loop: ast.While) -> list[ast.expr]:
    """Each is enough by itself."""
    conditions: list[ast.expr] = [
        ast.UnaryOp(ast.Not(), to_go_on) for to_go_on in _operands(loop.test, ast.And)
    ]
    for statement in loop.body:
        if not isinstance(statement, ast.If):
            continue
        if isinstance(statement.body[-1], (ast.Break, ast.Return)):
            conditions += _operands(statement.test, ast.Or)
    return conditions


def _operands(test: ast.expr, operator: type[ast.boolop]) -> list[ast.expr]:
    if isinstance(test, ast.BoolOp) and isinstance(test.op, operator):
        return test.values
    return [test]


def _counts_that_meet(condition: ast.expr, counter: str, frame: FrameType) -> list[int]:
    """`step >= 100` is first met at 100, and `step > 100` at 101, so both are tried."""
    counts = []
    for bound in _compared_with(counter, condition):
        with contextlib.suppress(UnknownValue):
            whole = value_of(call_of("int", bound), frame)
            for count in (whole, whole + 1):
                at_count = _Replacing(counter, count).visit(copy.deepcopy(condition))
                if count > 0 and value_of(at_count, frame) is True:
                    counts.append(count)
    return counts


def _compared_with(counter: str, condition: ast.expr) -> list[ast.expr]:
    bounds = []
    for node in ast.walk(condition):
        if isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
            others = [side for side in sides if variable_name(side) != counter]
            if len(others) < len(sides):
                bounds += others
    return bounds


class _Replacing(ast.NodeTransformer):
    def __init__(self, name: str, number: int) -> None:
        self._name, self._number = name, number

    def visit(self, node: ast.AST) -> Any:
        if variable_name(node) == self._name:
            return ast.Constant(self._number)
        return self.generic_visit(node)
