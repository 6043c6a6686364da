"""Following a script's first steps closely, to learn what it is made of."""

from __future__ import annotations

import dataclasses
import importlib.util
import sys
import traceback
from types import CodeType, FrameType
from typing import Any, Sequence

import torch

from kernelwatch.measure import compat
from kernelwatch.measure.users_code.files import UsersFiles
from kernelwatch.watcher import draws, results
from kernelwatch.watcher.calls import interception
from kernelwatch.watcher.compiling import is_compiling
from kernelwatch.watcher.messages import WARM_UP, AfterImport
from kernelwatch.watcher.surveys import loops, variables
from kernelwatch.watcher.surveys.constructions import Constructions
from kernelwatch.watcher.surveys.facts import (
    DeviceFacts,
    ModelFacts,
    Phase,
    ScriptFacts,
    SparseMatrix,
    StepLines,
    Variable,
)
from kernelwatch.watcher.surveys.phases import Phases

_MESSAGE_PASSING = "torch_geometric.nn.conv.message_passing"
_FIRST_WITH_TF32 = (8, 0)  # the compute capability; it has bfloat16 too


class Survey:
    """It describes the script during the last step of the start-up, whose stack it then has."""

    def __init__(self, files: UsersFiles, after_import: AfterImport) -> None:
        self._files = files
        self._constructions = Constructions(files)
        after_import(_MESSAGE_PASSING, self._constructions.follow_graph_layers)
        self.failure = ""  # a traceback, if the survey itself has failed
        self._is_describing = True
        self._facts: ScriptFacts | None = None
        self._phases: Phases | None = None
        self._first_random_state = 0
        self._first_matrices: list[Any] = []
        self._called: dict[torch.nn.Module, bool] = {}  # and whether with gradients
        self._forward_lines: dict[CodeType, set[int]] = {}
        self._backward_lines: dict[CodeType, int] = {}
        self._uses_autocast = False
        torch.nn.modules.module.register_module_forward_pre_hook(self._note_call)

    def facts(self) -> ScriptFacts | None:
        """As they stand now. None during the start-up."""
        if self._facts is None:
            return None
        return dataclasses.replace(
            self._facts,
            draws_random_numbers=draws.random_state() != self._first_random_state,
            optimizers=self._constructions.optimizers(),
            loaders=self._constructions.loaders(),
            cacheable_layers=self._constructions.cacheable_layers(),
        )

    def phase_at(self, innermost: FrameType | None) -> Phase:
        return self._phases.phase_at(innermost) if self._phases else Phase.OTHER

    def note_backward(self) -> None:
        if self._is_describing:
            self._backward_lines = self._lines_by_function()

    def note_step(self, count: int) -> None:
        """`count` begins anew with each higher kind of step, and so does the survey."""
        if count > WARM_UP:
            return
        try:
            if count == WARM_UP:
                self._describe()
            else:
                self._first_random_state = draws.random_state()
                self._first_matrices = [value for _, value in self._named() if _is_coo(value)]
        except Exception:  # it must not be taken for the script's own
            self.failure = traceback.format_exc()
        self._is_describing = count < WARM_UP
        self._forget_calls()

    def _forget_calls(self) -> None:
        self._called, self._forward_lines, self._backward_lines = {}, {}, {}
        self._uses_autocast = False

    def _note_call(self, module: torch.nn.Module, _: Any) -> None:
        if is_compiling():
            return
        if self._phases:
            self._phases.note_call(module)
        if not self._is_describing or next(module.parameters(), None) is None:
            return
        self._called[module] = self._called.get(module, False) or torch.is_grad_enabled()
        self._uses_autocast = self._uses_autocast or compat.is_under_autocast()
        for function, line in self._lines_by_function().items():
            self._forward_lines.setdefault(function, set()).add(line)

    def _users_frames(self) -> list[FrameType]:
        """The outermost first. None is kept, as that would keep its tensors alive."""
        return self._files.frames(sys._getframe())

    def _lines_by_function(self) -> dict[CodeType, int]:
        return {frame.f_code: frame.f_lineno for frame in self._users_frames()}

    def _named(self) -> list[tuple[Variable, Any]]:
        return variables.named_objects(self._files, self._users_frames())

    def _describe(self) -> None:
        outermost, named = _outermost(list(self._called)), self._named()
        trained = [module for module in outermost if self._called[module] and _learns(module)]
        is_compiled = interception.has_compiled()
        self._phases = Phases(trained)
        if not is_compiled:
            self._constructions.watch_graphs()
        of_loop = variables.loop_frame(self._users_frames())
        self._facts = ScriptFacts(
            torch_version=str(torch.__version__),
            device=_device_facts(trained or outermost),
            threads=torch.get_num_threads(),
            has_tunedops=importlib.util.find_spec("tunedops") is not None,
            is_distributed=torch.distributed.is_available() and torch.distributed.is_initialized(),
            is_compiled=is_compiled,
            uses_autocast=self._uses_autocast,
            draws_random_numbers=False,
            loop_lengths=loops.loop_lengths(_whole_stack()),
            loop=variables.source_line(self._files, of_loop) if of_loop else None,
            step_lines=self._step_lines(),
            models=_models(outermost, named),
            optimizers=(),
            loaders=(),
            cacheable_layers=(),
            sparse_matrices=self._sparse_matrices(named),
        )

    def _step_lines(self) -> StepLines | None:
        for function, optimizer in reversed(self._lines_by_function().items()):
            backward = self._backward_lines.get(function)
            if backward is None:
                continue
            earlier = [line for line in self._forward_lines.get(function, ()) if line <= backward]
            if not earlier or optimizer < backward:
                return None
            path = self._files.real_path(function.co_filename)
            return StepLines(path, min(earlier), backward, optimizer)
        return None

    def _sparse_matrices(self, named: Sequence[tuple[Variable, Any]]) -> tuple[SparseMatrix, ...]:
        lasting = {id(matrix) for matrix in self._first_matrices}
        found: dict[int, SparseMatrix] = {}
        for variable, value in named:
            if id(value) in lasting and not value.requires_grad:
                matrix = SparseMatrix(variable, tuple(value.shape), value.is_coalesced())
                found.setdefault(id(value), matrix)
        self._first_matrices = []
        return tuple(found.values())


def _whole_stack() -> list[FrameType]:
    """The outermost first, without the watcher's frames, whose loops are not training's."""
    stack: list[FrameType] = []
    frame = sys._getframe().f_back
    while frame:
        if not frame.f_globals.get("__name__", "").startswith("kernelwatch."):
            stack.insert(0, frame)
        frame = frame.f_back
    return stack


def _is_coo(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.sparse_coo


def _learns(module: torch.nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())


def _outermost(modules: Sequence[torch.nn.Module]) -> list[torch.nn.Module]:
    inner = {part for module in modules for part in module.modules() if part is not module}
    return [module for module in modules if module not in inner]


def _models(
    called: Sequence[torch.nn.Module], named: Sequence[tuple[Variable, Any]]
) -> tuple[ModelFacts, ...]:
    """A model is the largest named module around a called one, which may have no name itself."""
    names: dict[torch.nn.Module, Variable] = {}
    for variable, value in named:
        if isinstance(value, torch.nn.Module) and not set(called).isdisjoint(value.modules()):
            names.setdefault(value, variable)
    found = []
    for model in _outermost(list(dict.fromkeys([*names, *called]))):
        graph_layers = [part for part in model.modules() if _is_plain_graph_layer(part)]
        networks = [
            path
            for path, part in model.named_modules()
            if part in called and (part is model or next(part.children(), None) is not None)
        ]
        drops = any(_drop_rate(layer) > 0 for layer in graph_layers)
        found.append(ModelFacts(names.get(model), tuple(networks), bool(graph_layers), drops))
    return tuple(found)


def _is_plain_graph_layer(module: torch.nn.Module) -> bool:
    pyg = sys.modules.get(_MESSAGE_PASSING)
    is_served = any(kind.__module__.startswith("tunedops") for kind in type(module).__mro__)
    return pyg is not None and isinstance(module, pyg.MessagePassing) and not is_served


def _drop_rate(layer: torch.nn.Module) -> float:
    rate = getattr(layer, "dropout", 0.0)
    return rate if isinstance(rate, float) else 0.0


def _device_facts(modules: Sequence[torch.nn.Module]) -> DeviceFacts:
    devices = [parameter.device for module in modules for parameter in module.parameters()]
    gpu = next((device for device in devices if device.type == "cuda"), None)
    if gpu is None and not devices and torch.cuda.is_initialized():
        gpu = torch.device("cuda", torch.cuda.current_device())
    if gpu is None:
        return DeviceFacts("cpu", "", 0, False, compat.cpu_has_bfloat16())
    card = torch.cuda.get_device_properties(gpu)
    is_recent = (card.major, card.minor) >= _FIRST_WITH_TF32
    could_use_tf32 = is_recent and not results.matmul_allows_tf32()
    return DeviceFacts(str(gpu), card.name, card.total_memory, could_use_tf32, is_recent)
