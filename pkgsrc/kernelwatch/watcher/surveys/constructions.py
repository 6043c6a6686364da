"""On which of the user's lines the optimizers, the loaders and the graph layers were made."""

from __future__ import annotations

import functools
import inspect
import sys
import weakref
from types import FrameType
from typing import Any, NamedTuple

import torch

from kernelwatch.measure.users_code.files import UsersFiles
from kernelwatch.watcher.surveys import variables
from kernelwatch.watcher.surveys.facts import (
    CacheableLayer,
    Caller,
    Construction,
    LoaderFacts,
    OptimizerFacts,
    SourceLine,
)


class _Made(NamedTuple):
    reference: weakref.ref[Any]
    construction: Construction
    device_variables: dict[str, str]


class _GraphsSeen:
    """Whether a layer gets the very same graph, unchanged, in every call."""

    def __init__(self, construction: Construction) -> None:
        self.construction = construction
        self.callers: set[Caller] = set()
        self._first: list[tuple[Any, int | None]] | None = None
        self._calls = 0
        self._has_changed = False

    def note_call(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        given = [*arguments[1:], *(value for name, value in options.items() if name != "x")]
        graph = [(value, _version(value)) for value in given if value is not None]
        self._calls += 1
        if self._first is None:
            self._first = graph
        elif _identities(graph) != _identities(self._first):
            self._has_changed = True

    @property
    def is_one_graph(self) -> bool:
        return self._calls > 1 and not self._has_changed


class Constructions:
    def __init__(self, files: UsersFiles) -> None:
        self._files = files
        self._optimizers: list[_Made] = []
        self._loaders: list[_Made] = []
        self._layers: list[_Made] = []
        self._graphs_seen: dict[int, _GraphsSeen] = {}  # by the id of a layer
        self._watched_classes: set[type] = set()
        self._iterated: weakref.WeakSet[Any] = weakref.WeakSet()
        self._follow(torch.optim.Optimizer, self._optimizers)
        self._follow(torch.utils.data.DataLoader, self._loaders)
        self._follow_iterations()

    def follow_graph_layers(self, message_passing: Any) -> None:
        self._follow(message_passing.MessagePassing, self._layers)

    def watch_graphs(self) -> None:
        """From now on, in the layers that have been made and could keep their graph."""
        for made in self._layers:
            layer = made.reference()
            if layer is not None and _could_cache(layer):
                self._graphs_seen.setdefault(id(layer), _GraphsSeen(made.construction))
                self._watch_forward(type(layer))

    def _watch_forward(self, kind: Any) -> None:
        """In the class, since a hook on the layer would be saved with a pickled model."""
        if kind in self._watched_classes:
            return
        self._watched_classes.add(kind)
        forward = kind.forward

        @functools.wraps(forward)
        def note_and_run(layer: Any, /, *arguments: Any, **options: Any) -> Any:
            if seen := self._graphs_seen.get(id(layer)):
                seen.note_call(arguments, options)
                for frame in self._files.frames(sys._getframe()):
                    line = SourceLine(frame.f_code.co_filename, frame.f_lineno)
                    seen.callers.add(Caller(frame.f_code.co_name, line))
            return forward(layer, *arguments, **options)

        kind.forward = note_and_run

    def _follow_iterations(self) -> None:
        kind: Any = torch.utils.data.DataLoader
        iterate = kind.__iter__

        @functools.wraps(iterate)
        def note_and_iterate(loader: Any) -> Any:
            self._iterated.add(loader)
            return iterate(loader)

        kind.__iter__ = note_and_iterate

    def optimizers(self) -> tuple[OptimizerFacts, ...]:
        found = []
        for made in self._optimizers:
            if (optimizer := made.reference()) is not None:
                found.append(OptimizerFacts(made.construction, _can_be_fused(optimizer)))
        return tuple(found)

    def loaders(self) -> tuple[LoaderFacts, ...]:
        """Those that were used, since no change to another could be tried. There is one for each
        line, as a script may make a loader anew for each epoch.
        """
        found = {}
        for made in self._loaders:
            if (loader := made.reference()) is not None and loader in self._iterated:
                found[made.construction] = LoaderFacts(
                    made.construction,
                    workers=loader.num_workers,
                    has_persistent_workers=loader.persistent_workers,
                    pins_memory=loader.pin_memory,
                    has_iterable_dataset=isinstance(
                        loader.dataset, torch.utils.data.IterableDataset
                    ),
                    device_variables=made.device_variables,
                )
        return tuple(found.values())

    def cacheable_layers(self) -> tuple[CacheableLayer, ...]:
        found = []
        for seen in self._graphs_seen.values():
            callers = frozenset(
                Caller(function, line._replace(path=self._files.real_path(line.path)))
                for function, line in seen.callers
            )
            found.append(CacheableLayer(seen.construction, seen.is_one_graph, callers))
        return tuple(found)

    def _follow(self, base: Any, instances: list[_Made]) -> None:
        initialise = base.__init__

        @functools.wraps(initialise)
        def initialise_and_note(instance: Any, /, *arguments: Any, **options: Any) -> None:
            initialise(instance, *arguments, **options)
            instances.append(self._made(instance, _maker_of(instance)))

        base.__init__ = initialise_and_note

    def _made(self, instance: Any, maker: FrameType) -> _Made:
        kind, line, devices = type(instance), None, {}
        if self._files.line(maker):
            line, devices = variables.source_line(self._files, maker), _device_variables(maker)
        construction = Construction(kind.__module__, kind.__name__, line)
        return _Made(weakref.ref(instance), construction, devices)


def _maker_of(instance: Any) -> FrameType:
    """The innermost frame that is none of the object's own constructors."""
    frame = sys._getframe(1)
    while frame.f_back and _is_constructor(frame, instance):
        frame = frame.f_back
    return frame


def _is_constructor(frame: FrameType, instance: Any) -> bool:
    code = frame.f_code
    return code.co_argcount > 0 and frame.f_locals.get(code.co_varnames[0]) is instance


def _device_variables(frame: FrameType) -> dict[str, str]:
    names = {}
    for name, value in {**frame.f_globals, **frame.f_locals}.items():
        if isinstance(value, torch.device) or (isinstance(value, str) and "device" in name):
            names[str(value)] = name
    return names


def _can_be_fused(optimizer: Any) -> bool:
    has_option = "fused" in inspect.signature(type(optimizer).__init__).parameters
    return has_option and not optimizer.defaults.get("fused")


def _could_cache(layer: Any) -> bool:
    # SGConv and its like would keep the propagated features, and not only the graph.
    keeps_only_its_graph = hasattr(layer, "_cached_edge_index")
    is_uncached = getattr(layer, "cached", True) is False and getattr(layer, "normalize", True)
    return keeps_only_its_graph and is_uncached


def _version(value: Any) -> int | None:
    """It counts a tensor's changes in place."""
    if isinstance(value, torch.Tensor) and not value.is_inference():
        return value._version
    return None


def _identities(graph: list[tuple[Any, int | None]]) -> list[tuple[int, int | None]]:
    return [(id(value), version) for value, version in graph]
