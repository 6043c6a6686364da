"""Everything in Python that a step can reach. A replay is right only while none of it changes.

The walk starts at the step, its arguments and the globals that its code names. It follows closures,
containers, and those attributes whose names occur in code that has run.
"""

from __future__ import annotations

import collections
import functools
import operator
import pathlib
import re
import sys
import types
import weakref
from typing import Any, Iterable, Iterator, TypeVar

import torch
from torch import Tensor

from tunedops.batches.places import (
    ABSENT,
    VALUES,
    AttributesAsItems,
    ReachablePlaces,
    SetAsItem,
    first_difference,
)
from tunedops.batches.reads import Reads
from tunedops.batches.refusal import Author, NotCapturable, author_of_module

_CONSTANTS = (
    *VALUES,
    type(...),
    range,
    slice,
    frozenset,
    TypeVar,
    pathlib.PurePath,
    re.Pattern,
    torch.layout,
    torch.memory_format,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    operator.attrgetter,
    operator.itemgetter,
)
# Objects of C that only refer to others, and the attributes by which they do.
_WRAPPERS: dict[Any, tuple[str, ...]] = {
    types.MethodType: ("__self__", "__func__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
# Their work does not pass through Python, or happens on other devices too.
_UNFOLLOWED = (
    torch.jit.ScriptModule,
    torch.jit.ScriptFunction,
    torch.nn.DataParallel,
    torch.nn.parallel.DistributedDataParallel,
)
_TABLES = ("_modules", "_parameters", "_buffers", "_store", "_mapping")  # left out of paths
_BY_ANY_NAME = frozenset(["getattr", "vars", "__dict__", "attrgetter", "asdict"])
_describe = operator.attrgetter("shape", "dtype", "requires_grad")
_hooks = operator.attrgetter("_backward_hooks", "_post_accumulate_grad_hooks")


class Watch:
    """Left out are `training` flags, gradients and learning rates, which a replay looks after."""

    def __init__(self, roots: Iterable[tuple[str, Any]], reads: Reads) -> None:
        self.modules: list[torch.nn.Module] = []
        self.optimizers: list[torch.optim.Optimizer] = []
        self.tensors: list[Tensor] = []  # the dense ones
        self._tensor_paths: dict[int, str] = {}
        self.obstacle: str | None = None
        self._reads = reads
        self._users_code = (len(reads.users_names), len(reads.globals))
        self._all_names = reads.users_names | reads.libraries_names
        self._visited: dict[int, Any] = {}
        self._groups: set[int] = set()
        self._other_tensors: list[Tensor] = []
        self.places = ReachablePlaces()
        self._queue = collections.deque(roots)
        # Optimizers, so that a parameter is named by its place in the model.
        self._last: collections.deque[tuple[str, Any]] = collections.deque()

        for scope, name in reads.globals:
            if name in scope:
                self._place(scope, name, name)
        for scope in (vars(torch.nn.modules.module), vars(sys.modules["torch.optim.optimizer"])):
            self._queue += [item for item in scope.items() if re.match("_global_.*hooks$", item[0])]
        try:
            while self._queue or self._last:
                self._visit(*(self._queue or self._last).popleft())
        except NotCapturable as obstacle:
            self.obstacle = str(obstacle)
        self.leaves = [one for one in self.tensors if one.requires_grad]
        states = [state for one in self.optimizers for state in one.state.values()]
        of_optimizers = {id(value) for state in states for value in state.values()}
        # Those that are no optimizer's state.
        self.own_tensors = [one for one in self.tensors if id(one) not in of_optimizers]
        self._tensor_facts = self._facts_of_tensors()

    def change(self) -> str | None:
        """The path of something that has changed."""
        if path := self.places.change():
            return path
        for (tensors, facts), (_, known) in zip(self._facts_of_tensors(), self._tensor_facts):
            if facts != known:
                return first_difference(list(map(self.path_of, tensors)), facts, known)
        return None

    def path_of(self, tensor: Tensor) -> str:
        return self._tensor_paths[id(tensor)]

    def covers_no_more_than(self, other: Watch) -> bool:
        """Of the user's code, the modules and the parameters."""
        ours, theirs = (list(map(id, one.modules + one.leaves)) for one in (self, other))
        return ours == theirs and self._users_code == other._users_code

    def _facts_of_tensors(self) -> list[tuple[list[Tensor], list[Any]]]:
        """A replay reads a dense tensor's memory anew, so its contents may change."""
        return [
            (self.tensors, list(map(Tensor.data_ptr, self.tensors))),
            (self.own_tensors, list(map(_describe, self.own_tensors))),
            (self.leaves, list(map(_hooks, self.leaves))),
            (self._other_tensors, [tensor._version for tensor in self._other_tensors]),
        ]

    def _place(self, container: Any, key: Any, path: str, *, follow: bool = True) -> None:
        self.places.add(container, key, path)
        if follow:
            self._queue.append((path, container[key]))

    def _visit(self, path: str, value: Any) -> None:
        if isinstance(value, _CONSTANTS) or value is ABSENT or id(value) in self._visited:
            return
        if isinstance(value, torch.optim.Optimizer) and self._queue:
            self._last.append((path, value))
            return
        self._visited[id(value)] = value
        if isinstance(value, Tensor):
            self._visit_tensor(path, value)
        elif isinstance(value, (dict, list, tuple, set, collections.deque)):
            self._visit_container(path, value)
        elif isinstance(value, types.FunctionType):
            self._visit_function(path, value)
        elif isinstance(value, types.BuiltinFunctionType):
            if author_of_module(value.__module__) is not Author.TORCH:
                self._queue.append((path, value.__self__))
        elif type(value) in _WRAPPERS:
            self._queue += [(path, getattr(value, name)) for name in _WRAPPERS[type(value)]]
        elif isinstance(value, weakref.ref):
            self._queue.append((path, value()))
        elif isinstance(value, type):
            self._visit_class(value)
        elif isinstance(value, types.ModuleType):
            if _is_users(value.__name__):
                for name in self._reads.users_names.intersection(vars(value)):
                    self._place(vars(value), name, f"{path}.{name}")
        elif isinstance(value, torch.nn.Module):
            self._visit_module(path, value)
        elif author_of_module(type(value).__module__) is not Author.TUNEDOPS:
            self._visit_object(path, value)

    def _visit_tensor(self, path: str, tensor: Tensor) -> None:
        if torch.nn.parameter.is_lazy(tensor):
            return
        self._tensor_paths[id(tensor)] = path
        if not tensor.is_leaf:
            raise NotCapturable(f"`{path}` belongs to a forward pass outside the step")
        if is_dense(tensor):
            self.tensors.append(tensor)
            self._queue += [(f"a hook of {path}", hooks) for hooks in _hooks(tensor)]
        elif tensor.requires_grad:
            raise NotCapturable(f"`{path}` is trained, and is no plain dense tensor")
        else:
            self._other_tensors.append(tensor)

    def _visit_container(self, path: str, container: Any) -> None:
        if isinstance(container, tuple):
            self._queue += [(f"{path}[{number}]", item) for number, item in enumerate(container)]
            return
        self.places.add_length(container, path)
        if isinstance(container, set):
            self._place(SetAsItem(container), None, path, follow=False)
        elif isinstance(container, dict):
            for key, value in container.items():
                is_rate = id(container) in self._groups and key == "lr"
                if not is_rate or isinstance(value, Tensor) or self._rates_are_read():
                    self._place(container, key, _path_of_item(path, key))
        else:
            for number in range(len(container)):
                self._place(container, number, f"{path}[{number}]")
        if _is_users(type(container).__module__):
            self._visit_attributes(path, container)

    def _rates_are_read(self) -> bool:
        """By other code than the optimizers'."""
        return "param_groups" in self._reads.users_names

    def _visit_function(self, path: str, function: types.FunctionType) -> None:
        if hasattr(function, "_tunedops_runner"):
            raise NotCapturable(f"it calls `{path}`, which is captured itself")
        if function.__code__ not in self._reads.codes:
            return
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            self._place(AttributesAsItems(cell), "cell_contents", name)
        self._queue += [(path, function.__defaults__), (path, function.__kwdefaults__)]
        for name in self._reads.users_names.intersection(vars(function)):
            self._place(vars(function), name, f"{path}.{name}")

    def _visit_class(self, kind: type) -> None:
        if not _is_users(kind.__module__):
            return
        self._queue += [(base.__name__, base) for base in kind.__bases__]
        for name, value in vars(kind).items():
            has_run = getattr(value, "__code__", None) in self._reads.codes
            if has_run or (name in self._reads.users_names and not name.startswith("__")):
                self._place(vars(kind), name, f"{kind.__name__}.{name}")

    def _visit_module(self, path: str, module: torch.nn.Module) -> None:
        if isinstance(module, _UNFOLLOWED):
            raise NotCapturable(f"`{path}` is a {type(module).__name__}")
        self.modules.append(module)
        self._visit_attributes(path, module)

    def _visit_object(self, path: str, value: Any) -> None:
        kind = type(value).__name__
        if isinstance(value, _UNFOLLOWED):
            raise NotCapturable(f"`{path}` is a {kind}")
        if _is_opaque(value):
            raise NotCapturable(f"it uses `{path}`, a {kind}, whose changes cannot be seen")
        if isinstance(value, torch.optim.Optimizer):
            self.optimizers.append(value)
            self._groups.update(map(id, value.param_groups))
        self._visit_attributes(path, value)

    def _visit_attributes(self, path: str, owner: Any) -> None:
        kind, is_module = type(owner), isinstance(owner, torch.nn.Module)
        self._queue.append((kind.__name__, kind))
        is_wholly_users = all(_is_users(base.__module__) for base in kind.__mro__[:-1])
        names = self._reads.users_names if is_wholly_users else self._all_names
        takes_any = not _BY_ANY_NAME.isdisjoint(self._reads.users_names)
        attributes = getattr(owner, "__dict__", {})
        self.places.add_length(attributes, path)
        for name in attributes:
            if name.startswith("_tunedops") or (is_module and name == "training"):
                continue
            is_public = not name.startswith("_")
            is_used = name in names or (takes_any and is_public)
            if is_used or (is_module and is_public):
                own_path = path if name in _TABLES else f"{path}.{name}"
                self._place(attributes, name, own_path, follow=is_used)
        for name in _slots(kind):
            if name in names or takes_any:
                self._place(AttributesAsItems(owner), name, f"{path}.{name}")


def is_dense(tensor: Tensor) -> bool:
    is_plain = type(tensor) in (Tensor, torch.nn.Parameter)
    return is_plain and tensor.layout == torch.strided and not tensor.is_nested


def _is_users(module: str) -> bool:
    return author_of_module(module) is Author.USER


def _path_of_item(path: str, key: Any) -> str:
    return f"{path}.{key}" if isinstance(key, (str, int)) else f"{path}[...]"


def _is_opaque(value: Any) -> bool:
    """Whether it may have a state in C, as an iterator or an array has."""
    kind = type(value)
    if hasattr(value, "__dict__") or hasattr(kind, "__slots__") or kind is object:
        return False
    is_function = callable(value) and not _is_users(kind.__module__)
    return not is_function and kind.__name__ not in ("ufunc", "_tuplegetter")


def _slots(kind: type) -> Iterator[str]:
    for base in kind.__mro__:
        for name, member in vars(base).items():
            if isinstance(member, types.MemberDescriptorType) and hasattr(base, "__slots__"):
                yield name
