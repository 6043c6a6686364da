"""Everything in Python that a step can reach. A replay is right only while none of it changes.

The walk starts at the step, its arguments and the globals that its code names. It follows closures,
containers, and those attributes whose names occur in code that has run. What it finds is kept in
flat lists, so that checking it takes a few loops in C.
"""

from __future__ import annotations

import collections
import copy
import enum
import functools
import numbers
import operator
import pathlib
import re
import types
import weakref
from typing import Any, Iterable

import torch
from torch import Tensor

from tunedops.batches.reads import Reads
from tunedops.batches.refusal import Author, NotCapturable, author_of_module

_MOST_PLACES = 50_000  # checking more would outlast a step
_ABSENT = object()
VALUES = (type(None), numbers.Number, str, bytes, torch.dtype, torch.device, torch.Size, enum.Enum)
_CONSTANTS = (
    *VALUES,
    type(...),
    range,
    slice,
    frozenset,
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
_BY_ANY_NAME = frozenset(["getattr", "vars", "__dict__", "attrgetter", "asdict"])
_describe = operator.attrgetter("shape", "dtype", "requires_grad")
_hooks = operator.attrgetter("_backward_hooks", "_post_accumulate_grad_hooks")


class _Attributes:
    """Those of a cell, or of an object with slots, as if they were in a dict."""

    def __init__(self, owner: object) -> None:
        self._owner = owner

    def __getitem__(self, name: str) -> Any:
        try:
            return getattr(self._owner, name, _ABSENT)
        except ValueError:  # an empty cell
            return _ABSENT

    def __setitem__(self, name: str, value: Any) -> None:
        if value is not _ABSENT:
            setattr(self._owner, name, value)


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
        # A place is a container and a key.
        self._containers: list[Any] = []
        self._keys: list[Any] = []
        self._values: list[Any] = []
        self._paths: list[str] = []
        self._sized: list[Any] = []
        self._sized_paths: list[str] = []
        self._queue = collections.deque(roots)
        # Optimizers, so that a parameter is named by its place in the model.
        self._last: collections.deque[tuple[str, Any]] = collections.deque()

        for scope, name in reads.globals:
            if name in scope:
                self._place(scope, name, name)
        for torchs in (torch.nn.modules.module, torch.optim.Optimizer.__init__.__globals__):
            scope = torchs if isinstance(torchs, dict) else vars(torchs)
            self._queue += [item for item in scope.items() if re.match("_global_.*hooks$", item[0])]
        try:
            while self._queue or self._last:
                self._visit(*(self._queue or self._last).popleft())
        except NotCapturable as obstacle:
            self.obstacle = str(obstacle)
        self._lengths = list(map(len, self._sized))
        self._copies = [copy.copy(container) for container in self._sized]
        self.leaves = [one for one in self.tensors if one.requires_grad and one.is_leaf]
        states = [state for one in self.optimizers for state in one.state.values()]
        of_optimizers = {id(value) for state in states for value in state.values()}
        # Those that are no optimizer's state.
        self.own_tensors = [one for one in self.tensors if id(one) not in of_optimizers]
        self._tensor_facts = self._facts_of_tensors()

    def change(self) -> str | None:
        """The path of something that has changed."""
        lengths = list(map(len, self._sized))
        if lengths != self._lengths:
            return _first_difference(self._sized_paths, lengths, self._lengths)
        try:
            values = list(map(operator.getitem, self._containers, self._keys))
        except KeyError as error:
            return str(error)
        if not all(map(operator.is_, values, self._values)):
            for path, value, known in zip(self._paths, values, self._values):
                is_equal = (
                    isinstance(value, VALUES) and type(value) is type(known) and value == known
                )
                if value is not known and not is_equal:
                    return path
            self._values = values
        for (tensors, facts), (_, known) in zip(self._facts_of_tensors(), self._tensor_facts):
            if facts != known:
                return _first_difference(list(map(self.path_of, tensors)), facts, known)
        return None

    def path_of(self, tensor: Tensor) -> str:
        return self._tensor_paths[id(tensor)]

    def covers_no_more_than(self, other: Watch) -> bool:
        """Of the user's code, the modules and the parameters."""
        ours, theirs = (list(map(id, one.modules + one.leaves)) for one in (self, other))
        return ours == theirs and self._users_code == other._users_code

    def restore(self) -> None:
        """Undoes what a run that was broken off has left in Python's objects."""
        for container, original in zip(self._sized, self._copies):
            if len(container) != len(original):
                container.clear()
                (container.update if hasattr(container, "update") else container.extend)(original)
        for container, key, value in zip(self._containers, self._keys, self._values):
            is_missing = isinstance(container, dict) and key not in container
            if is_missing or container[key] is not value:
                container[key] = value

    def _facts_of_tensors(self) -> list[tuple[list[Tensor], list[Any]]]:
        """A replay reads a dense tensor's memory anew, so its contents may change."""
        return [
            (self.tensors, list(map(Tensor.data_ptr, self.tensors))),
            (self.own_tensors, list(map(_describe, self.own_tensors))),
            (self.leaves, list(map(_hooks, self.leaves))),
            (self._other_tensors, [tensor._version for tensor in self._other_tensors]),
        ]

    def _place(self, container: Any, key: Any, path: str, *, follow: bool = True) -> None:
        if len(self._keys) > _MOST_PLACES:
            raise NotCapturable(f"it can reach too many objects to watch, such as `{path}`")
        self._containers.append(container)
        self._keys.append(key)
        self._values.append(container[key])
        self._paths.append(path)
        if follow:
            self._queue.append((path, container[key]))

    def _size(self, container: Any, path: str) -> None:
        self._sized.append(container)
        self._sized_paths.append(path)

    def _visit(self, path: str, value: Any) -> None:
        if isinstance(value, _CONSTANTS) or value is _ABSENT or id(value) in self._visited:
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
        elif author_of_module(type(value).__module__) is not Author.TUNEDOPS:
            self._visit_object(path, value)
        elif isinstance(value, torch.nn.Module):
            self._visit_object(path, value)

    def _visit_tensor(self, path: str, tensor: Tensor) -> None:
        if torch.nn.parameter.is_lazy(tensor):
            return
        self._tensor_paths[id(tensor)] = path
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
        self._size(container, path)
        if isinstance(container, set):
            self._place(_Members(container), None, path, follow=False)
        elif isinstance(container, dict):
            for key in container:
                if key == "lr" and id(container) in self._groups and self._rates_are_free():
                    if not isinstance(container[key], Tensor):
                        continue
                self._place(container, key, _path_of_item(path, key))
        else:
            for number in range(len(container)):
                self._place(container, number, f"{path}[{number}]")
        if _is_users(type(container).__module__):
            self._visit_attributes(path, container)

    def _rates_are_free(self) -> bool:
        """Whether only the optimizers look at their learning rates."""
        return "param_groups" not in self._reads.users_names

    def _visit_function(self, path: str, function: types.FunctionType) -> None:
        if hasattr(function, "_tunedops_runner"):
            raise NotCapturable(f"it calls `{path}`, which is captured itself")
        if function.__code__ not in self._reads.codes:
            return
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            self._place(_Attributes(cell), "cell_contents", name)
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

    def _visit_object(self, path: str, value: Any) -> None:
        if isinstance(value, (torch.jit.ScriptModule, torch.jit.ScriptFunction)):
            raise NotCapturable(f"`{path}` is TorchScript, whose calls cannot be followed")
        if isinstance(value, (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)):
            raise NotCapturable(f"`{path}` is a {type(value).__name__}")
        if isinstance(value, torch.nn.Module):
            self.modules.append(value)
        elif isinstance(value, torch.optim.Optimizer):
            self.optimizers.append(value)
            self._groups.update(map(id, value.param_groups))
        elif not hasattr(value, "__dict__") and not hasattr(type(value), "__slots__"):
            if type(value) is object or (callable(value) and not _is_users(type(value).__module__)):
                return
            if type(value).__name__ not in ("ufunc", "_tuplegetter"):
                raise NotCapturable(
                    f"it uses `{path}`, a {type(value).__name__}, whose changes cannot be seen"
                )
        self._visit_attributes(path, value)

    def _visit_attributes(self, path: str, owner: Any) -> None:
        kind, is_module = type(owner), isinstance(owner, torch.nn.Module)
        self._queue.append((kind.__name__, kind))
        is_librarys = author_of_module(kind.__module__) in (Author.TORCH, Author.PYG)
        is_librarys = is_librarys or is_module or isinstance(owner, torch.optim.Optimizer)
        names = self._all_names if is_librarys else self._reads.users_names
        takes_any = not _BY_ANY_NAME.isdisjoint(self._reads.users_names)
        attributes = getattr(owner, "__dict__", {})
        if attributes:
            self._size(attributes, path)
        for name, value in attributes.items():
            if name.startswith("_tunedops") or (is_module and name == "training"):
                continue
            is_used = name in names or (takes_any and not name.startswith("_"))
            if is_used or (is_module and not name.startswith("_")):
                is_table = name in ("_modules", "_parameters", "_buffers", "_store", "_mapping")
                self._place(
                    attributes, name, path if is_table else f"{path}.{name}", follow=is_used
                )
        for base in kind.__mro__:
            for name, member in vars(base).items():
                if isinstance(member, types.MemberDescriptorType) and hasattr(base, "__slots__"):
                    if name in names or takes_any:
                        self._place(_Attributes(owner), name, f"{path}.{name}")


class _Members:
    """A set as one place, whose value stays the same object while its members do."""

    def __init__(self, members: set[Any]) -> None:
        self._members, self._known = members, frozenset(members)

    def __getitem__(self, _: None) -> object:
        return self._known if self._members == self._known else _ABSENT

    def __setitem__(self, _: None, known: frozenset[Any]) -> None:
        self._members.clear()
        self._members.update(known)


def is_dense(tensor: Tensor) -> bool:
    is_plain = type(tensor) in (Tensor, torch.nn.Parameter)
    return is_plain and tensor.layout == torch.strided and not tensor.is_nested


def _is_users(module: str) -> bool:
    return author_of_module(module) is Author.USER


def _path_of_item(path: str, key: Any) -> str:
    return f"{path}.{key}" if isinstance(key, (str, int)) else f"{path}[...]"


def _first_difference(paths: list[str], found: list[Any], known: list[Any]) -> str:
    return next(path for path, one, other in zip(paths, found, known) if one != other)
