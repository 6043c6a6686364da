"""What a script is made of, as far as a remedy needs to know. It is sent as a pickle."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple


class Phase(Enum):
    """Of a training step. The values are for people."""

    DATA = "waiting for data"
    FORWARD = "forward"
    BACKWARD = "backward"
    OPTIMIZER = "optimizer"
    VALIDATION = "validation"
    OTHER = "other code"


class SourceLine(NamedTuple):
    path: str  # absolute, as it is outside the check
    number: int


class Variable(NamedTuple):
    """The user's name for an object, as "model" or "self.adj", and a line on which it holds."""

    name: str
    line: SourceLine


class Caller(NamedTuple):
    """One of the user's frames on the way to a call."""

    function: str
    line: SourceLine


class StepLines(NamedTuple):
    """Where one function of the user's calls the model, the backward pass and the optimizer."""

    path: str
    forward: int
    backward: int
    optimizer: int  # that of the backward pass again, in a script without one


@dataclass(frozen=True)
class ModelFacts:
    variable: Variable | None
    called_parts: tuple[str, ...]  # the outermost networks that are called; "" is the model itself
    has_plain_graph_layers: bool  # PyG's, which tunedops does not serve yet
    drops_attention: bool  # within such a layer


@dataclass(frozen=True)
class Construction:
    """The call that has made an object."""

    module: str
    class_name: str
    line: SourceLine | None  # None if a library has made it


@dataclass(frozen=True)
class OptimizerFacts:
    made: Construction
    can_be_fused: bool  # and is not yet


@dataclass(frozen=True)
class LoaderFacts:
    made: Construction
    workers: int
    has_persistent_workers: bool
    pins_memory: bool
    has_iterable_dataset: bool  # of which each worker would yield all
    device_variables: dict[str, str]  # where it was made: the user's names for devices, by device

    @property
    def batches_graphs(self) -> bool:
        return self.made.module.startswith("torch_geometric") and self.is_plain

    @property
    def is_plain(self) -> bool:
        return self.made.class_name == "DataLoader"


@dataclass(frozen=True)
class CacheableLayer:
    """One of PyG's that normalises the graph in every call, and has the option not to."""

    made: Construction
    has_one_graph: bool  # in all the calls that were seen
    callers: frozenset[Caller]  # of those calls


@dataclass(frozen=True)
class SparseMatrix:
    """A COO tensor that stays the same from step to step."""

    variable: Variable
    shape: tuple[int, ...]
    is_coalesced: bool


@dataclass(frozen=True)
class DeviceFacts:
    name: str  # as torch writes it: "cpu" or "cuda:0"
    label: str  # a GPU's model; empty for a CPU
    gpu_bytes: int
    could_use_tf32: bool  # and does not yet
    has_fast_bfloat16: bool

    @property
    def type(self) -> str:
        return self.name.partition(":")[0]


@dataclass(frozen=True)
class ScriptFacts:
    torch_version: str
    device: DeviceFacts
    threads: int
    has_tunedops: bool
    is_distributed: bool
    is_compiled: bool
    uses_autocast: bool
    draws_random_numbers: bool  # in its steps
    loop_lengths: tuple[int | None, ...]  # around a step, the outermost first; None if unknown
    loop: SourceLine | None  # the user's outermost line that training repeats
    step_lines: StepLines | None
    models: tuple[ModelFacts, ...]
    optimizers: tuple[OptimizerFacts, ...]
    loaders: tuple[LoaderFacts, ...]
    cacheable_layers: tuple[CacheableLayer, ...]
    sparse_matrices: tuple[SparseMatrix, ...]
