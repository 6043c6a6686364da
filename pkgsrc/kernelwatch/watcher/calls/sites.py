"""Where a call stands: on which of the user's lines, and in which module of the model."""

from __future__ import annotations

import re
import sys
import weakref
from types import FrameType

import torch

from kernelwatch.measure.users_code.files import UsersFiles
from kernelwatch.watcher import naming
from kernelwatch.watcher.messages import CallSite

_WRAPPERS = re.compile(r"^((module|_orig_mod)(\.|$))+")  # of DistributedDataParallel and compile
# The parts of the watcher that compute with torch on their own behalf.
_OWN_WORK = (
    "kernelwatch.measure.calls",
    "kernelwatch.watcher.calls.numbers",
    "kernelwatch.watcher.calls.recording",
    "kernelwatch.watcher.results",
    "kernelwatch.watcher.summaries",
    "kernelwatch.watcher.turns",
)


class Sites:
    def __init__(self, files: UsersFiles) -> None:
        self._files = files
        self._paths: dict[int, tuple[weakref.ref[torch.nn.Module], dict[int, str]]] = {}

    def callers_site(self, function: str) -> CallSite | None:
        """For a listener. None if the call is not made on behalf of the user's code."""
        frame: FrameType | None = sys._getframe(2)
        own, modules = None, []
        while frame:
            if own is None and frame.f_globals.get("__name__", "").startswith(_OWN_WORK):
                return None
            if own is None and self._files.line(frame):
                own = frame
            if frame.f_code.co_name == "_call_impl":
                modules.append(frame.f_locals.get("self"))
            frame = frame.f_back
        if own is None:
            return None
        path = self._path(modules[-1], modules[0]) if modules else ""
        return CallSite(function, self._files.line(own), naming.source_line(own), path)

    def _path(self, model: object, module: object) -> str:
        """As "GCN.conv1.lin"."""
        if not isinstance(model, torch.nn.Module):
            return ""
        known = self._paths.get(id(model))
        if known is None or known[0]() is not model:
            paths = {id(inner): name for name, inner in model.named_modules()}
            known = self._paths[id(model)] = weakref.ref(model), paths
        if id(module) not in known[1]:
            return type(module).__name__
        return name_within(model, known[1][id(module)])


def name_within(model: torch.nn.Module, path: str) -> str:
    """Of a parameter or a module within the model, as "GCN.conv1.weight"."""
    return ".".join(filter(None, [class_name(model), _WRAPPERS.sub("", path)]))


def class_name(module: torch.nn.Module) -> str:
    """Of the model inside any wrapper."""
    children = dict(module.named_children())
    if len(children) == 1 and next(iter(children)) in ("module", "_orig_mod"):
        return class_name(next(iter(children.values())))
    return type(module).__name__
