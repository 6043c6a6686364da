"""What the check and the watchers of a command tell each other. It is sent as pickles."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from typing import Any, Callable, Iterator, NamedTuple

from kernelwatch.measure.calls.records import RecordedCall
from kernelwatch.watcher.surveys.facts import Phase, ScriptFacts

FOLDER_VARIABLE = "KERNELWATCH_WATCHER"  # the folder with the socket and the files below
PATH_VARIABLE = "KERNELWATCH_WATCHER_PATH"  # what must be on `sys.path`, whatever PYTHONPATH says
SETUP_FILE = "setup"
CRASH_FILES = "crash-*"  # `.json` for an exception, and `.fatal` from faulthandler
FUNCTIONS_FILE = "functions.json"

WARM_UP = 2  # steps that belong to the start-up: they make the optimizer's state, and compile
NEVER = 2**62  # a step that no command reaches

AfterImport = Callable[[str, Callable[[Any], object]], None]  # calls back with the named module


class StepKind(IntEnum):
    """What marks a step. The highest kind that a command has shown counts."""

    NONE = 0
    MODULE = 1  # a call of an outermost module
    BACKWARD = 2
    OPTIMIZER = 3
    FUNCTION = 4  # a call of what a `bench_` function has returned


@dataclass(frozen=True)
class WantedCall:
    function: str  # as "numpy.unique"; it may be empty for one of torch's that fails
    line: str  # the user's, from which it is reached
    fails: bool = False

    @property
    def fails_backward(self) -> bool:
        """Then the call whose backward pass fails is wanted."""
        return self.fails and self.function in ("torch.autograd.backward", "torch.autograd.grad")


@dataclass(frozen=True)
class Setup:
    users_folders: tuple[str, ...]  # those that hold the user's own code
    kinds: tuple[StepKind, ...]  # that may mark a step
    records_draws: bool = False
    counts_call_memory: bool = False  # of a `bench_` function
    logged_steps: range = range(0)  # whose calls' numbers are wanted; the start-up is step 1
    wanted_call: WantedCall | None = None
    surveys: bool = False  # what the script is made of, and where its steps go


class Profiling(Enum):
    OPERATORS = "operators"
    CALLS = "calls"  # to which each operator belongs; it slows Python too much for a step's shares
    LEAKS = "leaks"  # the same, for the memory that stays
    GPU_WAITS = "GPU waits"  # the lines that wait for the GPU
    SYNCHRONISED = "synchronised"  # where the time goes if each call waits for the GPU


@dataclass(frozen=True)
class TurnOrder:
    """The answer to a report. Steps are counted within the one process."""

    until: int
    stride: int = 1  # the time is noted at every so many steps
    profiling: Profiling | None = None
    saves_trace: bool = False


class Subject(Enum):
    OUTPUT = "output"  # of an outermost module
    RESULT = "result"  # of a `bench_` function
    LOSS = "loss"
    GRADIENT = "gradient"


class Precision(IntEnum):
    """Of the arithmetic behind a number, the finest first."""

    FLOAT64 = 0
    FLOAT32 = 1
    TF32 = 2
    FLOAT16 = 3
    BFLOAT16 = 4


@dataclass(frozen=True)
class TensorSummary:
    """A tensor in brief. Two sketches lie about as far apart as their tensors do."""

    shape: tuple[int, ...]
    not_finite: int  # elements; the sketch takes them for zeros
    sketch: tuple[float, ...]  # a small tensor's values


@dataclass(frozen=True)
class Observation:
    subject: Subject
    name: str  # tells it from the others of its step, as "GCN.conv1.weight"
    kind: StepKind  # by which `step` is counted
    step: int
    summary: TensorSummary
    precision: Precision
    random_state: int  # a checksum of the global generators


class Draw(NamedTuple):
    random_state: int  # after it
    function: str
    line: str


class CodePlace(NamedTuple):
    """Where the user's code was found, when it was looked at."""

    line: str  # as "train.py:19"
    function: str
    callee: str  # the library's function that it was in, as "numpy.unique"; or empty
    source: str  # of the line, by which it is known where a commit has moved it
    written: str = ""  # in place of a callee: the call as the line has it, as "adj.tocoo"
    innermost: str = ""  # the function of another library that the callee was in
    awaits_loader: bool = False  # whose workers have no batch ready
    phase: Phase | None = None  # in a survey


class CallSite(NamedTuple):
    """Where the user's code calls one of torch's public functions."""

    function: str  # empty for whatever else the line does
    line: str
    source: str  # of the line
    module: str  # as "GCN.conv1"

    @property
    def key(self) -> tuple[str, str, str]:
        """The same on both sides, even if a commit has moved the line."""
        return self.function, self.source, self.module


class CallCost(NamedTuple):
    """Of one operator at one site, in a step."""

    site: CallSite
    is_backward: bool
    operator: str
    seconds: float  # of the host and the GPU together
    bytes: float  # that it allocates, or in a profile of leaks those that stay
    gpu_seconds: float = 0.0


@dataclass(frozen=True)
class CallProfile:
    costs: list[CallCost]
    counts: dict[CallSite, float]  # of the calls in a step
    largest_calls: dict[CallSite, RecordedCall]


@dataclass(frozen=True)
class GpuProfile:
    """In seconds a step."""

    busy: float  # during which any kernel or copy ran
    kernels: dict[str, float]


class LoggedTensor(NamedTuple):
    summary: TensorSummary
    precision: Precision | None  # None for integers


@dataclass
class LoggedCall:
    """A backward pass has the call's inputs and its outputs' gradients, and gives its inputs'."""

    key: tuple[object, ...]  # the same on both sides
    site: CallSite
    call: RecordedCall | None  # None for a `torch.autograd.Function`
    inputs: list[LoggedTensor]
    outputs: dict[int, LoggedTensor] = field(default_factory=dict)  # by their places
    is_backward: bool = False
    random_state: int | None = None  # before it, if it draws


@dataclass(frozen=True)
class Setting:
    name: str  # for people
    value: str
    statement: str = ""  # the line of Python that sets it so, if there is one
    is_variable: bool = False  # of the environment, under that name
    extension: str = ""  # a module, if the setting is whether PyG uses it


@dataclass(frozen=True)
class Origin:
    provenance: dict[str, str]
    prefix: str  # of its interpreter
    users_files: tuple[str, ...]  # that it has imported
    package_folders: dict[str, str] = field(default_factory=dict)  # of its other imports, by module
    settings: dict[str, Setting] = field(default_factory=dict)


@dataclass(frozen=True)
class Hello:
    """A process has imported torch. It awaits no answer."""

    time: float  # by `time.monotonic`, which all processes share


@dataclass
class TurnReport:
    """What a process has done since its last one. It waits for an `Order`."""

    kind: StepKind = StepKind.NONE
    rank: int = 0
    step_ends: list[tuple[int, float]] = field(default_factory=list)  # some steps, and their times
    ended_at: float | None = None  # if the process is about to exit
    validations: list[int] = field(default_factory=list)  # the steps after which they began
    observations: list[Observation] = field(default_factory=list)
    first_bad_loss: int | None = None  # the step whose loss was NaN or infinite
    draws: list[Draw] = field(default_factory=list)
    seconds_by_place: dict[CodePlace, float] = field(default_factory=dict)
    gpu_peak: int = 0  # bytes, since its start
    bytes_in_use: int = 0  # on the GPU if it uses one
    call_memory: tuple[float, float, float] | None = None  # a function's peak, leak and their floor
    origin: Origin | None = None
    profile: dict[str, Any] | None = None  # as docs/formats.md describes it
    call_profile: CallProfile | None = None
    gpu_profile: GpuProfile | None = None
    logged_calls: list[LoggedCall] = field(default_factory=list)
    captured_call: RecordedCall | None = None
    trace_file: str = ""
    facts: ScriptFacts | None = None
    survey_failure: str = ""
    gpu_waits: dict[CallSite, float] = field(default_factory=dict)  # how many in a step
    synchronised_places: dict[CodePlace, float] = field(default_factory=dict)  # seconds


@contextlib.contextmanager
def socket_address(folder: str) -> Iterator[str]:
    """Through a descriptor, since an address can have only 107 characters."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/socket"
    finally:
        os.close(descriptor)
